/* From a request's `seed` to the seed of each of its prompts. */
#pragma once

#include "server/fields/reading.h"

/* Refuses a value that is neither a seed nor a list of `n_prompts` seeds. */
bool seeds_check(const struct field_reading *reading, size_t n_prompts);

/* Sets `fields->seed` and the seed of each prompt, drawing those that the client left open. */
bool seeds_assign(const struct field_reading *reading, struct fields *fields);
