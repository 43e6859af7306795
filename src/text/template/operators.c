#include "text/template/operators.h"

#include <math.h>

#include "text/template/print.h"
#include "text/template/strings.h"

bool tpl_contains(struct run *run, struct value container, struct value item)
{
    if (container.kind == VALUE_STRING)
        return tpl_find(run, container.text, tpl_need_string(run, item).text, 0) != TPL_NOT_FOUND;
    if (container.kind == VALUE_DICT)
        return tpl_dict_find(run, container, item) != NULL;
    if (container.kind == VALUE_KEYS)
        tpl_need_hashable(run, item);
    if (container.kind == VALUE_ITEMS && item.kind == VALUE_TUPLE && item.count == 2)
        tpl_need_hashable(run, item.items[0]);
    struct value list = tpl_iterate(run, container);
    for (size_t i = 0; i < list.count; i++) {
        if (tpl_equal(run, list.items[i], item))
            return true;
    }
    return false;
}

const char *tpl_operator_spelling(enum operation operation)
{
    static const char *const spellings[] = {
        "+", "-", "*", "/", "//", "%", "**", "~", "==", "!=", "<", "<=", ">", ">=", "in", "not in", "and", "or"};
    return spellings[operation];
}

static void refuse_overflow(struct run *run, bool overflowed)
{
    if (overflowed)
        tpl_fail(run, "numbers this large are not supported");
}

static struct value operate_on_floats(struct run *run, enum operation operation, double a, double b)
{
    switch (operation) {
    case OP_ADD:
        return tpl_float(a + b);
    case OP_SUBTRACT:
        return tpl_float(a - b);
    case OP_MULTIPLY:
        return tpl_float(a * b);
    case OP_DIVIDE:
        return tpl_float(a / b);
    case OP_POWER:
        refuse_overflow(run, !isfinite(pow(a, b)));
        return tpl_float(pow(a, b));
    default:
        break;
    }
    tpl_spend(run, 32);
    double rest = fmod(a, b);
    bool wraps = rest != 0 && (rest < 0) != (b < 0);
    if (operation == OP_MODULO)
        return tpl_float(rest == 0 ? copysign(0, b) : wraps ? rest + b : rest);
    double quotient = (a - rest) / b - wraps;
    return tpl_float(quotient == 0 ? copysign(0, a / b) : floor(quotient) + (quotient - floor(quotient) > 0.5));
}

static int64_t power(struct run *run, int64_t base, int64_t exponent)
{
    int64_t result = 1;
    for (int64_t i = 0; i < (base > 1 ? exponent : MIN(exponent, 1)); i++)
        refuse_overflow(run, __builtin_mul_overflow(result, base, &result));
    return result;
}

static struct value operate_on_integers(struct run *run, enum operation operation, int64_t a, int64_t b)
{
    const int64_t exact = INT64_C(1) << 53;
    int64_t result;
    switch (operation) {
    case OP_ADD:
        refuse_overflow(run, __builtin_add_overflow(a, b, &result));
        return tpl_int(result);
    case OP_SUBTRACT:
        refuse_overflow(run, __builtin_sub_overflow(a, b, &result));
        return tpl_int(result);
    case OP_MULTIPLY:
        refuse_overflow(run, __builtin_mul_overflow(a, b, &result));
        return tpl_int(result);
    case OP_DIVIDE:
        refuse_overflow(run, MAX(a, b) > exact || MIN(a, b) < -exact);
        return tpl_float((double)a / (double)b);
    case OP_POWER:
        return b < 0 ? operate_on_floats(run, operation, (double)a, (double)b) : tpl_int(power(run, a, b));
    default:
        break;
    }
    refuse_overflow(run, a == INT64_MIN && b == -1);
    bool wraps = a % b != 0 && (a < 0) != (b < 0);
    return tpl_int(operation == OP_MODULO ? a % b + (wraps ? b : 0) : a / b - wraps);
}

