/* llama.cpp's `samplers` and `repeat_last_n`. Its clients send both with every request, and whether they would change
 * the output depends on the other sampling fields. */
#pragma once

#include "server/fields/reading.h"

/* Each is false if llama.cpp would do otherwise than the sampler does with these knobs. */
bool sampler_chain_check_order(const struct field_reading *samplers, const struct sample_knobs *knobs);
bool sampler_chain_check_window(const struct field_reading *repeat_last_n, const struct sample_knobs *knobs);
