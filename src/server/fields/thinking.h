/* From a request's budget for reasoning to what the sampler needs to enforce it. */
#pragma once

#include "server/fields/reading.h"

/* Once `fields->syntax` is set. Does nothing for a reply that cannot reason. */
bool thinking_set_budget(const struct field_reading *reading, int32_t n_tokens, struct fields *fields);