static struct value operate_on_numbers(struct run *run, enum operation operation, struct value a, struct value b)
{
    if (operation >= OP_DIVIDE && operation <= OP_MODULO && !tpl_truth(b))
        tpl_fail(run, "division by zero");
    /* Jinja's answer depends on whether the base is a literal. */
    if (operation == OP_POWER && signbit(tpl_real(a)))
        tpl_fail(run, "a power of a negative number is not supported");
    if (tpl_is_integer(a) && tpl_is_integer(b))
        return operate_on_integers(run, operation, a.integer, b.integer);
    return operate_on_floats(run, operation, tpl_real(a), tpl_real(b));
}

static struct value repeat(struct run *run, struct value sequence, int64_t times)
{
    if (sequence.kind == VALUE_STRING)
        return tpl_repeat(run, sequence, times);
    struct value result = tpl_empty(sequence.kind);
    for (int64_t i = 0; i < times && sequence.count > 0; i++)
        tpl_extend(run, &result, sequence.items, sequence.count);
    return result;
}

static struct value add_sequences(struct run *run, struct value a, struct value b)
{
    if (a.kind != VALUE_STRING) {
        tpl_extend(run, &a, b.items, b.count);
        return a;
    }
    if (a.markup || b.markup) {
        a = tpl_escape_html(run, a);
        b = tpl_escape_html(run, b);
    }
    tpl_append(run, &a, b);
    return a;
}

static bool is_sequence(struct value value)
{
    return value.kind == VALUE_STRING || tpl_is_list_or_tuple(value);
}

static bool compare(struct run *run, enum operation operation, struct value a, struct value b)
{
    static const enum order accepted[] = {
        [OP_LESS] = ORDER_LESS,
        [OP_LESS_EQUAL] = ORDER_LESS | ORDER_EQUAL,
        [OP_GREATER] = ORDER_GREATER,
        [OP_GREATER_EQUAL] = ORDER_GREATER | ORDER_EQUAL,
    };
    if (operation <= OP_NOT_EQUAL)
        return tpl_equal(run, a, b) == (operation == OP_EQUAL);
    if (operation >= OP_IN)
        return tpl_contains(run, b, a) == (operation == OP_IN);
    return tpl_order(run, a, b) & accepted[operation];
}

struct value tpl_operate(struct run *run, enum operation operation, struct value a, struct value b)
{
    if (operation >= OP_EQUAL)
        return tpl_bool(compare(run, operation, a, b));
    if (operation == OP_CONCATENATE) {
        a = tpl_str(run, a);
        a.markup = false;
        tpl_append(run, &a, tpl_str(run, b));
        return a;
    }
    if (tpl_is_number(a) && tpl_is_number(b))
        return operate_on_numbers(run, operation, a, b);
    if (operation == OP_ADD && a.kind == b.kind && is_sequence(a))
        return add_sequences(run, a, b);
    if (operation == OP_MULTIPLY && is_sequence(a) && tpl_is_integer(b))
        return repeat(run, a, b.integer);
    if (operation == OP_MULTIPLY && is_sequence(b) && tpl_is_integer(a))
        return repeat(run, b, a.integer);
    if (operation == OP_MODULO && a.kind == VALUE_STRING)
        return tpl_format_percent(run, a, b);
    if (a.kind == VALUE_UNDEFINED || b.kind == VALUE_UNDEFINED)
        tpl_fail_type(run, "calculate with", a.kind == VALUE_UNDEFINED ? a : b);
    tpl_fail(run, "cannot apply %s to %s and %s", tpl_operator_spelling(operation), tpl_type_name(a), tpl_type_name(b));
}

struct value tpl_negate(struct run *run, struct value number)
{
    if (!tpl_is_number(number))
        tpl_fail_type(run, "negate", number);
    return number.kind == VALUE_FLOAT ? tpl_float(-number.real) : tpl_operate(run, OP_SUBTRACT, tpl_int(0), number);
}
