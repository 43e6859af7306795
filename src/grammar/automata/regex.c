/* Thompson's construction and then the subset construction, over ranges of code points. The NFA is built from right
 * to left: each piece is given the node that follows it, so nothing has to be patched but loops, and counts are
 * unrolled. Both stages spend from the budget, which is what stops a pattern whose DFA would be exponential.
 *
 * Anchors and look-arounds are assertions about a position. Each is first made a DFA of its own, in the same way, which
 * reads the whole text with a MARK put at the position:
 *
 *     ^   MARK .*        (?=x)    .* MARK x .*
 *     $   .* MARK        (?<=x)   .* x MARK .*
 *
 * The subset construction runs all of those alongside, unmarked. A path that comes to an assertion gives the MARK to a
 * copy, and owes that copy's verdict. Most verdicts come at once; the rest it carries as debts until they are settled
 * or the text ends. So a state is where each assertion's DFA is, and a set of threads: nodes, each with its debts. */
#include "grammar/automata/regex.h"

#include <stdlib.h>

#include "grammar/core/intern.h"

enum nfa_kind { NFA_FAIL, NFA_MATCH, NFA_MATCH_REST, NFA_SET, NFA_FORK, NFA_ASSERT };

/* The nodes that every NFA begins with. ANY_THEN_REST is the loop that MATCH_REST stands for. */
enum { FAIL, MATCH, MATCH_REST, ANY_THEN_REST };

enum {
    MARK = FIRST_SURROGATE, /* which no set of characters holds */
    DEAD = -1,              /* a DFA's state, a list of debts or a thread that has failed */
    NO_DEBTS = 0,
};

struct nfa_node {
    enum nfa_kind kind;
    int32_t next, other; /* an NFA_ASSERT's `other` is its assertion */
    char_set set;
};

struct dfa {
    const struct automaton *automaton;
    int32_t certain; /* the state after which everything matches, or DEAD */
};

struct assertion {
    struct dfa dfa;
    bool is_negated;
};

/* An assertion's DFA, after its MARK. */
struct debt {
    int32_t assertion, state;
};

struct thread {
    int32_t node, debts;
};

struct nfa {
    struct work_budget *budget;
    char_set any;
    VECTOR(struct nfa_node) nodes;
    struct intern_table assertion_keys;
    VECTOR(struct assertion) assertions;

