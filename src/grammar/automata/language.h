/* The texts that an automaton accepts and whose lengths are within limits, with what it takes to see a dead end
 * before entering it. Lengths count code points, and are counted while matching rather than multiplied into states. */
#pragma once

#include "grammar/automata/automaton.h"

enum { NO_LIMIT = INT32_MAX, MAX_DISTINCT_TEXTS = 256 };

struct limits {
    int32_t min, max;
};

#define ANY_LENGTH ((struct limits){0, NO_LIMIT})

/* The costly way, with a state for each length. */
const struct automaton *automaton_limit_length(struct work_budget *budget, const struct automaton *automaton,
                                               struct limits length);

struct language {
    struct automaton automaton;
    struct limits length;
    /* [n_rows][n_states]: by how much the shortest way to accept in at least `row` characters exceeds `row`, or
     * NO_LIMIT if there is none. Later rows equal the last. */
    const int32_t *excess;
    int32_t n_rows, largest_excess;
    /* [n_states]: any text that needs no escape in JSON may follow, as far as `length.max` allows. */
    const bool *is_open;
    size_t n_bytes;
};

/* The result, and a copy of the automaton, are in `kept`. NULL once the budget has failed. */
const struct language *language_create(struct work_budget *budget, struct arena *kept,
                                       const struct automaton *automaton, struct limits length);

/* A place in a text. Without a maximum, the count stops at the minimum, so that places repeat. */
struct place {
    int32_t state, count;
};

static inline struct place language_move(const struct language *language, struct place place, int32_t target)
{
    bool counts = language->length.max != NO_LIMIT || place.count < language->length.min;
    return (struct place){target, place.count + counts};
}

static inline bool language_can_finish(const struct language *language, struct place place)
{
    int32_t missing = MAX(language->length.min - place.count, 0), row = MIN(missing, language->n_rows - 1);
    int32_t excess = language->excess[(size_t)row * (size_t)language->automaton.states.count + (size_t)place.state];
    return excess != NO_LIMIT && (int64_t)place.count + missing + excess <= language->length.max;
}

static inline bool language_can_end(const struct language *language, struct place place)
{
    return language->automaton.states.at[place.state].accepts && place.count >= language->length.min;
}

/* Whether some character can follow, at a place from which the text can be finished. */
bool language_can_go_on(const struct language *language, struct place place);

/* Whether there are at least `wanted` ways to finish from such a place. `wanted` is at most MAX_DISTINCT_TEXTS. Adds
 * to `work`, and gives up with false when that passes `max_work`. */
bool language_has_endings(const struct language *language, struct place place, int32_t wanted, int64_t *work,
                          int64_t max_work);
