/* The numbers in a range, as an automaton: the legal shapes, intersected with one automaton for each bound and one
 * for multipleOf. A bound first moves inwards to the nearest integer or double that qualifies, so that it is
 * inclusive and has a finite decimal form.
 *
 * A bound's automaton compares as one would by hand: by sign, then by the power of ten of the first significant
 * digit, then digit by digit. Its states are the values of `struct comparison` that can be reached, and counts in it
 * are clamped once they are past the bound's, which keeps those few.
 *
 *     123.45    IN_WHOLE, IN_FRACTION
 *     0.0012    IN_WHOLE, IN_ZEROS, IN_FRACTION
 *     1.5e-7    IN_WHOLE, IN_MANTISSA, IN_EXPONENT
 */
#include "grammar/schema/numbers.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "grammar/automata/regex.h"
#include "grammar/core/intern.h"

#define WHOLE_PART "-?(0|[1-9][0-9]*)"
#define FRACTION "(\\.[0-9]+)"
static const char integer_shape[] = "0|-?[1-9][0-9]*";
static const char *const real_shapes[] = {
    [NUMBERS_ANY] = WHOLE_PART FRACTION "|" WHOLE_PART FRACTION "?[eE](-[0-9]{1,3}|\\+?0?[0-9]{1,2})"
                                        "|-?[1-9]" FRACTION "?[eE]\\+?([12][0-9][0-9]|30[0-7])",
    [NUMBERS_PLAIN] = WHOLE_PART FRACTION,
    [NUMBERS_SHORTEST] = WHOLE_PART "\\.[0-9]*[1-9]",
    [NUMBERS_POINTED] = WHOLE_PART "\\.[0-9]*[1-9]|(0|-?[1-9][0-9]*)\\.0",
};

enum { MAX_DECIMALS = 12 };

/* d.ddd times ten to the `exponent`. Zero has no digits. */
struct decimal {
    int32_t sign, exponent, n_digits;
    char digits[DBL_MAX_10_EXP + 32];
};

/* From printf's %e. */
static struct decimal read_decimal(const char *text)
{
    struct decimal decimal = {.sign = *text == '-' ? -1 : 1};
    for (; *text != 'e'; text++)
        if (*text >= '0' && *text <= '9')
            decimal.digits[decimal.n_digits++] = *text;
    while (decimal.n_digits > 0 && decimal.digits[decimal.n_digits - 1] == '0')
        decimal.n_digits--;
    decimal.exponent = (int32_t)strtol(text + 1, NULL, 10);
    decimal.sign *= decimal.n_digits > 0;
    return decimal;
}

static struct decimal decimal_of_integer(long double value)
{
    char text[DBL_MAX_10_EXP + 32];
    snprintf(text, sizeof text, "%.*Le", fabsl(value) < 1e20L ? 20 : DBL_MAX_10_EXP + 1, value);
    return read_decimal(text);
}

static struct decimal decimal_of_double(double value)
{
    char text[32];
    for (int precision = 0; precision < DBL_DECIMAL_DIG; precision++) {
        snprintf(text, sizeof text, "%.*e", precision, value);
        if (strtod(text, NULL) == value)
            break;
    }
    return read_decimal(text);
}

void spell_double(double value, char text[32])
{
    struct decimal decimal = decimal_of_double(value);
    if (decimal.exponent < -4 || decimal.exponent >= 16)
        snprintf(text, 32, "%.*e", MIN(MAX(decimal.n_digits - 1, 0), 16), value);
    else
        snprintf(text, 32, "%.*f", MIN(MAX(decimal.n_digits - 1 - decimal.exponent, 1), 20), value);
}

static struct decimal decimal_of(long double value)
{
    return value == floorl(value) ? decimal_of_integer(value) : decimal_of_double((double)value);
}

bool divisor_read(long double value, struct divisor *divisor)
{
    if (value <= 0 || value >= 0x1p63L)
        return false;
    struct decimal decimal = decimal_of(value);
    *divisor = (struct divisor){.n_decimals = MAX(decimal.n_digits - 1 - decimal.exponent, 0)};
    for (int32_t i = 0; i <= decimal.exponent + divisor->n_decimals; i++)
        divisor->units = divisor->units * 10 + (i < decimal.n_digits ? decimal.digits[i] - '0' : 0);
    return divisor->n_decimals <= MAX_DECIMALS;
}