    struct intern_table debt_lists; /* each sorted */
    struct intern_table indebted;   /* threads, which are numbered after the nodes; one with no debts is its node */
    int_vector visits;              /* the last closure to reach each thread */
    int32_t n_closures;
    VECTOR(struct debt) debts;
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

static int compare_debts(const void *left, const void *right)
{
    const struct debt *a = left, *b = right;
    return a->assertion != b->assertion ? a->assertion - b->assertion : a->state - b->state;
}

static struct thread thread_at(const struct nfa *nfa, int32_t number)
{
    if (number < nfa->nodes.count)
        return (struct thread){.node = number, .debts = NO_DEBTS};
    return *(const struct thread *)nfa->indebted.keys.at[number - nfa->nodes.count].data;
}

static void push_thread(struct nfa *nfa, int_vector *threads, int32_t node, int32_t debts)
{
    if (debts == DEAD)
        return;
    int32_t number = node;
    if (debts != NO_DEBTS) {
        struct thread thread = {.node = node, .debts = debts};
        number = nfa->nodes.count + intern(nfa->budget, &nfa->indebted, &thread, sizeof thread);
    }
    if (number == nfa->visits.count)
        (void)vector_push(nfa->budget, nfa->visits, 0);
    (void)vector_push(nfa->budget, *threads, number);
}

static const struct debt *debts_at(const struct nfa *nfa, int32_t list, size_t *count)
{
    *count = nfa->debt_lists.keys.at[list].size / sizeof(struct debt);
    return nfa->debt_lists.keys.at[list].data;
}

/* Adds to `nfa->debts`, unless the verdict is known. False if that is against the thread. */
static bool owe(struct nfa *nfa, struct debt debt)
{
    const struct assertion *assertion = &nfa->assertions.at[debt.assertion];
    if (debt.state == DEAD || debt.state == assertion->dfa.certain)
        return (debt.state == DEAD) == assertion->is_negated;
    return vector_push(nfa->budget, nfa->debts, debt);
}

static int32_t number_debts(struct nfa *nfa)
{
    int32_t count = 0;
    if (nfa->debts.count == 0)
        return NO_DEBTS;
    qsort(nfa->debts.at, (size_t)nfa->debts.count, sizeof(struct debt), compare_debts);
    for (int32_t i = 0; i < nfa->debts.count; i++)
        if (count == 0 || compare_debts(&nfa->debts.at[i], &nfa->debts.at[count - 1]) != 0)
            nfa->debts.at[count++] = nfa->debts.at[i];
    work_spend(nfa->budget, 8 * (int64_t)count);
    return intern(nfa->budget, &nfa->debt_lists, nfa->debts.at, (size_t)count * sizeof(struct debt));
}

/* Where `c` takes an assertion's DFA. Lowers `high` to the last character that does the same. */
static int32_t follow(const struct nfa *nfa, int32_t assertion, int32_t state, int32_t c, int32_t *high)
{
    return automaton_follow_run(nfa->assertions.at[assertion].dfa.automaton, state, c, high);
}

static int32_t pass_assertion(struct nfa *nfa, int32_t list, int32_t assertion, int32_t unmarked)
{
    size_t count;
    const struct debt *debts = debts_at(nfa, list, &count);
    int32_t unused = MARK;
    nfa->debts.count = 0;
    for (size_t i = 0; i < count; i++)
        owe(nfa, debts[i]);
    struct debt debt = {.assertion = assertion, .state = follow(nfa, assertion, unmarked, MARK, &unused)};
    return owe(nfa, debt) ? number_debts(nfa) : DEAD;
}

static int32_t step_debts(struct nfa *nfa, int32_t list, int32_t c, int32_t *high)
{
    size_t count;
    const struct debt *debts = debts_at(nfa, list, &count);
    nfa->debts.count = 0;
    for (size_t i = 0; i < count; i++) {
        struct debt debt = debts[i];
        debt.state = follow(nfa, debt.assertion, debt.state, c, high);
        if (!work_spend(nfa->budget, 2) || !owe(nfa, debt))
            return DEAD;
    }
    return number_debts(nfa);
}

static bool is_paid_at_end(const struct nfa *nfa, int32_t list)
{
    size_t count;
    const struct debt *debts = debts_at(nfa, list, &count);
    for (size_t i = 0; i < count; i++) {
        const struct assertion *assertion = &nfa->assertions.at[debts[i].assertion];
        if (assertion->dfa.automaton->states.at[debts[i].state].accepts == assertion->is_negated)
            return false;
    }
    return true;
}

static int32_t number_certain_state(struct nfa *nfa, struct intern_table *states)
{
    nfa->found.count = 0;
    (void)vector_push(nfa->budget, nfa->found, true);
    for (int32_t i = 0; i < nfa->assertions.count; i++)
        (void)vector_push(nfa->budget, nfa->found, DEAD);
    (void)vector_push(nfa->budget, nfa->found, ANY_THEN_REST);
    return intern_ints(nfa->budget, states, nfa->found.at, nfa->found.count);
}

/* Numbers the state that `from` leads to, which holds each assertion's unmarked state and then threads. A state's key
 * is whether it accepts, the same unmarked states, and its threads that are at NFA_SETs, in order. */
static int32_t epsilon_closure(struct nfa *nfa, struct intern_table *states, struct ints from, int32_t *certain)
{
    struct work_budget *budget = nfa->budget;
    int32_t visit = ++nfa->n_closures, n_leading = 1 + nfa->assertions.count;
    nfa->pending.count = nfa->found.count = 0;
    (void)vector_push(budget, nfa->found, false);
    for (int32_t i = 0; i < from.count; i++) {
        int_vector *list = i < nfa->assertions.count ? &nfa->found : &nfa->pending;
        (void)vector_push(budget, *list, from.at[i]);
    }
    while (nfa->pending.count > 0 && work_spend(budget, 4)) {
        int32_t number = nfa->pending.at[--nfa->pending.count];
        if (nfa->visits.at[number] == visit)
            continue;
        nfa->visits.at[number] = visit;
        struct thread thread = thread_at(nfa, number);
        const struct nfa_node *node = &nfa->nodes.at[thread.node];
        if (node->kind == NFA_MATCH_REST && thread.debts == NO_DEBTS)
            return *certain = number_certain_state(nfa, states);
        if (node->kind == NFA_MATCH || node->kind == NFA_MATCH_REST)
            nfa->found.at[0] |= is_paid_at_end(nfa, thread.debts);
        if (node->kind == NFA_SET)
            (void)vector_push(budget, nfa->found, number);
        if (node->kind == NFA_FORK)
            push_thread(nfa, &nfa->pending, node->other, thread.debts);
        if (node->kind == NFA_FORK || node->kind == NFA_MATCH_REST)
            push_thread(nfa, &nfa->pending, node->next, thread.debts);
        if (node->kind == NFA_ASSERT)
            push_thread(nfa, &nfa->pending, node->next,
                        pass_assertion(nfa, thread.debts, node->other, from.at[node->other]));
    }
    if (!work_spend(budget, 8 * (int64_t)nfa->found.count))
        return -1;
    qsort(nfa->found.at + n_leading, (size_t)(nfa->found.count - n_leading), sizeof(int32_t), compare_ints);
    return intern_ints(budget, states, nfa->found.at, nfa->found.count);
}

/* Gathers in `targets` where `low` leads from each entry of `from`, which is as for epsilon_closure, and gives the last
 * character that does the same. A MARK is for the NFA of one assertion, and those inside it do not see it. */
static int32_t gather_targets(struct nfa *nfa, struct ints from, int32_t low)
{
    int32_t high = LAST_CODE_POINT;
    nfa->targets.count = 0;
    for (int32_t i = 0; i < nfa->assertions.count; i++)
        (void)vector_push(nfa->budget, nfa->targets, low == MARK ? from.at[i] : follow(nfa, i, from.at[i], low, &high));
    for (int32_t i = nfa->assertions.count; i < from.count; i++) {
        struct thread thread = thread_at(nfa, from.at[i]);
        const struct nfa_node *node = &nfa->nodes.at[thread.node];
        int32_t *cursor = &nfa->cursors.at[i];
        while (*cursor < node->set.count && node->set.at[*cursor].high < low)
            ++*cursor;
        if (*cursor == node->set.count)
            continue;
        struct char_range range = node->set.at[*cursor];
        high = MIN(high, range.low > low ? range.low - 1 : range.high);
        if (range.low <= low)
            push_thread(nfa, &nfa->targets, node->next,
                        low == MARK ? thread.debts : step_debts(nfa, thread.debts, low, &high));
    }
    return high;
}

static struct dfa determinize(struct nfa *nfa, int32_t first)
{
    struct work_budget *budget = nfa->budget;
    struct intern_table states = {0}, target_lists = {0};
    int_vector state_of_targets = {0}, start = {0};
    struct automaton automaton = {0};
    int32_t certain = DEAD;
    intern(budget, &nfa->debt_lists, "", 0); /* NO_DEBTS */
    for (int32_t i = 0; i < nfa->nodes.count; i++)
        (void)vector_push(budget, nfa->visits, 0);
    for (int32_t i = 0; i < nfa->assertions.count; i++)
        (void)vector_push(budget, start, 0);
    if (!vector_push(budget, start, first) || budget->failed)
        return (struct dfa){0};
    epsilon_closure(nfa, &states, (struct ints){start.at, start.count}, &certain);
    for (int32_t state = 0; state < states.keys.count && !budget->failed; state++) {
        struct ints key = interned_ints(&states, state), from = {key.at + 1, key.count - 1};
        automaton_add_state(budget, &automaton, key.at[0]);
        nfa->cursors.count = 0;
        for (int32_t i = 0; i < from.count; i++)
            (void)vector_push(budget, nfa->cursors, 0);
        for (int32_t low = 0, high; low <= LAST_CODE_POINT && work_spend(budget, from.count); low = high + 1) {
            high = gather_targets(nfa, from, low);
            if (nfa->targets.count <= nfa->assertions.count)
                continue;
            int32_t list = intern_ints(budget, &target_lists, nfa->targets.at, nfa->targets.count);
            if (list == state_of_targets.count) {
                int32_t target = epsilon_closure(nfa, &states, interned_ints(&target_lists, list), &certain);
                (void)vector_push(budget, state_of_targets, target);
            }
            if (list >= 0 && list < state_of_targets.count)
                automaton_add_edge(budget, &automaton, (struct edge){low, high, state_of_targets.at[list]});
        }
    }
    return (struct dfa){.automaton = automaton_finish(budget, automaton), .certain = certain};
}

static struct nfa start_nfa(struct work_budget *budget)
{
    struct nfa nfa = {.budget = budget, .any = char_set_complement(budget, (char_set){0})};
    add_node(&nfa, NFA_FAIL, FAIL, FAIL);
    add_node(&nfa, NFA_MATCH, FAIL, FAIL);
    add_node(&nfa, NFA_MATCH_REST, ANY_THEN_REST, FAIL);
    add_set(&nfa, nfa.any, MATCH_REST);
    return nfa;
}

/* Any text, and then `next`. */
static int32_t add_skip(struct nfa *nfa, int32_t next)
{
    int32_t first = add_node(nfa, NFA_FORK, FAIL, next), passed_over = add_set(nfa, nfa->any, first);
    if (!nfa->budget->failed)
        nfa->nodes.at[first].next = passed_over;
    return first;
}

static int32_t add_mark(struct nfa *nfa, int32_t next)
{
    return add_range(nfa, MARK, MARK, next);
}

static int32_t build(struct nfa *nfa, const struct regex_node *tree, int32_t next);

/* The marked texts in which an assertion holds, if it is not negated. */
static int32_t build_marked(struct nfa *nfa, const struct regex_node *tree)
{
    switch (tree->kind) {
    case REGEX_START:
        return add_mark(nfa, MATCH_REST);
    case REGEX_END:
        return add_skip(nfa, add_mark(nfa, MATCH));
    case REGEX_LINE_END:
        return add_skip(nfa, add_mark(nfa, add_fork(nfa, MATCH, add_range(nfa, '\n', '\n', MATCH))));
    case REGEX_AHEAD:
    case REGEX_NOT_AHEAD:
        return add_skip(nfa, add_mark(nfa, build(nfa, tree->last_child, MATCH_REST)));
    default:
        return add_skip(nfa, build(nfa, tree->last_child, add_mark(nfa, MATCH_REST)));
    }
}

/* Anchors of one kind are one assertion, and so are the copies of a look-around that a count unrolls. */
static int32_t build_assertion(struct nfa *nfa, const struct regex_node *tree, int32_t next)
{
    uintptr_t key[] = {tree->kind, (uintptr_t)tree->last_child};
    int32_t number = intern(nfa->budget, &nfa->assertion_keys, key, sizeof key);
    if (number == nfa->assertions.count) {
        struct nfa inner = start_nfa(nfa->budget);
        struct assertion assertion = {
            .dfa = determinize(&inner, build_marked(&inner, tree)),
            .is_negated = tree->kind == REGEX_NOT_AHEAD || tree->kind == REGEX_NOT_BEHIND,
        };
        (void)vector_push(nfa->budget, nfa->assertions, assertion);
    }
    return add_node(nfa, NFA_ASSERT, next, number);
}

static int32_t build_repeat(struct nfa *nfa, const struct regex_node *tree, int32_t next)
{
    int32_t first = next;
    if (tree->max < 0) {
        first = add_node(nfa, NFA_FORK, FAIL, next);
        int32_t body = build(nfa, tree->last_child, first);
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
    default:
        return build_assertion(nfa, tree, next);
    }
}

const struct automaton *regex_compile(struct work_budget *budget, struct str source, enum regex_use use)
{
    const struct regex_node *tree = regex_parse(budget, source, use);
    if (!tree)
        return NULL;
    struct nfa nfa = start_nfa(budget);
    int32_t first = use != REGEX_WHOLE ? add_skip(&nfa, build(&nfa, tree, MATCH_REST)) : build(&nfa, tree, MATCH);
    return determinize(&nfa, first).automaton;
}
