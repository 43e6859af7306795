/* The branches of anyOf and oneOf. */
#pragma once

#include "grammar/schema/terms.h"

/* The terms, with each branch in place of the anyOf or oneOf at a position. A oneOf's branch also gets a TERM_RIVAL for
 * each other branch that one value might fit too. */
term_lists terms_branches(struct schema_graph *graph, int_vector terms, int32_t position);
