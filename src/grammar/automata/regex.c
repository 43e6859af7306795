/* Thompson's construction and then the subset construction, over ranges of code points. The NFA is built from right
 * to left: each piece is given the node that follows it, so nothing has to be patched but loops, and counts are
 * unrolled. Both stages spend from the budget, which is what stops a pattern whose DFA would be exponential.
 *
 * Anchors are settled in the closure: `^` is passed only at the start, and after `$` a path may accept but not read.
 * For a look-ahead, all that follows it and the condition are each made a DFA; their intersection or difference goes
 * back into the NFA in place of both. That needs what follows to be finished, so it cannot be done inside a loop. */
#include "grammar/automata/regex.h"

#include <stdlib.h>

#include "grammar/core/intern.h"

enum nfa_kind { NFA_FAIL, NFA_MATCH, NFA_MATCH_REST, NFA_SET, NFA_FORK, NFA_START, NFA_NOT_START, NFA_END };

/* The nodes that every NFA begins with. ANY_THEN_REST is the loop that MATCH_REST stands for. */
enum { FAIL, MATCH, MATCH_REST, ANY_THEN_REST };

struct nfa_node {
    enum nfa_kind kind;
    int32_t next, other;
    char_set set;
    int32_t visit[2]; /* the last closure to reach it, before and after an end anchor */
};

struct nfa {
    struct work_budget *budget;
    VECTOR(struct nfa_node) nodes;
    int32_t n_closures, n_open_loops;
    int_vector pending, found, cursors, targets;
};

static int32_t add_node(struct nfa *nfa, enum nfa_kind kind, int32_t next, int32_t other)
{
    struct nfa_node node = {.kind = kind, .next = next, .other = other};
    return vector_push(nfa->budget, nfa->nodes, node) ? nfa->nodes.count - 1 : FAIL;
}

static int32_t add_set(struct nfa *nfa, char_set set, int32_t next)
{
    struct nfa_node node = {.kind = NFA_SET, .next = next, .set = set};
    return vector_push(nfa->budget, nfa->nodes, node) ? nfa->nodes.count - 1 : FAIL;
}

static int32_t add_range(struct nfa *nfa, int32_t low, int32_t high, int32_t next)
{
    char_set set = {work_alloc(nfa->budget, 1, sizeof *set.at), 1, 1};
    if (!set.at)
        return FAIL;
    set.at[0] = (struct char_range){low, high};
    return add_set(nfa, set, next);
}

static int32_t add_fork(struct nfa *nfa, int32_t a, int32_t b)
{
    return a == FAIL ? b : b == FAIL ? a : add_node(nfa, NFA_FORK, a, b);
}

static int compare_ints(const void *a, const void *b)
{
    return *(const int32_t *)a - *(const int32_t *)b;
}

/* Numbers the state that some nodes lead to. Its key is whether it accepts, and then its NFA_SETs in order. */
static int32_t epsilon_closure(struct nfa *nfa, struct intern_table *states, struct ints from, bool is_start)
{
    struct work_budget *budget = nfa->budget;
    int32_t visit = ++nfa->n_closures;
    nfa->pending.count = nfa->found.count = 0;
    (void)vector_push(budget, nfa->found, false);
    for (int32_t i = 0; i < from.count; i++)
        (void)vector_push(budget, nfa->pending, from.at[i] * 2);
    while (nfa->pending.count > 0 && work_spend(budget, 4)) {
        int32_t item = nfa->pending.at[--nfa->pending.count], has_ended = item % 2;
        struct nfa_node *node = &nfa->nodes.at[item / 2];
        if (node->visit[has_ended] == visit)
            continue;
        node->visit[has_ended] = visit;
        if (node->kind == NFA_MATCH_REST && !has_ended)
            return intern_ints(budget, states, (int32_t[]){true, ANY_THEN_REST}, 2);
        if (node->kind == NFA_MATCH || node->kind == NFA_MATCH_REST)
            nfa->found.at[0] = true;
        if (node->kind == NFA_SET && !has_ended)
            (void)vector_push(budget, nfa->found, item / 2);
        if (node->kind == NFA_FORK)
            (void)vector_push(budget, nfa->pending, node->other * 2 + has_ended);
        if (node->kind == NFA_FORK || node->kind == NFA_END || node->kind == (is_start ? NFA_START : NFA_NOT_START))
            (void)vector_push(budget, nfa->pending, node->next * 2 + (has_ended || node->kind == NFA_END));
    }
    if (!work_spend(budget, 8 * (int64_t)nfa->found.count))
        return -1;
    qsort(nfa->found.at + 1, (size_t)nfa->found.count - 1, sizeof(int32_t), compare_ints);
    return intern_ints(budget, states, nfa->found.at, nfa->found.count);
}

