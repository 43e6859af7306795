/* config.json's `quantization_config`. */
#pragma once

#include "model/spec/keys.h"
#include "weights/quantized/scheme.h"

/* Leaves `quantization` alone if `keys` has none. Here a key that is unknown is refused, unless it is null, false or
 * empty: it may be what the codes mean. */
void read_quantization(struct keys keys, struct stored_quantization *quantization);
