/* The rules for each kind of constraint. */
#pragma once

#include "grammar/grammar.h"
#include "grammar/rules.h"

/* One builder may take any number of sources. A JSON value may have whitespace before it, but none after. */
int32_t rule_of_source(struct rule_builder *builder, enum grammar_kind kind, const json_t *source);