bool divisor_combine(struct divisor *divisor, struct divisor other)
{
    struct divisor own = divisor->units ? *divisor : other;
    while (own.n_decimals != other.n_decimals) {
        struct divisor *coarser = own.n_decimals < other.n_decimals ? &own : &other;
        coarser->n_decimals++;
        if (__builtin_mul_overflow(coarser->units, 10, &coarser->units))
            return false;
    }
    int64_t common = own.units;
    for (int64_t rest = other.units; rest > 0;) {
        int64_t remainder = common % rest;
        common = rest;
        rest = remainder;
    }
    if (__builtin_mul_overflow(own.units, other.units / common, &own.units))
        return false;
    for (; own.n_decimals > 0 && own.units % 10 == 0; own.n_decimals--)
        own.units /= 10;
    *divisor = own;
    return true;
}

/* Of `remainder` with a digit written after it. */
static int64_t shift_in(int64_t remainder, int32_t digit, struct divisor divisor)
{
    return (int64_t)(((__int128_t)remainder * 10 + digit) % divisor.units);
}

bool divisor_divides(struct divisor divisor, long double value)
{
    if (divisor.n_decimals == 0)
        return fmodl(value, (long double)divisor.units) == 0;
    struct decimal decimal = decimal_of(value);
    int32_t n_places = decimal.exponent + 1 + divisor.n_decimals;
    int64_t remainder = 0;
    for (int32_t i = 0; i < n_places; i++)
        remainder = shift_in(remainder, i < decimal.n_digits ? decimal.digits[i] - '0' : 0, divisor);
    return remainder == 0 && decimal.n_digits <= n_places;
}

static int32_t sign_of(int32_t value)
{
    return (value > 0) - (value < 0);
}

/* Compares a well-formed number with a bound, one character at a time. Each field stays in a small range. */
struct comparison {
    int32_t part;
    int32_t sign;
    int32_t n_digits; /* read so far, in the whole part, the leading zeros or the exponent */
    int32_t n_equal;  /* significant digits that equal the bound's, while `digits` is 0 */
    int32_t digits;   /* how the significant digits compare with the bound's */
    int32_t scale;    /* how the power of ten does */
    int32_t exponent_sign;
};

enum { IN_WHOLE, IN_ZEROS, IN_FRACTION, IN_MANTISSA, IN_EXPONENT };

static void compare_digit(struct comparison *state, const struct decimal *bound, char digit)
{
    if (state->digits == 0)
        state->digits = sign_of(digit - (state->n_equal < bound->n_digits ? bound->digits[state->n_equal] : '0'));
    state->n_equal = state->digits != 0 ? 0 : MIN(state->n_equal + 1, bound->n_digits);
}

/* Notes the power of ten of the first significant digit. */
static void settle_scale(struct comparison *state, const struct decimal *bound, int32_t exponent, int32_t part)
{
    state->scale = bound->sign == 0 ? 1 : sign_of(exponent - bound->exponent);
    state->part = part;
    state->n_digits = 0;
}

static void settle_digits(struct comparison *state, const struct decimal *bound)
{
    if (state->digits == 0 && state->n_equal < bound->n_digits)
        state->digits = -1;
    state->n_equal = 0;
}

/* While in the exponent, `scale` compares its digits with those of the bound's exponent. */
static void read_exponent(struct comparison *state, const char *wanted, char c)
{
    int32_t length = (int32_t)strlen(wanted);
    if (c == '-')
        state->exponent_sign = -1;
    if (c < '0' || (c == '0' && state->n_digits == 0))
        return;
    if (state->scale == 0 && state->n_digits < length)
        state->scale = sign_of(c - wanted[state->n_digits]);
    state->n_digits = MIN(state->n_digits + 1, length + 1);
}

