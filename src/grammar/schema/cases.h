/* Terms that branch, multiplied out. */
#pragma once

#include "grammar/schema/terms.h"

/* Lists with no term that branches. A value that satisfies any of them satisfies `terms`. */
term_lists terms_cases(struct schema_graph *graph, int_vector terms);
