/* The rules for each kind of constraint, and for each part of a composition. */
#pragma once

#include "grammar/automata/rules.h"
#include "grammar/compose.h"

/* The rule of `root`. Stops at the first part that fails. */
int32_t rule_of_composition(struct rule_builder *builder, const struct composition *composition, int32_t root);
