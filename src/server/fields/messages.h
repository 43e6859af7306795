/* Readers of what goes into the chat template. Each target is a `json_t *`, which lasts while the body is read. */
#pragma once

#include "server/fields/reading.h"

/* An object without nulls, even if the field is absent. */
field_reader read_template_variables;
field_reader check_template_variables; /* has no target */
/* A list of message_read's results, or NULL if the field is absent. */
field_reader read_messages;
/* The items of Responses, as such a list. It may be empty. */
field_reader read_input;
#define INPUT_MUST_BE "must be a string, or a list with at least one message"
