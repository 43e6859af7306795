/* A oneOf is enforced as an anyOf, which is right only if no value can fit two of its branches. */
#pragma once

#include "grammar/schema/terms.h"

/* Fails the budget unless the branches of the oneOf at a position are shown to be disjoint. */
void one_of_check(struct schema_graph *graph, int_vector terms, int32_t position);
