/* Readers of the fields that hold lists for the sampler. A row's `max` bounds the items. */
#pragma once

#include "server/fields/reading.h"

/* The target is a `struct token_list`, of `min` to `max` ids. */
field_reader read_token_ids;

/* The target is the `struct sampling_params`, of which each sets only its own list. */
field_reader read_stops, read_bad_words, read_processors;
/* Here `min` and `max` bound each bias. */
field_reader read_logit_bias;
