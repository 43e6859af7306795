/* From a tree to a nondeterministic automaton, built from right to left, and from that to a deterministic one. */
#include "grammar/regex.h"

#include <stdlib.h>

#include "grammar/intern.h"
#include "grammar/regex_syntax.h"

enum step_kind { STEP_FAIL, STEP_MATCH, STEP_MATCH_REST, STEP_SET, STEP_FORK, STEP_START, STEP_NOT_START, STEP_END };

/* The steps that every graph begins with. ANY_THEN_REST is the loop that MATCH_REST stands for. */
enum { FAIL, MATCH, MATCH_REST, ANY_THEN_REST };

struct step {
    enum step_kind kind;
    int32_t next, other;
    char_set set;
    int32_t visit[2]; /* the last closure to reach it, before and after an end anchor */
};

struct graph {
    struct effort *effort;
    VECTOR(struct step) steps;
    int32_t n_closures, n_open_loops;
    int_vector pending, found, cursors, targets;
};

static int32_t add_step(struct graph *graph, enum step_kind kind, int32_t next, int32_t other)
{
    struct step step = {.kind = kind, .next = next, .other = other};
    return vector_push(graph->effort, graph->steps, step) ? graph->steps.count - 1 : FAIL;
}

static int32_t add_set(struct graph *graph, char_set set, int32_t next)
{
    struct step step = {.kind = STEP_SET, .next = next, .set = set};
    return vector_push(graph->effort, graph->steps, step) ? graph->steps.count - 1 : FAIL;
}

static int32_t add_range(struct graph *graph, int32_t low, int32_t high, int32_t next)
{
    char_set set = {effort_alloc(graph->effort, 1, sizeof *set.at), 1, 1};
    if (!set.at)
        return FAIL;
    set.at[0] = (struct char_range){low, high};
    return add_set(graph, set, next);
}

static int32_t add_fork(struct graph *graph, int32_t a, int32_t b)
{
    return a == FAIL ? b : b == FAIL ? a : add_step(graph, STEP_FORK, a, b);
}

static int compare_ints(const void *a, const void *b)
{
    return *(const int32_t *)a - *(const int32_t *)b;
}

/* Numbers the state that some steps lead to. Its key is whether it accepts, and then its STEP_SETs in order. */
static int32_t close_over(struct graph *graph, struct intern_table *states, struct ints from, bool is_start)
{
    struct effort *effort = graph->effort;
    int32_t visit = ++graph->n_closures;
    graph->pending.count = graph->found.count = 0;
    (void)vector_push(effort, graph->found, false);
    for (int32_t i = 0; i < from.count; i++)
        (void)vector_push(effort, graph->pending, from.at[i] * 2);
    while (graph->pending.count > 0 && effort_spend(effort, 4)) {
        int32_t item = graph->pending.at[--graph->pending.count], has_ended = item % 2;
        struct step *step = &graph->steps.at[item / 2];
        if (step->visit[has_ended] == visit)
            continue;
        step->visit[has_ended] = visit;
        if (step->kind == STEP_MATCH_REST && !has_ended)
            return intern_ints(effort, states, (int32_t[]){true, ANY_THEN_REST}, 2);
        if (step->kind == STEP_MATCH || step->kind == STEP_MATCH_REST)
            graph->found.at[0] = true;
        if (step->kind == STEP_SET && !has_ended)
            (void)vector_push(effort, graph->found, item / 2);
        if (step->kind == STEP_FORK)
            (void)vector_push(effort, graph->pending, step->other * 2 + has_ended);
        if (step->kind == STEP_FORK || step->kind == STEP_END || step->kind == (is_start ? STEP_START : STEP_NOT_START))
            (void)vector_push(effort, graph->pending, step->next * 2 + (has_ended || step->kind == STEP_END));
    }
    if (!effort_spend(effort, 8 * (int64_t)graph->found.count))
        return -1;
    qsort(graph->found.at + 1, (size_t)graph->found.count - 1, sizeof(int32_t), compare_ints);
    return intern_ints(effort, states, graph->found.at, graph->found.count);
}

/* Gathers in `targets` where `low` leads from each of the steps, and gives the last character that does the same. */
static int32_t gather_targets(struct graph *graph, struct ints steps, int32_t low)
{
    int32_t high = LAST_CODE_POINT;
    graph->targets.count = 0;
    for (int32_t i = 0; i < steps.count; i++) {
        const struct step *step = &graph->steps.at[steps.at[i]];
        int32_t *cursor = &graph->cursors.at[i];
        while (*cursor < step->set.count && step->set.at[*cursor].high < low)
            ++*cursor;
        if (*cursor == step->set.count)
            continue;
        struct char_range range = step->set.at[*cursor];
        high = MIN(high, range.low > low ? range.low - 1 : range.high);
        if (range.low <= low)
            (void)vector_push(graph->effort, graph->targets, step->next);
    }
    return high;
}

