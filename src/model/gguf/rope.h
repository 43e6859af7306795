/* RoPE's settings in a GGUF file, which keeps some of them as tensors. */
#pragma once

#include "model/spec/keys.h"
#include "weights/gguf/open.h"

/* Each gives config.json's `rope_parameters`, which the caller owns, or NULL after a failure. `keys` are as in a
 * `translation`. YaRN's `mscale` is left to the architecture. */
json_t *gguf_rope(struct keys keys, const struct checkpoint *checkpoint, int32_t head_dim);
/* For Gemma 4, whose factors stop all but the first pairs. */
json_t *gguf_proportional_rope(struct keys keys, const struct checkpoint *checkpoint, int32_t head_dim);
