/* Everything that one value must satisfy at once, as a list of terms. This is how sibling keywords, $ref and allOf
 * combine exactly: what applies to a property or an item is just another such list. */
#pragma once

#include "grammar/automata/language.h"
#include "grammar/schema/graph.h"
#include "grammar/schema/numbers.h"

/* A term is the number of a schema part times N_TERM_KINDS, plus one of these. */
enum term_kind {
    TERM_KEYWORDS,
    TERM_VALUE,
    TERM_ENUM,
    TERM_UNEQUAL,  /* to a scalar */
    TERM_UNLISTED, /* among the scalars of a list */
    TERM_CLAIM,
    /* The rest branch. */
    TERM_ANY_OF,
    TERM_ONE_OF,
    TERM_DIFFERS, /* from an array or an object */
    TERM_NOT,
    TERM_IF,         /* of the schema that has it */
    TERM_DEPENDENCY, /* its part is a claim: `json` holds if `name` is present. Under `dependencies` it has an `owner`
                      */
    TERM_RIVAL,      /* a TERM_NOT of another branch of a oneOf, which need not be failed in every way */
    N_TERM_KINDS,
    TERM_SCHEMA, /* no kind of term: it asks terms_add for all those of a schema */
};

/* What no keyword says, or not without saying more. Most come from negating one. */
enum claim_kind {
    CLAIM_TYPE,
    CLAIM_SIZE,        /* its length, items or properties are within `count` */
    CLAIM_BELOW,       /* the lower bound of the schema `json` */
    CLAIM_ABOVE,       /* its upper bound */
    CLAIM_NO_MULTIPLE, /* of `json` */
    CLAIM_NO_MATCH,    /* for the pattern `json` */
    CLAIM_ITEMS,       /* `count` of the items from `indices.min` to before `indices.max` meet the condition */
    CLAIM_ABSENT,      /* the property `name` is */
    CLAIM_PRESENT,     /* it is, and meets the condition, if there is one */
    /* An undeclared property meets the condition. It comes under the pattern `name` of the schema `owner`, or with no
     * `name` under its additionalProperties. */
    CLAIM_OTHER_VALUE,
    CLAIM_OTHER_NAME, /* an undeclared property's name meets the condition */
    CLAIM_UNWRITABLE, /* something that may be true of a value, but of none that is written */
};

/* Compared by its bytes, so it has no padding. */
struct claim {
    enum claim_kind kind;
    unsigned types;       /* that the value may have. The claim says nothing of a type that it is not about */
    enum term_kind inner; /* with `json`, the condition */
    int32_t unused;
    const json_t *json, *owner;
    struct str name;
    struct limits count, indices;
};

typedef VECTOR(int_vector) term_lists;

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

/* Of a TERM_DEPENDENCY. */
static inline const struct claim *term_dependency(const struct schema_graph *graph, int32_t term)
{
    return graph->numbers.keys.at[term / N_TERM_KINDS].data;
}

/* Of a TERM_CLAIM, or NULL. */
static inline const struct claim *term_claim(const struct schema_graph *graph, int32_t term)
{
    return term_kind(term) == TERM_CLAIM ? term_dependency(graph, term) : NULL;
}

/* The position of the first term of a kind from `first` to `last`, or -1. */
int32_t terms_find(int_vector terms, enum term_kind first, enum term_kind last);

static inline bool terms_branch(int_vector terms)
{
    return terms_find(terms, TERM_ANY_OF, TERM_RIVAL) >= 0;
}

/* These two accept NULL. */
void terms_add(struct schema_graph *graph, int_vector *terms, enum term_kind kind, const json_t *json);
void terms_add_schema(struct schema_graph *graph, int_vector *terms, const json_t *schema);
void terms_add_claim(struct schema_graph *graph, int_vector *terms, struct claim claim);
/* That the value is an object with this property. */
void terms_require(struct schema_graph *graph, int_vector *terms, struct str name);

/* A copy without one term, or with -1 a whole one. */
int_vector terms_without(struct schema_graph *graph, int_vector terms, int32_t position);
int_vector terms_join(struct schema_graph *graph, int_vector terms, int_vector more);
/* A copy in which the enum, anyOf or oneOf at a position is replaced by one of its members. */
int_vector terms_choose(struct schema_graph *graph, int_vector terms, int32_t position, size_t member);

int_vector terms_of_item(struct schema_graph *graph, int_vector terms, size_t index);

/* A property's name, or with a NULL `name.data` any that `terms_names` does not list and that matches just `patterns`.
 * What might apply to it counts when it is to be written. For a proof only what surely does, whatever `patterns`. */
struct key {
    struct str name;
    str_vector patterns;
    bool is_for_proof;
};

int_vector terms_of_property(struct schema_graph *graph, int_vector terms, struct key key);
/* How many items have terms of their own. */
size_t terms_n_leading_items(const struct schema_graph *graph, int_vector terms);

struct property {
    struct str name; /* followed by a NUL */
    bool is_required;
};

typedef VECTOR(struct property) property_list;

/* The declared properties in order, and then any others that are required or that a claim names. */
property_list terms_names(struct schema_graph *graph, int_vector terms);

/* NULL if it is not listed. */
static inline const struct property *property_named(property_list list, struct str name)
{
    for (int32_t i = 0; i < list.count; i++)
        if (str_equal(list.at[i].name, name))
            return &list.at[i];
    return NULL;
}

static inline bool property_is_required(property_list list, struct str name)
{
    const struct property *property = property_named(list, name);
    return property && property->is_required;
}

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

/* One of `enum json_types`. */
unsigned json_type_of(const json_t *value);

/* Whether a scalar candidate fits the facts and the other enums and consts. */
bool terms_admit(struct schema_graph *graph, int_vector terms, const struct facts *facts, const json_t *scalar);
