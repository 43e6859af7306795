/* A pushdown automaton that is made deterministic lazily, with a graph-structured stack as in GLR parsers. It owns
 * every state, transition and mask that has been worked out for its grammar, in one arena.
 *
 * A head is a position in a rule, and what lies under it is a state that says how to go on when the rule ends. For
 * `list = "[" item "]"`, just after the bracket, where an item is a string or a number:
 *
 *     state 7:  start of string --+--> state 5:  start of "]" --> state 0:  RULE_END
 *               start of number --+
 *
 * A step gives one byte to each head (reader.c), and then takes the closure: sequences, choices, repeats and
 * objects (members.c) are opened, and rules that have ended are popped, until every head is a text, a special token
 * or RULE_END. The heads are sorted, equal ones are merged by uniting what lies under them, and the list is interned
 * as the next state. A GBNF grammar's named rules wait until all else is open, and are merged before they are opened,
 * outermost first: otherwise `sum ::= term "+" sum | term` would double the work at each level of precedence.
 *
 * - A state is numbered after all that lie under it, which lets machine_collect work in two passes.
 * - RULE_END sorts first, so a state's first head tells whether the text is complete.
 * - A step is charged the same work whether it is computed or cached, and nothing that is charged depends on a
 *   state's number. So a request reaches a limit at the same byte whatever else the server has done. */
#include "grammar/match/machine.h"

#include <stdlib.h>

enum { MAX_STEP_WORK = 1 << 18, MAX_MERGE_DEPTH = 2000, DETACHED = 1 };

/* Direct-mapped memos of the choices opened and the states merged in this step. A miss only costs work. */
struct memos {
    struct recent {
        int64_t step;
        int32_t a, b, result;
    } expanded[256], merged[1024];
};

void machine_init(struct machine *machine)
{
    *machine = (struct machine){.budget.left = INT64_MAX};
    machine->reader = (struct reader){.budget = &machine->budget, .max_work = MAX_STEP_WORK};
}

void machine_free(struct machine *machine)
{
    arena_free(&machine->budget.arena);
}

void machine_begin(struct machine *machine, const struct rule_set *set, struct error *error)
{
    machine->rules = set->rules;
    machine->budget.error = error;
    machine->budget.failed = false;
    if (!machine->memos)
        machine->memos = work_alloc(&machine->budget, 1, sizeof *machine->memos);
}

static bool spend(struct machine *machine, int64_t work)
{
    if ((machine->reader.work += work) > MAX_STEP_WORK)
        work_fail(&machine->budget, "the constraint has too many ways to read this text");
    return !machine->budget.failed;
}

/* Interns stacks that are sorted by head. */
static int32_t state_of(struct machine *machine, const struct stack *stacks, int32_t count)
{
    if (count == 0 || (machine->notes.count == machine->states.keys.count &&
                       !vector_push(&machine->budget, machine->notes, (struct state_notes){0})))
        return NO_STATE;
    int32_t n_known = machine->states.keys.count;
    int32_t state = intern(&machine->budget, &machine->states, stacks, (size_t)count * sizeof *stacks);
    for (int32_t i = 0; state == n_known && i < count; i++) {
        uint32_t under = stacks[i].under == NO_STATE ? 0 : machine->notes.at[stacks[i].under].hash;
        machine->notes.at[state].hash += ((under ^ under >> 15) + (uint32_t)stacks[i].head.rule) * 0x9e3779b1u;
    }
    return state;
}

static int32_t push(struct machine *machine, struct head head, int32_t under)
{
    return state_of(machine, &(struct stack){head, under}, 1);
}

/* Numeric, so that the order survives `machine_collect`. */
static int compare_heads(const void *a, const void *b)
{
    for (size_t i = 0; i < sizeof(struct head) / sizeof(int32_t); i++) {
        int32_t left = ((const int32_t *)a)[i], right = ((const int32_t *)b)[i];
        if (left != right)
            return left < right ? -1 : 1;
    }
    return 0;
}

