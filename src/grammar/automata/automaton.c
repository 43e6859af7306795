/* Each construction numbers states as it discovers them and visits them in that order, so a state's edges are added
 * in one run and the automaton needs no sorting. automaton_of_texts makes a trie. automaton_combine is the product
 * construction, in which a state is a pair and -1 stands for an operand that has already refused the text. */
#include "grammar/automata/automaton.h"

#include <stdlib.h>

#include "grammar/core/intern.h"
#include "text/utf8.h"

void automaton_add_state(struct work_budget *budget, struct automaton *automaton, bool accepts)
{
    int32_t n_edges = automaton->edges.count;
    (void)vector_push(budget, automaton->states, (struct automaton_state){n_edges, n_edges, accepts});
}

void automaton_add_edge(struct work_budget *budget, struct automaton *automaton, struct edge edge)
{
    if (budget->failed || !automaton->states.at)
        return;
    struct automaton_state *state = &automaton->states.at[automaton->states.count - 1];
    struct edge *last =
        automaton->edges.at && state->end_edge > state->first_edge ? &automaton->edges.at[state->end_edge - 1] : NULL;
    if (last && last->target == edge.target && last->high + 1 == edge.low)
        last->high = edge.high;
    else if (vector_push(budget, automaton->edges, edge))
        state->end_edge++;
}

const struct automaton *automaton_finish(struct work_budget *budget, struct automaton automaton)
{
    struct automaton *kept = work_alloc(budget, 1, sizeof *kept);
    if (kept)
        *kept = automaton;
    return kept;
}

const struct automaton *automaton_of_set(struct work_budget *budget, char_set set)
{
    struct automaton automaton = {0};
    automaton_add_state(budget, &automaton, true);
    for (int32_t i = 0; i < set.count; i++)
        automaton_add_edge(budget, &automaton, (struct edge){set.at[i].low, set.at[i].high, 0});
    return automaton_finish(budget, automaton);
}

const struct automaton *automaton_of_anything(struct work_budget *budget)
{
    return automaton_of_set(budget, char_set_complement(budget, (char_set){0}));
}

static int compare_texts(const void *a, const void *b)
{
    return str_compare(*(const struct str *)a, *(const struct str *)b);
}

const struct automaton *automaton_of_texts(struct work_budget *budget, struct str *texts, int32_t count)
{
    /* A state stands for the run of texts that share `depth` bytes. */
    struct run {
        int32_t first, end;
        size_t depth;
    };
    VECTOR(struct run) runs = {0};
    struct automaton automaton = {0};
    if (!work_spend(budget, 32 * (int64_t)count) || !vector_push(budget, runs, (struct run){0, count, 0}))
        return NULL;
    if (count > 1)
        qsort(texts, (size_t)count, sizeof *texts, compare_texts);
    for (int32_t state = 0; state < runs.count && !budget->failed; state++) {
        struct run run = runs.at[state];
        int32_t at = run.first;
        while (at < run.end && texts[at].length == run.depth)
            at++;
        automaton_add_state(budget, &automaton, at > run.first);
        work_spend(budget, run.end - run.first);
        while (at < run.end) {
            struct utf8_char next = utf8_read(texts[at], run.depth);
            int32_t first = at;
            while (at < run.end && utf8_read(texts[at], run.depth).code_point == next.code_point)
                at++;
            automaton_add_edge(budget, &automaton, (struct edge){next.code_point, next.code_point, runs.count});
            (void)vector_push(budget, runs, (struct run){first, at, run.depth + (size_t)next.length});
        }
    }
    return automaton_finish(budget, automaton);
}

int32_t automaton_follow_run(const struct automaton *automaton, int32_t state, int32_t c, int32_t *high)
{
    int32_t at = state < 0 ? 0 : automaton_seek(automaton, state, c);
    if (state < 0 || at == automaton->states.at[state].end_edge)
        return -1;
    struct edge edge = automaton->edges.at[at];
    *high = MIN(*high, edge.low > c ? edge.low - 1 : edge.high);
    return edge.low > c ? -1 : edge.target;
}

static bool operate(bool a, enum automaton_operation operation, bool b)
{
    return operation == AUTOMATON_BOTH ? a && b : operation == AUTOMATON_EITHER ? a || b : a && !b;
}

const struct automaton *automaton_combine(struct work_budget *budget, const struct automaton *a,
                                          enum automaton_operation operation, const struct automaton *b)
{
    struct intern_table pairs = {0};
    struct automaton product = {0};
    if (!a || !b || intern_ints(budget, &pairs, (int32_t[]){0, 0}, 2) < 0)
        return NULL;
    for (int32_t state = 0; state < pairs.keys.count && !budget->failed; state++) {
        const int32_t *pair = interned_ints(&pairs, state).at;
        automaton_add_state(budget, &product,
                            operate(pair[0] >= 0 && a->states.at[pair[0]].accepts, operation,
                                    pair[1] >= 0 && b->states.at[pair[1]].accepts));
        for (int32_t low = 0; low <= LAST_CODE_POINT && work_spend(budget, 4);) {
            int32_t high = LAST_CODE_POINT, next[2];
            next[0] = automaton_follow_run(a, pair[0], low, &high);
            next[1] = automaton_follow_run(b, pair[1], low, &high);
            if (operate(next[0] >= 0, operation, next[1] >= 0 && operation != AUTOMATON_FIRST_ONLY))
                automaton_add_edge(budget, &product, (struct edge){low, high, intern_ints(budget, &pairs, next, 2)});
            low = high + 1;
        }
    }
    return automaton_finish(budget, product);
}

bool automaton_is_empty(const struct automaton *automaton)
{
    for (int32_t state = 0; automaton && state < automaton->states.count; state++)
        if (automaton->states.at[state].accepts)
            return false;
    return true;
}

bool automaton_accepts(const struct automaton *automaton, struct str text)
{
    int32_t state = 0;
    for (size_t at = 0; at < text.length;) {
        struct utf8_char next = utf8_read(text, at);
        const struct edge *edge = automaton_edge(automaton, state, next.code_point);
        if (!edge)
            return false;
        state = edge->target;
        at += (size_t)next.length;
    }
    return automaton->states.at[state].accepts;
}