static const struct automaton *determinize(struct graph *graph, int32_t first, bool is_start)
{
    struct effort *effort = graph->effort;
    struct intern_table states = {0}, target_lists = {0};
    int_vector state_of_targets = {0};
    struct automaton automaton = {0};
    close_over(graph, &states, (struct ints){&first, 1}, is_start);
    for (int32_t state = 0; state < states.keys.count && !effort->failed; state++) {
        struct ints key = interned_ints(&states, state), steps = {key.at + 1, key.count - 1};
        automaton_add_state(effort, &automaton, key.at[0]);
        graph->cursors.count = 0;
        for (int32_t i = 0; i < steps.count; i++)
            (void)vector_push(effort, graph->cursors, 0);
        for (int32_t low = 0, high; low <= LAST_CODE_POINT && effort_spend(effort, steps.count); low = high + 1) {
            high = gather_targets(graph, steps, low);
            if (graph->targets.count == 0)
                continue;
            int32_t list = intern_ints(effort, &target_lists, graph->targets.at, graph->targets.count);
            if (list == state_of_targets.count) {
                int32_t target = close_over(graph, &states, interned_ints(&target_lists, list), false);
                (void)vector_push(effort, state_of_targets, target);
            }
            if (list >= 0 && list < state_of_targets.count)
                automaton_add_edge(effort, &automaton, (struct edge){low, high, state_of_targets.at[list]});
        }
    }
    return automaton_finish(effort, automaton);
}

static int32_t embed(struct graph *graph, const struct automaton *automaton)
{
    if (!automaton)
        return FAIL;
    int32_t first = graph->steps.count;
    for (int32_t state = 0; state < automaton->states.count; state++)
        add_step(graph, STEP_FORK, FAIL, automaton->states.at[state].accepts ? MATCH : FAIL);
    for (int32_t state = 0; state < automaton->states.count && !graph->effort->failed; state++) {
        int32_t edges = FAIL;
        for (int32_t i = automaton->states.at[state].first_edge; i < automaton->states.at[state].end_edge; i++) {
            struct edge edge = automaton->edges.at[i];
            edges = add_fork(graph, add_range(graph, edge.low, edge.high, first + edge.target), edges);
        }
        graph->steps.at[first + state].next = edges;
    }
    return graph->effort->failed ? FAIL : first;
}

static int32_t build(struct graph *graph, const struct regex_node *node, int32_t next);

/* Outside a loop, all that follows is built already, so it can be intersected with the condition. */
static int32_t build_look_ahead(struct graph *graph, const struct regex_node *node, int32_t next)
{
    if (graph->n_open_loops > 0)
        effort_fail(graph->effort, "the regular expression has a look-ahead inside a loop, which is not supported");
    enum automaton_operation operation = node->kind == REGEX_AHEAD ? AUTOMATON_BOTH : AUTOMATON_FIRST_ONLY;
    int32_t condition = build(graph, node->last_child, MATCH_REST), either = FAIL;
    for (int is_start = 0; is_start < 2; is_start++) {
        const struct automaton *rest = determinize(graph, next, is_start);
        rest = automaton_combine(graph->effort, rest, operation, determinize(graph, condition, is_start));
        either =
            add_fork(graph, add_step(graph, is_start ? STEP_START : STEP_NOT_START, embed(graph, rest), FAIL), either);
    }
    return either;
}

static int32_t build_repeat(struct graph *graph, const struct regex_node *node, int32_t next)
{
    int32_t first = next;
    if (node->max < 0) {
        first = add_step(graph, STEP_FORK, FAIL, next);
        graph->n_open_loops++;
        int32_t body = build(graph, node->last_child, first);
        graph->n_open_loops--;
        if (!graph->effort->failed)
            graph->steps.at[first].next = body;
    }
    for (int32_t i = node->min; i < node->max && !graph->effort->failed; i++)
        first = add_fork(graph, build(graph, node->last_child, first), next);
    for (int32_t i = 0; i < node->min && !graph->effort->failed; i++)
        first = build(graph, node->last_child, first);
    return first;
}

/* The step that matches `node` and then goes to `next`. */
static int32_t build(struct graph *graph, const struct regex_node *node, int32_t next)
{
    int32_t first = node->kind == REGEX_SEQUENCE ? next : FAIL;
    if (!effort_spend(graph->effort, 2))
        return FAIL;
    switch (node->kind) {
    case REGEX_SET:
        return add_set(graph, node->set, next);
    case REGEX_SEQUENCE:
        for (const struct regex_node *child = node->last_child; child; child = child->previous)
            first = build(graph, child, first);
        return first;
    case REGEX_ALTERNATIVES:
        for (const struct regex_node *child = node->last_child; child; child = child->previous)
            first = add_fork(graph, build(graph, child, next), first);
        return first;
    case REGEX_REPEAT:
        return build_repeat(graph, node, next);
    case REGEX_START:
        return add_step(graph, STEP_START, next, FAIL);
    case REGEX_END:
        return add_step(graph, STEP_END, next, FAIL);
    case REGEX_LINE_END: /* matching more is safe here, so in the middle of a condition it always holds */
        if (next != MATCH_REST)
            return next;
        return add_fork(graph, MATCH, add_range(graph, '\n', '\n', MATCH));
    default:
        return build_look_ahead(graph, node, next);
    }
}

const struct automaton *regex_compile(struct effort *effort, struct str source, enum regex_use use)
{
    const struct regex_node *tree = regex_parse(effort, source, use);
    if (!tree)
        return NULL;
    struct graph graph = {.effort = effort};
    char_set any = char_set_complement(effort, (char_set){0});
    add_step(&graph, STEP_FAIL, FAIL, FAIL);
    add_step(&graph, STEP_MATCH, FAIL, FAIL);
    add_step(&graph, STEP_MATCH_REST, FAIL, FAIL);
    add_set(&graph, any, MATCH_REST);
    int32_t first = build(&graph, tree, use == REGEX_PATTERN ? MATCH_REST : MATCH);
    if (use == REGEX_PATTERN) {
        first = add_step(&graph, STEP_FORK, FAIL, first);
        int32_t passed_over = add_set(&graph, any, first);
        if (!effort->failed)
            graph.steps.at[first].next = passed_over;
    }
    return effort->failed ? NULL : determinize(&graph, first, true);
}
