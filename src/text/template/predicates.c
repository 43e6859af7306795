/* What Jinja calls tests: the names that follow `is`. */
#include "text/template/builtins.h"
#include "text/template/operators.h"

#define KIND(name) (1 << VALUE_##name)

enum {
    /* An undefined value has every method that Jinja looks for, if only to raise. */
    SEQUENCES = KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(DICT) | KIND(RANGE),
    ITERABLES = SEQUENCES | KIND(KEYS) | KIND(VALUES) | KIND(ITEMS) | KIND(GENERATOR) | KIND(LOOP),
    CALLABLES = KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(FUNCTION),
};

BUILTIN(is_kind)
{
    (void)run;
    return tpl_bool(call->variant & (1 << call->self.kind));
}

BUILTIN(is_boolean)
{
    (void)run;
    return tpl_bool(call->self.kind == VALUE_BOOL && call->self.integer == call->variant);
}

BUILTIN(compares)
{
    return tpl_operate(run, call->variant, call->self, call->parameters[0]);
}

BUILTIN(has_remainder)
{
    struct value rest = tpl_operate(run, OP_MODULO, call->self, tpl_or_else(call->parameters[0], tpl_int(2)));
    return tpl_bool(tpl_equal(run, rest, tpl_int(call->variant)));
}

BUILTIN(is_same)
{
    struct value a = call->self, b = call->parameters[0];
    if (a.kind == b.kind && a.kind != VALUE_NONE && a.kind != VALUE_BOOL)
        tpl_fail(run, "'sameas' is only supported for none, true and false");
    return tpl_bool(a.kind == b.kind && tpl_equal(run, a, b));
}

#define COMPARISON(name, operation)                                                                                    \
    {                                                                                                                  \
        name, compares, operation, .required = 1, .allowed = 1                                                         \
    }

const struct builtin tpl_tests[] = {
    {"boolean", is_kind, .variant = KIND(BOOL)},
    {"callable", is_kind, .variant = CALLABLES},
    {"defined", is_kind, .variant = ~KIND(UNDEFINED)},
    {"divisibleby", has_remainder, 0, .required = 1, .allowed = 1, .keywords = {"num"}},
    {"even", has_remainder, .variant = 0},
    {"false", is_boolean, .variant = false},
    {"float", is_kind, .variant = KIND(FLOAT)},
    {"integer", is_kind, .variant = KIND(INT)},
    {"iterable", is_kind, .variant = ITERABLES},
    {"mapping", is_kind, .variant = KIND(DICT)},
    {"none", is_kind, .variant = KIND(NONE)},
    {"number", is_kind, .variant = KIND(BOOL) | KIND(INT) | KIND(FLOAT)},
    {"odd", has_remainder, .variant = 1},
    {"sameas", is_same, .required = 1, .allowed = 1, .keywords = {"other"}},
    {"sequence", is_kind, .variant = SEQUENCES},
    {"string", is_kind, .variant = KIND(STRING)},
    {"true", is_boolean, .variant = true},
    {"undefined", is_kind, .variant = KIND(UNDEFINED)},
    COMPARISON("==", OP_EQUAL),
    COMPARISON("eq", OP_EQUAL),
    COMPARISON("equalto", OP_EQUAL),
    COMPARISON("!=", OP_NOT_EQUAL),
    COMPARISON("ne", OP_NOT_EQUAL),
    COMPARISON("<", OP_LESS),
    COMPARISON("lt", OP_LESS),
    COMPARISON("lessthan", OP_LESS),
    COMPARISON("<=", OP_LESS_EQUAL),
    COMPARISON("le", OP_LESS_EQUAL),
    COMPARISON(">", OP_GREATER),
    COMPARISON("gt", OP_GREATER),
    COMPARISON("greaterthan", OP_GREATER),
    COMPARISON(">=", OP_GREATER_EQUAL),
    COMPARISON("ge", OP_GREATER_EQUAL),
    COMPARISON("in", OP_IN),
    {0},
};
