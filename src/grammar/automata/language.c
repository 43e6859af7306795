/* Works out, once for each text rule, the two tables that let a matcher look ahead in constant time.
 *
 * `excess` answers whether a text can still end within its limits. With r characters still missing from the minimum,
 * the shortest ending has r + excess[r][state] characters. Row 0 is each state's distance from an accepting one, and
 * in row r a state takes the least of its successors' values in row r - 1. For (aa)*:
 *
 *                 even  odd
 *     row 0        0     1
 *     row 1        1     0
 *     row 2        0     1
 *
 * `is_open` marks the states from which any plain text may follow, whose masks need no walk of the vocabulary. */
#include "grammar/automata/language.h"

const struct automaton *automaton_limit_length(struct work_budget *budget, const struct automaton *automaton,
                                               struct limits length)
{
    struct automaton counter = {0};
    int32_t last = length.max == NO_LIMIT ? length.min : length.max;
    for (int32_t count = 0; count <= last && !budget->failed; count++) {
        automaton_add_state(budget, &counter, count >= length.min);
        if (count < length.max) /* the product leaves out the surrogates */
            automaton_add_edge(budget, &counter, (struct edge){0, LAST_CODE_POINT, MIN(count + 1, last)});
    }
    return automaton_combine(budget, automaton, AUTOMATON_BOTH, automaton_finish(budget, counter));
}

/* The edges that enter each state, as linked lists. */
struct entries {
    int32_t *first; /* [n_states]; an edge's index plus one */
    int32_t *next;  /* [n_edges] */
    int32_t *source;
};

static bool list_entries(struct work_budget *budget, const struct automaton *automaton, struct entries *entries)
{
    entries->first = work_alloc(budget, (size_t)automaton->states.count, sizeof(int32_t));
    entries->next = work_alloc(budget, (size_t)automaton->edges.count, sizeof(int32_t));
    entries->source = work_alloc(budget, (size_t)automaton->edges.count, sizeof(int32_t));
    if (!entries->first || !entries->next || !entries->source)
        return false;
    for (int32_t state = 0; state < automaton->states.count; state++) {
        for (int32_t i = automaton->states.at[state].first_edge; i < automaton->states.at[state].end_edge; i++) {
            int32_t *first = &entries->first[automaton->edges.at[i].target];
            entries->source[i] = state;
            entries->next[i] = *first;
            *first = i + 1;
        }
    }
    return true;
}

/* The first row of `excess`: a search backwards from the accepting states. */
static void measure_distances(const struct automaton *automaton, const struct entries *entries, int32_t *queue,
                              int32_t *distance)
{
    int32_t n_queued = 0;
    for (int32_t state = 0; state < automaton->states.count; state++) {
        distance[state] = automaton->states.at[state].accepts ? 0 : NO_LIMIT;
        if (distance[state] == 0)
            queue[n_queued++] = state;
    }
    for (int32_t at = 0; at < n_queued; at++) {
        for (int32_t edge = entries->first[queue[at]]; edge; edge = entries->next[edge - 1]) {
            int32_t source = entries->source[edge - 1];
            if (distance[source] == NO_LIMIT) {
                distance[source] = distance[queue[at]] + 1;
                queue[n_queued++] = source;
            }
        }
    }
}

/* Adds rows up to `last_row`, or until they stop changing. */
static void extend_excess(struct work_budget *budget, const struct automaton *automaton, int32_t last_row,
                          int_vector *excess)
{
    int32_t n_states = automaton->states.count;
    for (int32_t row = 1; row <= last_row && work_spend(budget, automaton->edges.count + n_states); row++) {
        int32_t before = (row - 1) * n_states;
        bool has_changed = false;
        for (int32_t state = 0; state < n_states; state++) {
            int32_t least = NO_LIMIT;
            for (int32_t i = automaton->states.at[state].first_edge; i < automaton->states.at[state].end_edge; i++)
                least = MIN(least, excess->at[before + automaton->edges.at[i].target]);
            has_changed |= least != excess->at[before + state];
            (void)vector_push(budget, *excess, least);
        }
        if (!has_changed)
            return;
    }
}

static int32_t count_plain(struct edge edge)
{
    return MAX(edge.high - MAX(edge.low, ' ') + 1, 0) - (edge.low <= '"' && edge.high >= '"') -
           (edge.low <= '\\' && edge.high >= '\\');
}

