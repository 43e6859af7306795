/* JSON Schema as rules. */
#pragma once

#include "base/json_input.h"
#include "grammar/rules.h"

enum { MAX_WHITESPACE = 16 };

/* A value that satisfies `schema`, with no whitespace around it. References are resolved within `schema`, so one
 * builder may take many. `suspect`, unless NULL, gets the path of a part that nothing satisfies, if one was noticed. */
int32_t rule_of_schema(struct rule_builder *builder, const json_t *schema, const char **suspect);

/* What may stand between two JSON tokens. */
int32_t rule_of_whitespace(struct rule_builder *builder);