/* The union of two states. Uses the end of `found` as its scratch. */
static int32_t merge(struct machine *machine, int32_t a, int32_t b, int32_t depth)
{
    if (a == b || a == NO_STATE || b == NO_STATE)
        return MAX(a, b);
    uint32_t hash = machine->notes.at[a].hash + machine->notes.at[b].hash;
    struct recent *recent = &machine->memos->merged[(hash >> 16) % COUNT_OF(machine->memos->merged)];
    if (recent->step == machine->n_steps && recent->a == a && recent->b == b)
        return recent->result;
    struct stacks left = machine_stacks(machine, a), right = machine_stacks(machine, b);
    int32_t first = machine->found.count;
    spend(machine, depth > MAX_MERGE_DEPTH ? MAX_STEP_WORK : 4 + left.count + right.count);
    for (int32_t l = 0, r = 0; (l < left.count || r < right.count) && !machine->budget.failed;) {
        int order = l == left.count ? 1 : r == right.count ? -1 : compare_heads(&left.at[l], &right.at[r]);
        struct stack stack = order <= 0 ? left.at[l++] : right.at[r++];
        if (order == 0)
            stack.under = merge(machine, stack.under, right.at[r++].under, depth + 1);
        (void)vector_push(&machine->budget, machine->found, stack);
    }
    int32_t result = state_of(machine, machine->found.at + first, machine->found.count - first);
    machine->found.count = first;
    *recent = (struct recent){.step = machine->n_steps, .a = a, .b = b, .result = result};
    return result;
}

static void schedule(struct machine *machine, struct head head, int32_t under)
{
    (void)vector_push(&machine->budget, machine->pending, (struct stack){head, under});
}

/* Goes on with what lies under a rule that has ended. */
static void resume(struct machine *machine, int32_t state)
{
    if (state == NO_STATE || machine->notes.at[state].resumed_in == machine->n_steps)
        return;
    machine->notes.at[state].resumed_in = machine->n_steps;
    struct stacks stacks = machine_stacks(machine, state);
    for (int32_t i = 0; i < stacks.count; i++)
        schedule(machine, stacks.at[i].head, stacks.at[i].under);
}

static void follow_reading(struct machine *machine, const struct rule *rule, struct stack stack,
                           enum read_result result)
{
    if (result & READ_INSIDE)
        schedule(machine, stack.head, stack.under);
    if (result & READ_CLOSED)
        resume(machine, stack.under);
    if (result & READ_NEXT_TEXT)
        schedule(machine, (struct head){.rule = rule->first}, push(machine, stack.head, stack.under));
}

static void expand_text(struct machine *machine, const struct rule *rule, struct stack stack)
{
    struct reader *reader = &machine->reader;
    bool can_end =
        rule->spelling == SPELT_RAW && stack.head.phase == 0 && language_can_end(rule->language, stack.head.place);
    if (!can_end || (stack.head.memory ? reader_can_go_on(reader, rule, stack.head)
                                       : language_can_go_on(rule->language, stack.head.place)))
        (void)vector_push(&machine->budget, machine->found, stack);
    if (can_end) {
        enum read_result result = reader_end(reader, rule, &stack.head);
        follow_reading(machine, rule, stack, result);
    }
}

static void expand_repeat(struct machine *machine, const struct rule *rule, struct stack stack)
{
    int32_t count = stack.head.place.count;
    if (count >= rule->times.min)
        resume(machine, stack.under);
    if (count < rule->times.max) {
        stack.head.place.count += rule->times.max != NO_LIMIT || count < rule->times.min;
        schedule(machine, (struct head){.rule = rule->first}, push(machine, stack.head, stack.under));
    }
}

static void expand_either(struct machine *machine, const struct rule *rule, struct stack stack)
{
    struct recent *recent = &machine->memos->expanded[(uint32_t)stack.head.rule % COUNT_OF(machine->memos->expanded)];
    if (recent->step == machine->n_steps && recent->a == stack.head.rule && recent->b == stack.under)
        return;
    *recent = (struct recent){.step = machine->n_steps, .a = stack.head.rule, .b = stack.under};
    schedule(machine, (struct head){.rule = rule->first}, stack.under);
    schedule(machine, (struct head){.rule = rule->second}, stack.under);
}

static void expand_members(struct machine *machine, struct stack stack)
{
    if (members_list_moves(&machine->reader, machine->rules, stack.head, &machine->moves))
        resume(machine, stack.under);
    for (int32_t i = 0; i < machine->moves.count; i++) {
        struct member_move move = machine->moves.at[i];
        schedule(machine, (struct head){.rule = move.rule}, push(machine, move.then, stack.under));
    }
}

/* The union of what lies under some stacks in `found`. By halves, since one at a time would copy the first ones again
 * for each of the rest. */
static int32_t merge_unders(struct machine *machine, int32_t first, int32_t end)
{
    if (end - first == 1)
        return machine->found.at[first].under;
    int32_t middle = first + (end - first) / 2, left = merge_unders(machine, first, middle);
    return merge(machine, left, merge_unders(machine, middle, end), 0);
}

static int compare_calls(const void *left, const void *right)
{
    const struct call *a = left, *b = right;
    return a->rank != b->rank ? a->rank - b->rank : a->rule - b->rule;
}