/* Closes the states that lack a plain character or a way to finish, and then all that a plain character leads from. */
static void find_open_states(const struct language *language, const struct entries *entries, int32_t *queue,
                             bool *is_open)
{
    const struct automaton *automaton = &language->automaton;
    int32_t n_all = count_plain((struct edge){0, LAST_CODE_POINT, 0}) - (LAST_SURROGATE - FIRST_SURROGATE + 1);
    int32_t n_queued = 0;
    for (int32_t state = 0; state < automaton->states.count; state++) {
        int32_t n_plain = 0, distance = language->excess[state];
        for (int32_t i = automaton->states.at[state].first_edge; i < automaton->states.at[state].end_edge; i++)
            n_plain += count_plain(automaton->edges.at[i]);
        is_open[state] = n_plain == n_all && (language->length.max == NO_LIMIT ? distance != NO_LIMIT : distance == 0);
        if (!is_open[state])
            queue[n_queued++] = state;
    }
    for (int32_t at = 0; at < n_queued; at++) {
        for (int32_t edge = entries->first[queue[at]]; edge; edge = entries->next[edge - 1]) {
            int32_t source = entries->source[edge - 1];
            if (is_open[source] && count_plain(automaton->edges.at[edge - 1]) > 0) {
                is_open[source] = false;
                queue[n_queued++] = source;
            }
        }
    }
}

static void *keep(struct work_budget *budget, struct arena *kept, struct language *language, const void *data,
                  size_t size)
{
    void *copy = work_spend(budget, (int64_t)size / 4) ? arena_copy(kept, data, size) : NULL;
    if (!copy)
        work_fail_no_memory(budget);
    language->n_bytes += size;
    return copy;
}

const struct language *language_create(struct work_budget *budget, struct arena *kept,
                                       const struct automaton *automaton, struct limits length)
{
    struct entries entries;
    if (!automaton || !list_entries(budget, automaton, &entries))
        return NULL;
    int32_t n_states = automaton->states.count;
    int_vector excess = {work_alloc(budget, (size_t)n_states, sizeof(int32_t)), n_states, n_states};
    int32_t *queue = work_alloc(budget, (size_t)n_states, sizeof *queue);
    bool *is_open = work_alloc(budget, (size_t)n_states, sizeof *is_open);
    if (!excess.at || !queue || !is_open)
        return NULL;
    measure_distances(automaton, &entries, queue, excess.at);
    extend_excess(budget, automaton, length.min, &excess);

    struct language language = {
        .automaton = *automaton,
        .length = length,
        .excess = excess.at,
        .n_rows = excess.count / n_states,
    };
    for (int32_t i = 0; i < excess.count; i++)
        if (excess.at[i] != NO_LIMIT)
            language.largest_excess = MAX(language.largest_excess, excess.at[i]);
    find_open_states(&language, &entries, queue, is_open);

    language.automaton.states.at =
        keep(budget, kept, &language, automaton->states.at, (size_t)n_states * sizeof(struct automaton_state));
    language.automaton.edges.at =
        keep(budget, kept, &language, automaton->edges.at, (size_t)automaton->edges.count * sizeof(struct edge));
    language.excess = keep(budget, kept, &language, excess.at, (size_t)excess.count * sizeof(int32_t));
    language.is_open = keep(budget, kept, &language, is_open, (size_t)n_states * sizeof *is_open);
    return keep(budget, kept, &language, &language, sizeof language);
}

bool language_can_go_on(const struct language *language, struct place place)
{
    const struct automaton_state *state = &language->automaton.states.at[place.state];
    for (int32_t i = state->first_edge; i < state->end_edge; i++)
        if (language_can_finish(language, language_move(language, place, language->automaton.edges.at[i].target)))
            return true;
    return false;
}

/* Lists the prefixes of each length in turn. Each one has an ending of its own, so the lists stay short. */
bool language_has_endings(const struct language *language, struct place place, int32_t wanted, int64_t *work,
                          int64_t max_work)
{
    struct place lists[2][MAX_DISTINCT_TEXTS], *prefixes = lists[0], *longer = lists[1];
    int32_t n_prefixes = 1, n_ended = 0;
    prefixes[0] = place;
    while (n_prefixes > 0 && n_ended + n_prefixes < wanted && *work <= max_work) {
        int32_t n_longer = 0;
        for (int32_t p = 0; p < n_prefixes; p++) {
            const struct automaton_state *state = &language->automaton.states.at[prefixes[p].state];
            n_ended += language_can_end(language, prefixes[p]);
            *work += 1 + state->end_edge - state->first_edge;
            for (int32_t i = state->first_edge; i < state->end_edge; i++) {
                struct edge edge = language->automaton.edges.at[i];
                struct place next = language_move(language, prefixes[p], edge.target);
                if (!language_can_finish(language, next))
                    continue;
                if (n_longer + edge.high - edge.low + 1 >= wanted)
                    return true;
                for (int32_t c = edge.low; c <= edge.high; c++)
                    longer[n_longer++] = next;
            }
        }
        struct place *spent = prefixes;
        prefixes = longer;
        longer = spent;
        n_prefixes = n_longer;
    }
    return n_ended + n_prefixes >= wanted;
}
