/* Deterministic automata over code points. They live in a budget's arena, and never change once built. Every function
 * here returns NULL once the budget has failed, and only then; after that, arguments may be NULL too. */
#pragma once

#include "grammar/automata/char_set.h"

struct edge {
    int32_t low, high, target;
};

struct automaton_state {
    int32_t first_edge, end_edge; /* its edges are sorted, and hold no surrogate */
    bool accepts;
};

/* State 0 is the start. Some states may lead to no accepting one. */
struct automaton {
    VECTOR(struct automaton_state) states;
    VECTOR(struct edge) edges;
};

/* States are added in order, each followed by its edges in order. */
void automaton_add_state(struct work_budget *budget, struct automaton *automaton, bool accepts);
void automaton_add_edge(struct work_budget *budget, struct automaton *automaton, struct edge edge);
const struct automaton *automaton_finish(struct work_budget *budget, struct automaton automaton);

/* Any number of characters from a tidy set. */
const struct automaton *automaton_of_set(struct work_budget *budget, char_set set);
const struct automaton *automaton_of_anything(struct work_budget *budget);
/* Exactly these texts, which are valid UTF-8. Sorts them. */
const struct automaton *automaton_of_texts(struct work_budget *budget, struct str *texts, int32_t count);

enum automaton_operation { AUTOMATON_BOTH, AUTOMATON_EITHER, AUTOMATON_FIRST_ONLY };

const struct automaton *automaton_combine(struct work_budget *budget, const struct automaton *a,
                                          enum automaton_operation operation, const struct automaton *b);

/* The first of a state's edges that does not end below `c`, or else its `end_edge`. */
static inline int32_t automaton_seek(const struct automaton *automaton, int32_t state, int32_t c)
{
    int32_t low = automaton->states.at[state].first_edge, high = automaton->states.at[state].end_edge;
    while (low < high) {
        int32_t middle = (low + high) / 2;
        if (automaton->edges.at[middle].high < c)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The edge that a character takes, or NULL. */
static inline const struct edge *automaton_edge(const struct automaton *automaton, int32_t state, int32_t c)
{
    int32_t at = automaton_seek(automaton, state, c);
    return at < automaton->states.at[state].end_edge && automaton->edges.at[at].low <= c ? &automaton->edges.at[at]
                                                                                         : NULL;
}

/* Where `c` leads from a state, either of which may be -1 for nowhere. Lowers `high` to the end of the run of
 * characters that lead there too. */
int32_t automaton_follow_run(const struct automaton *automaton, int32_t state, int32_t c, int32_t *high);

/* Of one whose states can all be reached, as those made here can. True for NULL. */
bool automaton_is_empty(const struct automaton *automaton);
bool automaton_accepts(const struct automaton *automaton, struct str text);

/* Byte order, which for UTF-8 is code point order. */
static inline int str_compare(struct str a, struct str b)
{
    int order = memcmp(a.data, b.data, MIN(a.length, b.length));
    return order ? order : (a.length > b.length) - (a.length < b.length);
}