/* Schedules the waiting calls of the highest rank, each once. False if none waits. */
static bool open_calls(struct machine *machine)
{
    struct call *calls = machine->calls.at;
    int32_t count = machine->calls.count, n_found = machine->found.count;
    if (count == 0 || !spend(machine, count))
        return false;
    qsort(calls, (size_t)count, sizeof *calls, compare_calls);
    for (int32_t rank = calls[count - 1].rank; count > 0 && calls[count - 1].rank == rank;) {
        int32_t rule = calls[count - 1].rule;
        for (; count > 0 && calls[count - 1].rule == rule; count--)
            if (!vector_push(&machine->budget, machine->found, (struct stack){.under = calls[count - 1].under}))
                return false;
        int32_t under = merge_unders(machine, n_found, machine->found.count);
        machine->found.count = n_found;
        schedule(machine, (struct head){.rule = machine->rules[rule].first}, under);
    }
    machine->calls.count = count;
    return true;
}

/* Opens the pending stacks until each has a head that reads bytes, or RULE_END, and makes a state of them. */
static int32_t take_closure(struct machine *machine)
{
    machine->found.count = 0;
    while ((machine->pending.count > 0 || open_calls(machine)) && spend(machine, 1)) {
        struct stack stack = machine->pending.at[--machine->pending.count];
        const struct rule *rule = &machine->rules[stack.head.rule];
        if (rule->kind == KIND_END || rule->kind == KIND_TOKEN)
            (void)vector_push(&machine->budget, machine->found, stack);
        else if (rule->kind == KIND_EMPTY)
            resume(machine, stack.under);
        else if (rule->kind == KIND_TEXT)
            expand_text(machine, rule, stack);
        else if (rule->kind == KIND_SEQUENCE)
            schedule(machine, (struct head){.rule = rule->first},
                     push(machine, (struct head){.rule = rule->second}, stack.under));
        else if (rule->kind == KIND_EITHER)
            expand_either(machine, rule, stack);
        else if (rule->kind == KIND_REPEAT)
            expand_repeat(machine, rule, stack);
        else if (rule->kind == KIND_MEMBERS)
            expand_members(machine, stack);
        else if (rule->kind == KIND_CALL)
            (void)vector_push(&machine->budget, machine->calls,
                              (struct call){rule->rank, stack.head.rule, stack.under});
    }
    int32_t n_found = machine->found.count, n_kept = 0;
    if (n_found > 1)
        qsort(machine->found.at, (size_t)n_found, sizeof *machine->found.at, compare_heads);
    for (int32_t first = 0, end = 0; first < n_found; first = end) {
        struct stack stack = machine->found.at[first];
        while (end < n_found && compare_heads(&stack, &machine->found.at[end]) == 0)
            end++;
        stack.under = merge_unders(machine, first, end);
        machine->found.at[n_kept++] = stack;
    }
    return state_of(machine, machine->found.at, n_kept);
}

static void begin_step(struct machine *machine)
{
    machine->n_steps++;
    machine->reader.work = machine->pending.count = machine->calls.count = 0;
}

static int32_t bottom(struct machine *machine, int32_t phase)
{
    return push(machine, (struct head){.rule = RULE_END, .phase = phase}, NO_STATE);
}

int32_t machine_start(struct machine *machine, int32_t root)
{
    begin_step(machine);
    schedule(machine, (struct head){.rule = root}, bottom(machine, 0));
    return take_closure(machine);
}

int32_t machine_detach(struct machine *machine, struct head head)
{
    return push(machine, head, bottom(machine, DETACHED));
}

int32_t machine_outside_strings(struct machine *machine, int32_t state)
{
    struct stacks stacks = machine_stacks(machine, state);
    machine->found.count = 0;
    for (int32_t i = 0; i < stacks.count; i++)
        if (machine->rules[stacks.at[i].head.rule].spelling == SPELT_RAW)
            (void)vector_push(&machine->budget, machine->found, stacks.at[i]);
    return state_of(machine, machine->found.at, machine->found.count);
}

static void advance(struct machine *machine, struct stack stack, uint8_t byte)
{
    const struct rule *rule = &machine->rules[stack.head.rule];
    if (rule->kind != KIND_TEXT)
        return;
    bool forgets = false;
    if (rule_remembers_texts(rule)) {
        struct head under = machine_stacks(machine, stack.under).at[0].head;
        forgets = under.rule == RULE_END && under.phase == DETACHED;
    }
    enum read_result result = reader_take(&machine->reader, rule, &stack.head, byte, forgets);
    follow_reading(machine, rule, stack, result);
}

