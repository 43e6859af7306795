/* Searches for a proof that no value satisfies a list of terms. A search may miss one; it never finds a false one. */
#pragma once

#include "grammar/schema/terms.h"

bool terms_contradict(struct schema_graph *graph, int_vector terms);
/* A shorter search. */
bool terms_plainly_contradict(struct schema_graph *graph, int_vector terms);
/* The shorter search, for a proof that no such value can be written. `added` holds together with `terms`, and is a way
 * from failures_list, or empty. */
bool terms_are_futile(struct schema_graph *graph, int_vector terms, int_vector added);
