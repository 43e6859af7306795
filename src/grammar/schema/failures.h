/* Negation: the ways in which a value can fail a schema. */
#pragma once

#include "grammar/schema/terms.h"

/* Takes a TERM_NOT, TERM_RIVAL or TERM_DIFFERS. A value that satisfies `terms` satisfies that term just if it satisfies
 * one of these lists. Where validators might disagree, or nothing here can write such a value, the list is a
 * CLAIM_UNWRITABLE. */
term_lists failures_list(struct schema_graph *graph, int_vector terms, int32_t negation);
