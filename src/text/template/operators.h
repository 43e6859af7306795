/* Python's operators, and the sandbox's way of looking into a value. */
#pragma once

#include "text/template/value.h"

enum operation {
    OP_ADD,
    OP_SUBTRACT,
    OP_MULTIPLY,
    OP_DIVIDE,
    OP_FLOOR_DIVIDE,
    OP_MODULO,
    OP_POWER,
    OP_CONCATENATE,
    OP_EQUAL,
    OP_NOT_EQUAL,
    OP_LESS,
    OP_LESS_EQUAL,
    OP_GREATER,
    OP_GREATER_EQUAL,
    OP_IN,
    OP_NOT_IN,
    OP_AND, /* these two are the evaluator's, since they skip their right side */
    OP_OR,
};

const char *tpl_operator_spelling(enum operation operation);
struct value tpl_operate(struct run *run, enum operation operation, struct value a, struct value b);
struct value tpl_negate(struct run *run, struct value number);
bool tpl_contains(struct run *run, struct value container, struct value item);

/* `value.name` prefers a method to a key, and `value[key]` a key to a method. */
struct value tpl_attribute(struct run *run, struct value value, struct value name);
struct value tpl_item(struct run *run, struct value value, struct value key);
/* `bounds` are start, stop and step, each of which may be absent or None. */
struct value tpl_slice(struct run *run, struct value value, const struct value bounds[3]);