/* Gathers in `targets` where `low` leads from each of the nodes, and gives the last character that does the same. */
static int32_t gather_targets(struct nfa *nfa, struct ints nodes, int32_t low)
{
    int32_t high = LAST_CODE_POINT;
    nfa->targets.count = 0;
    for (int32_t i = 0; i < nodes.count; i++) {
        const struct nfa_node *node = &nfa->nodes.at[nodes.at[i]];
        int32_t *cursor = &nfa->cursors.at[i];
        while (*cursor < node->set.count && node->set.at[*cursor].high < low)
            ++*cursor;
        if (*cursor == node->set.count)
            continue;
        struct char_range range = node->set.at[*cursor];
        high = MIN(high, range.low > low ? range.low - 1 : range.high);
        if (range.low <= low)
            (void)vector_push(nfa->budget, nfa->targets, node->next);
    }
    return high;
}

static const struct automaton *determinize(struct nfa *nfa, int32_t first, bool is_start)
{
    struct work_budget *budget = nfa->budget;
    struct intern_table states = {0}, target_lists = {0};
    int_vector state_of_targets = {0};
    struct automaton automaton = {0};
    epsilon_closure(nfa, &states, (struct ints){&first, 1}, is_start);
    for (int32_t state = 0; state < states.keys.count && !budget->failed; state++) {
        struct ints key = interned_ints(&states, state), nodes = {key.at + 1, key.count - 1};
        automaton_add_state(budget, &automaton, key.at[0]);
        nfa->cursors.count = 0;
        for (int32_t i = 0; i < nodes.count; i++)
            (void)vector_push(budget, nfa->cursors, 0);
        for (int32_t low = 0, high; low <= LAST_CODE_POINT && work_spend(budget, nodes.count); low = high + 1) {
            high = gather_targets(nfa, nodes, low);
            if (nfa->targets.count == 0)
                continue;
            int32_t list = intern_ints(budget, &target_lists, nfa->targets.at, nfa->targets.count);
            if (list == state_of_targets.count) {
                int32_t target = epsilon_closure(nfa, &states, interned_ints(&target_lists, list), false);
                (void)vector_push(budget, state_of_targets, target);
            }
            if (list >= 0 && list < state_of_targets.count)
                automaton_add_edge(budget, &automaton, (struct edge){low, high, state_of_targets.at[list]});
        }
    }
    return automaton_finish(budget, automaton);
}

static int32_t embed(struct nfa *nfa, const struct automaton *automaton)
{
    if (!automaton)
        return FAIL;
    int32_t first = nfa->nodes.count;
    for (int32_t state = 0; state < automaton->states.count; state++)
        add_node(nfa, NFA_FORK, FAIL, automaton->states.at[state].accepts ? MATCH : FAIL);
    for (int32_t state = 0; state < automaton->states.count && !nfa->budget->failed; state++) {
        int32_t edges = FAIL;
        for (int32_t i = automaton->states.at[state].first_edge; i < automaton->states.at[state].end_edge; i++) {
            struct edge edge = automaton->edges.at[i];
            edges = add_fork(nfa, add_range(nfa, edge.low, edge.high, first + edge.target), edges);
        }
        nfa->nodes.at[first + state].next = edges;
    }
    return nfa->budget->failed ? FAIL : first;
}

static int32_t build(struct nfa *nfa, const struct regex_node *tree, int32_t next);

