/* The fields with which trainers ask for named tokens' logprobs, sampling masks and experts. */
#pragma once

#include "server/fields/reading.h"

field_reader read_named_tokens; /* struct token_list, with no id twice */
field_reader read_named_rows;   /* struct sampling_params */

/* Once the logprobs that the body asks for are settled, and its prompts are made. The readings are of the two switches,
 * and are zeroed on a route that lacks them. */
bool reports_combine(struct fields *fields, enum field_scope scope, const struct field_reading *sampling_mask,
                     const struct field_reading *routed_experts);

/* Whether the model has any to report. The error blames `name`. */
bool reports_check_experts(const struct engine_info *engine, const char *name, struct error *error);