/* An exponent may follow only a mantissa from 1 to below 10. */
static bool read_character(struct comparison *state, const struct decimal *bound, const char *exponent, char c)
{
    if (state->part == IN_EXPONENT) {
        read_exponent(state, exponent, c);
    } else if (c == 'e' || c == 'E') {
        if (state->part != IN_MANTISSA && (state->part != IN_WHOLE || state->n_digits != 1))
            return false;
        settle_digits(state, bound);
        *state =
            (struct comparison){.part = IN_EXPONENT, .sign = state->sign, .digits = state->digits, .exponent_sign = 1};
    } else if (c == '-' || c == '+') {
        state->sign = -1;
        return c == '-' && state->part == IN_WHOLE && state->n_digits == 0;
    } else if (c == '.') {
        if (state->part != IN_WHOLE)
            return false;
        if (state->n_digits == 0)
            state->part = IN_ZEROS;
        else
            settle_scale(state, bound, state->n_digits - 1, state->n_digits == 1 ? IN_MANTISSA : IN_FRACTION);
    } else if (state->part == IN_ZEROS && c == '0') {
        state->n_digits = MIN(state->n_digits + 1, MAX(-bound->exponent, 0));
    } else if (state->part != IN_WHOLE || state->n_digits > 0 || c != '0') {
        if (state->part == IN_ZEROS)
            settle_scale(state, bound, -state->n_digits - 1, IN_FRACTION);
        if (state->part == IN_WHOLE)
            state->n_digits = MIN(state->n_digits + 1, MAX(bound->exponent, 0) + 2);
        compare_digit(state, bound, c);
    }
    if (state->part == IN_FRACTION && state->scale != 0) /* the digits no longer matter */
        *state = (struct comparison){.part = IN_FRACTION, .sign = state->sign, .digits = 1, .scale = state->scale};
    return true;
}

/* The sign of the number minus the bound, were the number to end here. */
static int32_t conclude(struct comparison state, const struct decimal *bound, const char *exponent)
{
    if (state.part == IN_ZEROS || (state.part == IN_WHOLE && state.n_digits == 0))
        return -bound->sign;
    if (state.sign != bound->sign)
        return state.sign;
    if (state.part == IN_EXPONENT) {
        int32_t sign = state.n_digits > 0 ? state.exponent_sign : 0;
        int32_t longer = sign_of(state.n_digits - (int32_t)strlen(exponent));
        state.scale = sign != sign_of(bound->exponent) ? sign_of(sign - sign_of(bound->exponent))
                                                       : sign * (longer ? longer : state.scale);
    } else {
        settle_digits(&state, bound);
    }
    if (state.part == IN_WHOLE)
        settle_scale(&state, bound, state.n_digits - 1, IN_FRACTION);
    return state.sign * (state.scale ? state.scale : state.digits);
}

/* Of the `shapes`, those that equal the bound or lie on one `side` of it. */
static const struct automaton *limit(struct work_budget *budget, const struct automaton *shapes, struct decimal bound,
                                     int32_t side)
{
    char exponent[16];
    snprintf(exponent, sizeof exponent, "%d", abs(bound.exponent));
    struct intern_table states = {0};
    struct automaton automaton = {0};
    intern(budget, &states, &(struct comparison){.part = IN_WHOLE, .sign = 1}, sizeof(struct comparison));
    for (int32_t id = 0; id < states.keys.count && !budget->failed; id++) {
        const struct comparison *state = states.keys.at[id].data;
        automaton_add_state(budget, &automaton, conclude(*state, &bound, exponent) != -side);
        for (const char *c = "+-.0123456789Ee"; *c; c++) {
            struct comparison next = *state;
            if (read_character(&next, &bound, exponent, *c))
                automaton_add_edge(budget, &automaton,
                                   (struct edge){*c, *c, intern(budget, &states, &next, sizeof next)});
        }
    }
    return automaton_combine(budget, shapes, AUTOMATON_BOTH, automaton_finish(budget, automaton));
}

static bool is_within(struct number_bound bound, int32_t side, long double value)
{
    return value == bound.value ? !bound.is_exclusive : (value > bound.value) == (side > 0);
}

bool number_range_has(const struct number_range *range, long double value)
{
    return is_within(range->low, 1, value) && is_within(range->high, -1, value) &&
           (!range->only_integers || value == floorl(value)) &&
           (range->multiple_of.units == 0 || divisor_divides(range->multiple_of, value));
}

/* An infinite bound has no digits. No number is written as large as DBL_MAX, so that one excludes the same. */
static struct number_bound make_finite(struct number_bound bound)
{
    bound.value = fminl(fmaxl(bound.value, -DBL_MAX), DBL_MAX);
    return bound;
}

