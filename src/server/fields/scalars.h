/* Readers of the fields that hold one value. */
#pragma once

#include "server/fields/reading.h"

/* These take the row's range and neutral value. The target is a bool, an int32_t or a float. */
field_reader read_boolean, read_integer, read_real;
/* Any int64_t; 0 if absent. */
field_reader read_wide_integer;
field_reader read_temperature, read_top_k;
/* Up to the server's --max-logprobs. */
field_reader read_logprob_count;
/* The target is a `struct str`, of at most `max` bytes. */
field_reader read_string, read_folder;
field_reader read_logprobs_mode;

/* These only check, and have no target. An object's members are rows of their own; a map's are not. */
field_reader read_object, read_map, read_switch, read_text, read_model;
field_reader read_unimplemented, read_unimplemented_above, read_stored_state;
field_reader read_include;                 /* bool: whether it names the logprobs */
field_reader read_logprob_count_or_switch; /* int32_t; true is 1 */

field_reader read_weight_transfer; /* refuses vLLM's */
#define NO_WEIGHT_TRANSFER                                                                                             \
    "weights cannot be sent over NCCL. Train a LoRA adapter and load it with /v1/load_lora_adapter, or save the "      \
    "model and give its folder to /update_weights as weight_dir"
