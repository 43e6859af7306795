/* JSON Schema as rules. */
#pragma once

#include "base/json_input.h"
#include "grammar/rules.h"

enum { MAX_WHITESPACE = 16 };

/* A value that satisfies `schema`, with no whitespace around it. References are resolved within `schema`, so one
 * builder may take many. */
int32_t rule_of_schema(struct rule_builder *builder, const json_t *schema);

/* What may stand between two JSON tokens. */
int32_t rule_of_whitespace(struct rule_builder *builder);
