/* The spellings of JSON numbers within bounds, judged as Python reads them: integers exactly, the rest as doubles. */
#pragma once

#include "grammar/automata/automaton.h"

/* With this limit on its length, no number overflows a double. */
enum { MAX_NUMBER_LENGTH = 200 };

/* A long double holds any int64_t and any double. */
struct number_bound {
    long double value; /* infinite for none */
    bool is_exclusive;
};

struct number_range {
    struct number_bound low, high;
    int64_t multiple_of; /* 0 for none; otherwise only integers qualify */
    bool only_integers;
};

bool number_range_has(const struct number_range *range, long double value);
const struct automaton *automaton_of_numbers(struct work_budget *budget, const struct number_range *range);

/* The shortest spelling that reads back as `value`, as Python writes it. */
void spell_double(double value, char text[32]);
