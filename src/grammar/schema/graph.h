/* The parts of a JSON Schema that can be reached from its root: checked, numbered, and with references resolved. */
#pragma once

#include "base/json_input.h"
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
};

/* A subschema, a list of them, or a value in `enum` or `const`. */
struct schema_part {
    const json_t *json;
    const char *path;     /* such as "#/properties/a", for messages */
    const json_t *target; /* of its $ref */
    bool has_keywords;    /* that constrain, beside $ref, allOf, anyOf, oneOf, enum and const */
    bool is_embedded;     /* in a subschema with an $id, which changes what references mean */
    enum { PART_NOT_A_SCHEMA, PART_UNCHECKED, PART_OPEN, PART_CHECKED } progress;
};

struct schema_graph {
    struct work_budget *budget;
    const json_t *root;
    bool references_stand_alone; /* as up to draft 7: what is beside a $ref is ignored */
    struct intern_table numbers; /* by address */
    VECTOR(struct schema_part) parts;
};

/* Fails on a keyword that is malformed or cannot be enforced, and on references that dangle or go round in place. */
bool schema_graph_check(struct schema_graph *graph, struct work_budget *budget, const json_t *root);

/* -1 once the budget has failed. */
int32_t schema_graph_number(struct schema_graph *graph, const json_t *json);

/* What a `type` keyword allows, or 0 if it is malformed. */
unsigned schema_types(const json_t *type);

/* A member, even a null one. A NUL follows `name`. */
static inline const json_t *schema_member(const json_t *object, struct str name)
{
    return memchr(name.data, 0, name.length) ? NULL : json_object_get(object, name.data);
}
