/* Everything that one value must satisfy at once, as a list of terms. This is how sibling keywords, $ref and allOf
 * combine exactly: what applies to a property or an item is just another such list. */
#pragma once

#include "grammar/automata/language.h"
#include "grammar/schema/graph.h"
#include "grammar/schema/numbers.h"

/* A term is the number of a schema part times N_TERM_KINDS, plus one of these. */
enum term_kind { TERM_KEYWORDS, TERM_VALUE, TERM_ENUM, TERM_ANY_OF, TERM_ONE_OF, N_TERM_KINDS };

static inline enum term_kind term_kind(int32_t term)
{
    return (enum term_kind)(term % N_TERM_KINDS);
}

static inline struct schema_part term_part(const struct schema_graph *graph, int32_t term)
{
    return graph->parts.at[term / N_TERM_KINDS];
}

/* A keyword of a TERM_KEYWORDS, or NULL. */
static inline const json_t *term_keyword(const struct schema_graph *graph, int32_t term, const char *name)
{
    return term_kind(term) == TERM_KEYWORDS ? json_member(term_part(graph, term).json, name) : NULL;
}

/* The position of the first term of a kind from `first` to `last`, or -1. */
int32_t terms_find(int_vector terms, enum term_kind first, enum term_kind last);
/* Accepts a NULL schema. */
void terms_add_schema(struct schema_graph *graph, int_vector *terms, const json_t *schema);
/* A copy in which the enum, anyOf or oneOf at a position is replaced by one of its members. */
int_vector terms_choose(struct schema_graph *graph, int_vector terms, int32_t position, size_t member);

int_vector terms_of_item(struct schema_graph *graph, int_vector terms, size_t index);
/* With a NULL `name.data`, of any property that `terms_names` does not list. */
int_vector terms_of_property(struct schema_graph *graph, int_vector terms, struct str name);
/* How many items have terms of their own. */
size_t terms_n_leading_items(const struct schema_graph *graph, int_vector terms);

struct property {
    struct str name; /* followed by a NUL */
    bool is_required;
};

typedef VECTOR(struct property) property_list;

/* The declared properties in order, and then any others that are required. */
property_list terms_names(struct schema_graph *graph, int_vector terms);

/* What the terms say about the value itself, apart from patterns, formats and lists of members. */
struct facts {
    unsigned types;
    struct number_range numbers;
    struct limits length, n_items, n_properties;
};

struct facts terms_facts(struct schema_graph *graph, int_vector terms);

/* The values that enum or const leave to choose from, if the terms have either. */
struct candidates {
    int32_t position; /* of the term, or -1 */
    size_t count;
    const json_t *list, *only;
};

/* A const array or object does not count: it acts through its items and properties. */
struct candidates terms_candidates(const struct schema_graph *graph, int_vector terms);

static inline const json_t *candidate_at(struct candidates candidates, size_t index)
{
    return candidates.list ? json_array_get(candidates.list, index) : candidates.only;
}

static inline bool json_is_scalar(const json_t *value)
{
    return !json_is_array(value) && !json_is_object(value);
}

long double json_exact_number(const json_t *number);

/* Whether a scalar candidate fits the facts and the other enums and consts. */
bool terms_admit(struct schema_graph *graph, int_vector terms, const struct facts *facts, const json_t *scalar);

/* True only where no value can satisfy the terms. */
bool terms_contradict(struct schema_graph *graph, int_vector terms);
