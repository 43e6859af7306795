/* The rules for each kind of constraint, and for each part of a composition. */
#pragma once

#include "grammar/compose.h"
#include "grammar/rules.h"

/* The rule of `root`. Stops at the first part that fails. */
int32_t rule_of_composition(struct rule_builder *builder, const struct composition *composition, int32_t root);