/* Outside a loop, all that follows is built already, so it can be intersected with the condition. */
static int32_t build_look_ahead(struct nfa *nfa, const struct regex_node *tree, int32_t next)
{
    if (nfa->n_open_loops > 0)
        work_fail(nfa->budget, "the regular expression has a look-ahead inside a loop, which is not supported");
    enum automaton_operation operation = tree->kind == REGEX_AHEAD ? AUTOMATON_BOTH : AUTOMATON_FIRST_ONLY;
    int32_t condition = build(nfa, tree->last_child, MATCH_REST), either = FAIL;
    for (int is_start = 0; is_start < 2; is_start++) {
        const struct automaton *rest = determinize(nfa, next, is_start);
        rest = automaton_combine(nfa->budget, rest, operation, determinize(nfa, condition, is_start));
        either = add_fork(nfa, add_node(nfa, is_start ? NFA_START : NFA_NOT_START, embed(nfa, rest), FAIL), either);
    }
    return either;
}

static int32_t build_repeat(struct nfa *nfa, const struct regex_node *tree, int32_t next)
{
    int32_t first = next;
    if (tree->max < 0) {
        first = add_node(nfa, NFA_FORK, FAIL, next);
        nfa->n_open_loops++;
        int32_t body = build(nfa, tree->last_child, first);
        nfa->n_open_loops--;
        if (!nfa->budget->failed)
            nfa->nodes.at[first].next = body;
    }
    for (int32_t i = tree->min; i < tree->max && !nfa->budget->failed; i++)
        first = add_fork(nfa, build(nfa, tree->last_child, first), next);
    for (int32_t i = 0; i < tree->min && !nfa->budget->failed; i++)
        first = build(nfa, tree->last_child, first);
    return first;
}

/* The node of the NFA that matches `tree` and then goes to `next`. */
static int32_t build(struct nfa *nfa, const struct regex_node *tree, int32_t next)
{
    int32_t first = tree->kind == REGEX_SEQUENCE ? next : FAIL;
    if (!work_spend(nfa->budget, 2))
        return FAIL;
    switch (tree->kind) {
    case REGEX_SET:
        return add_set(nfa, tree->set, next);
    case REGEX_SEQUENCE:
        for (const struct regex_node *child = tree->last_child; child; child = child->previous)
            first = build(nfa, child, first);
        return first;
    case REGEX_ALTERNATIVES:
        for (const struct regex_node *child = tree->last_child; child; child = child->previous)
            first = add_fork(nfa, build(nfa, child, next), first);
        return first;
    case REGEX_REPEAT:
        return build_repeat(nfa, tree, next);
    case REGEX_START:
        return add_node(nfa, NFA_START, next, FAIL);
    case REGEX_END:
        return add_node(nfa, NFA_END, next, FAIL);
    case REGEX_LINE_END: /* matching more is safe here, so in the middle of a condition it always holds */
        if (next != MATCH_REST)
            return next;
        return add_fork(nfa, MATCH, add_range(nfa, '\n', '\n', MATCH));
    default:
        return build_look_ahead(nfa, tree, next);
    }
}

const struct automaton *regex_compile(struct work_budget *budget, struct str source, enum regex_use use)
{
    const struct regex_node *tree = regex_parse(budget, source, use);
    if (!tree)
        return NULL;
    struct nfa nfa = {.budget = budget};
    char_set any = char_set_complement(budget, (char_set){0});
    add_node(&nfa, NFA_FAIL, FAIL, FAIL);
    add_node(&nfa, NFA_MATCH, FAIL, FAIL);
    add_node(&nfa, NFA_MATCH_REST, FAIL, FAIL);
    add_set(&nfa, any, MATCH_REST);
    int32_t first = build(&nfa, tree, use == REGEX_PATTERN ? MATCH_REST : MATCH);
    if (use == REGEX_PATTERN) {
        first = add_node(&nfa, NFA_FORK, FAIL, first);
        int32_t passed_over = add_set(&nfa, any, first);
        if (!budget->failed)
            nfa.nodes.at[first].next = passed_over;
    }
    return budget->failed ? NULL : determinize(&nfa, first, true);
}
