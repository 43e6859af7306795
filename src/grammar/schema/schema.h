/* JSON Schema as rules. */
#pragma once

#include "base/json_input.h"
#include "grammar/automata/rules.h"
#include "grammar/schema/member_syntax.h"
#include "grammar/schema/options.h"

/* In bytes. Before a document, a small model would spend all that it is given, and none of it helps. */
enum { MAX_WHITESPACE = 16, MAX_LEADING_WHITESPACE = 2 };

/* A value that satisfies `schema`, with no whitespace around it. References are resolved within `schema`, so one
 * builder may take many. With a `syntax`, whose numbers are rules, the value is an object that is spelt so. */
int32_t rule_of_schema(struct rule_builder *builder, const json_t *schema, struct schema_options options,
                       const struct member_syntax *syntax);

/* What may stand before a document. */
int32_t rule_of_leading_whitespace(struct rule_builder *builder);