static const struct automaton *limit_integers(struct work_budget *budget, const struct automaton *shapes,
                                              struct number_bound bound, int32_t side)
{
    if (bound.value * side < -1e200L) /* no integer is that long */
        return shapes;
    long double nearest = side > 0 ? ceill(bound.value) : floorl(bound.value);
    if (!is_within(bound, side, nearest))
        nearest = fabsl(nearest) < 0x1p64L ? nearest + side : nextafterl(nearest, side * HUGE_VALL);
    return limit(budget, shapes, decimal_of_integer(nearest), side);
}

/* Rounding is monotonic, so whatever is spelt at or past a double that qualifies also reads back as one. */
static const struct automaton *limit_reals(struct work_budget *budget, const struct automaton *shapes,
                                           struct number_bound bound, int32_t side)
{
    if (bound.value * side <= -1e308L)
        return shapes;
    double nearest = (double)bound.value;
    if (!is_within(bound, side, nearest))
        nearest = nextafter(nearest, side * DBL_MAX);
    return limit(budget, shapes, decimal_of_double(nearest), side);
}

/* A state is a row and the remainder so far. Row 0 is the whole part, and row n + 1 follows n decimals. After the last
 * row only zeros may come. */
static const struct automaton *multiples(struct work_budget *budget, struct divisor divisor, int32_t n_rows)
{
    struct automaton automaton = {0};
    int32_t width = work_spend(budget, MIN(divisor.units, INT32_MAX)) ? (int32_t)divisor.units : 0;
    for (int32_t state = 0; state < n_rows * width && !budget->failed; state++) {
        int32_t row = state / width, remainder = state % width, n_missing = divisor.n_decimals - MAX(row - 1, 0);
        int64_t padded = remainder;
        for (int32_t i = 0; i < n_missing; i++)
            padded = shift_in(padded, 0, divisor);
        automaton_add_state(budget, &automaton, padded == 0);
        if (state == 0)
            automaton_add_edge(budget, &automaton, (struct edge){'-', '-', 0});
        if (row == 0 && n_rows > 1)
            automaton_add_edge(budget, &automaton, (struct edge){'.', '.', width + remainder});
        if (row > 0 && n_missing == 0) {
            automaton_add_edge(budget, &automaton, (struct edge){'0', '0', state});
            continue;
        }
        for (int32_t c = '0', first = row == 0 ? 0 : (row + 1) * width; c <= '9'; c++)
            automaton_add_edge(budget, &automaton,
                               (struct edge){c, c, first + (int32_t)shift_in(remainder, c - '0', divisor)});
    }
    return automaton_finish(budget, automaton);
}

const struct automaton *automaton_of_multiples(struct work_budget *budget, struct divisor divisor)
{
    return multiples(budget, divisor, divisor.n_decimals + 2);
}

const struct automaton *automaton_of_numbers(struct work_budget *budget, const struct number_range *range,
                                             enum number_style style)
{
    struct number_bound low = make_finite(range->low), high = make_finite(range->high);
    struct divisor divisor = range->multiple_of;
    bool only_integers =
        style != NUMBERS_POINTED && (range->only_integers || (divisor.units > 0 && divisor.n_decimals == 0));
    const struct automaton *numbers = NULL;
    if (style != NUMBERS_POINTED) {
        numbers = regex_compile(budget, str_from(integer_shape), REGEX_WHOLE);
        numbers = limit_integers(budget, limit_integers(budget, numbers, low, 1), high, -1);
    } else if (range->only_integers) { /* to draft 4, 1.0 is none */
        return automaton_of_texts(budget, NULL, 0);
    }
    if (!only_integers) {
        const struct automaton *reals = regex_compile(budget, str_from(real_shapes[style]), REGEX_WHOLE);
        reals = limit_reals(budget, limit_reals(budget, reals, low, 1), high, -1);
        numbers = numbers ? automaton_combine(budget, numbers, AUTOMATON_EITHER, reals) : reals;
    }
    if (divisor.units == 0)
        return numbers;
    return automaton_combine(budget, numbers, AUTOMATON_BOTH,
                             only_integers ? multiples(budget, divisor, 1) : automaton_of_multiples(budget, divisor));
}