int32_t machine_take_special(struct machine *machine, int32_t state, int32_t token)
{
    struct stacks stacks = machine_stacks(machine, state);
    begin_step(machine);
    for (int32_t i = 0; i < stacks.count && spend(machine, 1); i++) {
        const struct rule *rule = &machine->rules[stacks.at[i].head.rule];
        if (rule->kind == KIND_TOKEN && rule->token == token)
            resume(machine, stacks.at[i].under);
    }
    return machine->pending.count > 0 ? take_closure(machine) : NO_STATE;
}

uint32_t machine_compute_transition(struct machine *machine, int32_t state, uint8_t byte)
{
    struct stacks stacks = machine_stacks(machine, state);
    begin_step(machine);
    bool is_fleeting = false; /* a state that remembers texts is seldom met again */
    for (int32_t i = 0; i < stacks.count && spend(machine, 1); i++) {
        is_fleeting |= stacks.at[i].head.memory && rule_remembers_texts(&machine->rules[stacks.at[i].head.rule]);
        advance(machine, stacks.at[i], byte);
    }
    int32_t next = machine->pending.count > 0 ? take_closure(machine) : NO_STATE;
    struct state_notes *notes = &machine->notes.at[state];
    if (!notes->transitions && !is_fleeting && machine->budget.n_bytes < machine->max_bytes)
        notes->transitions = work_alloc(&machine->budget, 256, sizeof *notes->transitions);
    if (!spend(machine, 0))
        return (NO_STATE + 2) << WORK_BITS;
    uint32_t work_bits = 63 - (uint32_t)__builtin_clzll((uint64_t)machine->reader.work | 1);
    uint32_t transition = (uint32_t)(next + 2) << WORK_BITS | work_bits;
    if (notes->transitions)
        notes->transitions[byte] = transition;
    return transition;
}

/* Those that are marked in `memories`, which gets their new numbers, and the earlier ones that they begin with. */
static void copy_memories(const struct reader *old, struct reader *fresh, int32_t *memories)
{
    for (int32_t memory = old->memories.keys.count; memory > 0; memory--) {
        int32_t earlier = interned_ints(&old->memories, memory - 1).at[0];
        if (memories[memory] && earlier)
            memories[earlier] = true;
    }
    for (int32_t memory = 1; memory <= old->memories.keys.count; memory++) {
        struct ints cell = interned_ints(&old->memories, memory - 1);
        fresh->scratch.count = 0;
        for (int32_t i = 0; memories[memory] && i < cell.count; i++)
            (void)vector_push(fresh->budget, fresh->scratch, i == 0 ? memories[cell.at[0]] : cell.at[i]);
        if (memories[memory])
            memories[memory] =
                intern_ints(fresh->budget, &fresh->memories, fresh->scratch.at, fresh->scratch.count) + 1;
    }
}

/* A state is numbered after all that lie under it, so one pass down marks and one pass up copies. */
static bool copy_states(const struct machine *old, struct machine *fresh, int32_t *states, int32_t *memories)
{
    for (int32_t state = old->states.keys.count - 1; state >= 0; state--) {
        struct stacks stacks = machine_stacks(old, state);
        for (int32_t i = 0; states[state] && i < stacks.count; i++) {
            states[stacks.at[i].under == NO_STATE ? state : stacks.at[i].under] = true;
            memories[stacks.at[i].head.memory] = stacks.at[i].head.memory > 0;
        }
    }
    copy_memories(&old->reader, &fresh->reader, memories);
    for (int32_t state = 0; state < old->states.keys.count && !fresh->budget.failed; state++) {
        struct stacks stacks = machine_stacks(old, state);
        fresh->found.count = 0;
        for (int32_t i = 0; states[state] && i < stacks.count; i++) {
            struct stack stack = stacks.at[i];
            stack.head.memory = memories[stack.head.memory];
            stack.under = stack.under == NO_STATE ? NO_STATE : states[stack.under];
            (void)vector_push(&fresh->budget, fresh->found, stack);
        }
        states[state] = state_of(fresh, fresh->found.at, fresh->found.count);
    }
    return !fresh->budget.failed;
}

bool machine_collect(struct machine *machine, int32_t *states)
{
    struct error ignored;
    struct machine fresh;
    machine_init(&fresh);
    fresh.budget.error = &ignored;
    int32_t *memories = calloc((size_t)machine->reader.memories.keys.count + 1, sizeof *memories);
    bool is_copied = memories && copy_states(machine, &fresh, states, memories);
    free(memories);
    machine_free(is_copied ? machine : &fresh);
    if (is_copied) {
        fresh.reader.budget = &machine->budget;
        fresh.budget.error = NULL;
        *machine = fresh;
    }
    return is_copied;
}
