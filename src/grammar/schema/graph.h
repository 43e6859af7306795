/* The parts of a JSON Schema that can be reached from its root: checked, numbered, and with references resolved. */
#pragma once

#include "base/json_input.h"
#include "grammar/automata/regex.h"
#include "grammar/core/intern.h"

enum json_types {
    TYPE_NULL = 1,
    TYPE_BOOLEAN = 2,
    TYPE_INTEGER = 4,
    TYPE_FRACTION = 8, /* a number that is not an integer */
    TYPE_STRING = 16,
    TYPE_ARRAY = 32,
    TYPE_OBJECT = 64,
    ALL_TYPES = 127,
    TYPE_NUMBER = TYPE_INTEGER | TYPE_FRACTION,
};

/* A subschema, a list of them, a value in `enum` or `const`, or a claim (terms.h), which has no JSON. */
struct schema_part {
    const json_t *json;
    const char *path; /* such as "#/properties/a", for messages */
    union {
        const json_t *target; /* of a schema's $ref */
        const json_t *tag;    /* of a oneOf's list: the name that a `discriminator` beside it gives */
    };
    bool has_keywords;   /* that constrain, beside $ref, allOf, anyOf, oneOf, enum and const */
    bool has_conditions; /* `not`, `if`, `contains` or dependencies, which are terms of their own */
    bool is_embedded;    /* in a subschema with an $id, which changes what references mean */
    enum { PART_NOT_A_SCHEMA, PART_UNCHECKED, PART_OPEN, PART_CHECKED } progress;
};

struct schema_graph {
    struct work_budget *budget;
    const json_t *root;
    int32_t draft;               /* 4, 6, 7, 2019 or 2020. Up to 7, what is beside a $ref is ignored */
    bool has_conditions;         /* anywhere; also patterns of names, and a oneOf whose branches overlap */
    struct intern_table numbers; /* by address */
    VECTOR(struct schema_part) parts;
    struct intern_table regexes[N_REGEX_USES];
    VECTOR(const struct automaton *) automaton_of_regex[N_REGEX_USES];
};

/* Fails on a keyword that is malformed or cannot be enforced, and on references that dangle or go round in place. */
bool schema_graph_check(struct schema_graph *graph, struct work_budget *budget, const json_t *root);

/* -1 once the budget has failed. */
int32_t schema_graph_number(struct schema_graph *graph, const json_t *json);

/* Compiles each once. */
const struct automaton *schema_graph_regex(struct schema_graph *graph, struct str source, enum regex_use use);

enum pattern_match { MISMATCHES, MAY_MATCH /* engines disagree */, MATCHES };

enum pattern_match schema_graph_match(struct schema_graph *graph, struct str pattern, struct str text);

long double json_exact_number(const json_t *number);
/* As a schema compares values, so that 1 is 1.0. False if either is NULL. */
bool json_is_same(struct work_budget *budget, const json_t *a, const json_t *b);

/* Whether it is `true` or {}. */
static inline bool schema_is_empty(const json_t *schema)
{
    return json_is_true(schema) || (json_is_object(schema) && json_object_size(schema) == 0);
}

/* What a `type` keyword allows, or 0 if it is malformed. */
unsigned schema_types(const json_t *type);

/* A member, even a null one. A NUL follows `name`. */
static inline const json_t *schema_member(const json_t *object, struct str name)
{
    return memchr(name.data, 0, name.length) ? NULL : json_object_get(object, name.data);
}
