/* The spellings of JSON numbers within bounds, judged as Python reads them: integers exactly, the rest as doubles. */
#pragma once

#include "grammar/automata/automaton.h"

/* With this limit on its length, no number overflows a double. */
enum { MAX_NUMBER_LENGTH = 200 };
/* With this one, different fractions without exponents are read as different doubles. */
enum { MAX_PLAIN_LENGTH = 16 };

/* `units` over ten to the `n_decimals`. Multiples are those of the decimal, as the standard has it, not of a double. */
struct divisor {
    int64_t units;
    int32_t n_decimals;
};

/* False unless it is positive, below 2^63, and has at most 12 decimals. */
bool divisor_read(long double value, struct divisor *divisor);
/* Makes `divisor`, which may be zeroed, the least common multiple of both. False if that is too large. */
bool divisor_combine(struct divisor *divisor, struct divisor other);
bool divisor_divides(struct divisor divisor, long double value);

enum number_style {
    NUMBERS_ANY,
    NUMBERS_PLAIN, /* no exponent */
    /* These have one plain spelling for each number. */
    NUMBERS_SHORTEST, /* 1 and 1.5 */
    NUMBERS_POINTED,  /* 1.0 and 1.5 */
};

/* A long double holds any int64_t and any double. */
struct number_bound {
    long double value; /* infinite for none */
    bool is_exclusive;
};

struct number_range {
    struct number_bound low, high;
    struct divisor multiple_of; /* zeroed for none. With a whole one only integers qualify, and with any other only
                                   plain numbers */
    bool only_integers;
};

bool number_range_has(const struct number_range *range, long double value);
const struct automaton *automaton_of_numbers(struct work_budget *budget, const struct number_range *range,
                                             enum number_style style);
/* It judges plain numbers, and takes their shape on trust. */
const struct automaton *automaton_of_multiples(struct work_budget *budget, struct divisor divisor);

/* The shortest spelling that reads back as `value`, as Python writes it. */
void spell_double(double value, char text[32]);
