/* Checks a request's body and makes it into `struct fields`. Any thread may call. */
#pragma once

#include "server/fields/fields.h"

/* Another model's name is ERROR_NOT_FOUND. Any other fault of the body is ERROR_INVALID, and names its field. */
bool fields_read(const struct field_context *context, enum field_scope scope, const json_t *body, struct arena *arena,
                 struct fields *fields, struct error *error);

/* The most memory that it takes to parse a body and read its fields. Compiling a grammar and the fixed part of a
 * template's allowance are left out: each has a bound of its own, and a worker does one at a time. */
int64_t fields_read_bytes(enum field_scope scope, struct str body);

/* Appends the body's unknown keys as a header's value: percent-encoded, and ending in "..." if there were too many. */
void fields_list_unknown(enum field_scope scope, const json_t *body, struct buffer *names);

/* Sets `context->defaults`, which the caller releases, from the folder's generation_config.json. */
bool fields_load_defaults(struct field_context *context, const char *folder, struct error *error);
/* The same, from what such a file would hold. */
bool fields_set_defaults(struct field_context *context, json_t *config, struct error *error);
/* After those, from --override-generation-config. As in vLLM, its `max_new_tokens` is a limit too. Takes NULL. */
bool fields_override_defaults(struct field_context *context, json_t *overrides, struct error *error);
/* Borrows them. Takes NULL. */
bool fields_set_template_variables(struct field_context *context, json_t *variables, struct error *error);
