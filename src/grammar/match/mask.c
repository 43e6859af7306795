/* A mask is a walk of the vocabulary's trie with the machine in step: a byte that the state refuses skips its whole
 * subtree. Outside strings that prunes almost everything. Inside a JSON string nearly every token is legal, and the
 * state differs with each depth of nesting, so the plain tokens, which cannot leave the string, are done apart:
 *
 *     mask = plain tokens for each head in a string    a row of `by_length`, or a walk from that head alone
 *          | plain tokens for the other heads          a walk
 *          | tokens with a quote or a backslash        a walk of a small trie, from the whole state
 *
 * In a string with a pattern and a limited length, each token would lead to a new head, and so to a new walk. There
 * the walk is made once for each state of the pattern's automaton, with no limits, and notes where each token lands.
 * Whether a token fits then depends only on that and on its length, so rows of `by_length` cut the landings to size.
 * Either walk from a head passes over the tokens that only go round a loop of its automaton (loops.h).
 *
 * Masks and landings are cached in the notes of their states. */
#include "grammar/match/mask.h"

#include <stdlib.h>

#include "grammar/match/loops.h"

enum { MAX_TOKEN_WORK = 1 << 23 };

/* The work of making one mask. What is cached counts as if it were done again, so that the limit falls on the same
 * texts whatever the cache holds. */
struct masking {
    struct machine *machine;
    const struct token_index *index;
    int64_t work;
};

static bool is_within_limit(struct machine *machine, int64_t work)
{
    if (work > MAX_TOKEN_WORK)
        work_fail(&machine->budget, "the constraint has too many ways to go on from this text");
    return !machine->budget.failed;
}

/* Adds the tokens of one sort that a state can take. `ends` is NULL, or gets the state that each of them leads to.
 * `loop` is NULL, or for whole tokens one whose tokens may be left out. */
static inline void walk(struct masking *masking, enum token_sort sort, int32_t state, const struct loop *loop,
                        uint32_t *mask, int32_t *ends)
{
    const struct trie *trie = &masking->index->tries[sort];
    int32_t path[MAX_TOKEN_BYTES + 1];
    int64_t work = masking->work;
    path[0] = state;
    for (int32_t at = 0; at < trie->n_nodes && state != NO_STATE && work <= MAX_TOKEN_WORK;) {
        struct trie_node node = trie->nodes[at];
        if (loop && alphabet_is_within(masking->index->alphabets[at], loop->letters)) {
            at = node.end;
            work++;
            continue;
        }
        int32_t next = machine_step(masking->machine, path[node.depth], node.byte, &work);
        if (next == NO_STATE && masking->machine->budget.failed)
            break;
        if (next != NO_STATE && node.token >= 0) {
            token_mask_set(mask, node.token);
            if (ends)
                ends[node.token] = next;
        }
        path[node.depth + 1] = next;
        at = next == NO_STATE ? node.end : at + 1;
    }
    is_within_limit(masking->machine, masking->work = work);
}

typedef void mask_maker(struct masking *masking, int32_t state, uint32_t *mask);

static const uint32_t *cached_mask(struct masking *masking, int32_t state, mask_maker *make)
{
    struct machine *machine = masking->machine;
    if (state == NO_STATE)
        return NULL;
    if (machine->notes.at[state].mask) {
        masking->work += machine->notes.at[state].mask_work;
        return is_within_limit(machine, masking->work) ? machine->notes.at[state].mask : NULL;
    }
    int64_t work_before = masking->work;
    uint32_t *mask = work_alloc(&machine->budget, (size_t)masking->index->n_words, sizeof *mask);
    if (mask)
        make(masking, state, mask);
    if (machine->budget.failed)
        return NULL;
    machine->notes.at[state].mask_work = masking->work - work_before;
    return machine->notes.at[state].mask = mask;
}

static void make_plain_mask(struct masking *masking, int32_t state, uint32_t *mask)
{
    walk(masking, TOKENS_WHOLE, state, NULL, mask, NULL);
    walk(masking, TOKENS_RAGGED, state, NULL, mask, NULL);
}

/* `state` is detached, between characters, in a text with no limits. Fills `mask`, and gives `loop`, if there is one.
 */
static const struct loop *take_loop(struct masking *masking, int32_t state, struct loop *loop, uint32_t *mask)
{
    struct head head = machine_stacks(masking->machine, state).at[0].head;
    if (!loop_find(masking->machine->rules[head.rule].language, head.place.state, loop, &masking->work))
        return NULL;
    loop_tokens(masking->index, loop, mask, &masking->work);
    return loop;
}

static void make_unlimited_mask(struct masking *masking, int32_t state, uint32_t *mask)
{
    struct loop loop;
    walk(masking, TOKENS_WHOLE, state, take_loop(masking, state, &loop, mask), mask, NULL);
    walk(masking, TOKENS_RAGGED, state, NULL, mask, NULL);
}

/* The tokens in one word of a mask that lead to one state of a string's automaton. */
struct landing {
    int32_t state, word;
    uint32_t tokens;
};

/* Of at least the whole tokens, sorted by state. */
struct landings {
    VECTOR(struct landing) list;
    int64_t work;
    int64_t charged_in; /* the last mask that was, since many heads may share them */
};

static int compare_landings(const void *left, const void *right)
{
    const struct landing *a = left, *b = right;
    return a->state != b->state ? a->state - b->state : a->word - b->word;
}

/* `ends` has the machine's state for each token in `mask`. Uses up both. */
static void list_landings(struct masking *masking, uint32_t *mask, int32_t *ends, struct landings *landings)
{
    struct machine *machine = masking->machine;
    for (int32_t word = 0; word < masking->index->n_words; word++, ends += 32) {
        while (mask[word]) {
            int32_t end = ends[__builtin_ctz(mask[word])];
            struct landing landing = {.state = machine_stacks(machine, end).at[0].head.place.state, .word = word};
            for (uint32_t rest = mask[word]; rest; rest &= rest - 1)
                landing.tokens |= ends[__builtin_ctz(rest)] == end ? rest & -rest : 0;
            mask[word] &= ~landing.tokens;
            (void)vector_push(&machine->budget, landings->list, landing);
        }
    }
    if (landings->list.count > 1)
        qsort(landings->list.at, (size_t)landings->list.count, sizeof(struct landing), compare_landings);
}

/* `state` is detached, between characters, in a text with no limits. NULL on failure. */
static const struct landings *cached_landings(struct masking *masking, int32_t state)
{
    struct machine *machine = masking->machine;
    if (state == NO_STATE)
        return NULL;
    struct landings *landings = machine->notes.at[state].landings;
    if (landings) {
        masking->work += landings->charged_in == machine->n_masks ? 0 : landings->work;
        landings->charged_in = machine->n_masks;
        return landings;
    }
    size_t n_words = (size_t)masking->index->n_words;
    int64_t work_before = masking->work;
    landings = work_alloc(&machine->budget, 1, sizeof *landings);
    uint32_t *mask = calloc(n_words, sizeof *mask);
    int32_t *ends = calloc(32 * n_words, sizeof *ends);
    if (landings && mask && ends) {
        struct loop found;
        const struct loop *loop = take_loop(masking, state, &found, mask);
        for (int32_t word = 0; loop && word < masking->index->n_words; word++) {
            if (mask[word])
                (void)vector_push(&machine->budget, landings->list, (struct landing){loop->state, word, mask[word]});
            mask[word] = 0;
        }
        walk(masking, TOKENS_WHOLE, state, loop, mask, ends);
        list_landings(masking, mask, ends, landings);
        landings->work = masking->work - work_before;
        landings->charged_in = machine->n_masks;
    } else {
        work_fail_no_memory(&machine->budget);
    }
    free(mask);
    free(ends);
    return machine->notes.at[state].landings = machine->budget.failed ? NULL : landings;
}

static const uint32_t *tokens_up_to(const struct token_index *index, int32_t n_characters)
{
    return index->by_length + (size_t)MIN(n_characters, index->longest_plain) * (size_t)index->n_words;
}

/* Adds those of a run of landings in one state after which the text can be finished, for each range of such lengths. */
static void add_fitting(struct masking *masking, const struct language *language, int32_t count,
                        const struct landing *first, const struct landing *end, uint32_t *mask)
{
    const struct token_index *index = masking->index;
    int32_t n_too_few = 0;
    for (int32_t length = 1; length <= index->longest_plain + 1; length++) {
        if (length <= index->longest_plain &&
            language_can_finish(language, (struct place){first->state, count + length}))
            continue;
        const uint32_t *longest = tokens_up_to(index, length - 1), *too_short = tokens_up_to(index, n_too_few);
        for (const struct landing *at = first; longest != too_short && at < end; at++)
            mask[at->word] |= at->tokens & longest[at->word] & ~too_short[at->word];
        masking->work += longest != too_short ? (end - first) / 4 : 0;
        n_too_few = length;
    }
    masking->work += index->longest_plain / 4;
}

static void add_counted_tokens(struct masking *masking, const struct rule *rule, struct head head, uint32_t *mask)
{
    struct machine *machine = masking->machine;
    struct head uncounted = {.rule = rule->uncounted, .place.state = head.place.state};
    const struct landings *landings = cached_landings(masking, machine_detach(machine, uncounted));
    for (int32_t first = 0, end = 0; landings && first < landings->list.count; first = end) {
        const struct landing *list = landings->list.at;
        while (end < landings->list.count && list[end].state == list[first].state)
            end++;
        add_fitting(masking, rule->language, head.place.count, list + first, list + end, mask);
    }
    walk(masking, TOKENS_RAGGED, machine_detach(machine, head), NULL, mask, NULL);
}

static void add_all(struct masking *masking, const uint32_t *tokens, uint32_t *mask)
{
    for (int32_t word = 0, n_words = masking->index->n_words; tokens && word < n_words; word++)
        mask[word] |= tokens[word];
    masking->work += masking->index->n_words / 16;
}

/* Adds the plain tokens that a head inside a JSON string takes. They cannot leave it, so they are the same at any
 * depth. */
static void add_string_tokens(struct masking *masking, const struct rule *rule, struct head head, uint32_t *mask)
{
    const struct token_index *index = masking->index;
    const struct language *language = rule->language;
    struct limits length = language->length;
    int32_t count = head.place.count, room = length.max - count;
    if (head.memory && !reader_needs_memory(&masking->machine->reader, rule, head))
        head.memory = 0;
    if (head.phase == 0 && language->is_open[head.place.state] && (head.memory == 0 || length.max == NO_LIMIT)) {
        add_all(masking, tokens_up_to(index, room), mask);
        return;
    }
    /* Out of reach of both limits, all counts are alike. */
    if (head.memory == 0 && count >= length.min && room > index->longest + language->largest_excess)
        head.place.count = length.min;
    else if (head.memory == 0 && length.min - count > index->longest + language->n_rows)
        head.place.count = 0;
    bool is_simple = head.phase == 0 && head.memory == 0;
    mask_maker *make = is_simple ? make_unlimited_mask : make_plain_mask;
    if (is_simple && rule->uncounted)
        add_counted_tokens(masking, rule, head, mask);
    else
        add_all(masking, cached_mask(masking, machine_detach(masking->machine, head), make), mask);
}

static void make_mask(struct masking *masking, int32_t state, uint32_t *mask)
{
    struct machine *machine = masking->machine;
    const struct token_index *index = masking->index;
    struct stacks stacks = machine_stacks(machine, state);
    for (int32_t i = 0; i < stacks.count && is_within_limit(machine, masking->work); i++) {
        const struct rule *rule = &machine->rules[stacks.at[i].head.rule];
        if (rule->kind == KIND_TOKEN && rule->token < index->n_vocab)
            token_mask_set(mask, rule->token);
        else if (rule->spelling != SPELT_RAW)
            add_string_tokens(masking, rule, stacks.at[i].head, mask);
    }
    make_plain_mask(masking, machine_outside_strings(machine, state), mask);
    walk(masking, TOKENS_QUOTING, state, NULL, mask, NULL);
    for (int32_t i = 0; i < index->duplicates.count; i += 2)
        if (mask[index->duplicates.at[i] / 32] >> (index->duplicates.at[i] % 32) & 1)
            token_mask_set(mask, index->duplicates.at[i + 1]);
}

const uint32_t *mask_of_state(struct machine *machine, const struct token_index *index, int32_t state)
{
    struct masking masking = {.machine = machine, .index = index};
    machine->n_masks++;
    return cached_mask(&masking, state, make_mask);
}

int32_t state_after_token(struct machine *machine, int32_t state, struct str bytes)
{
    int64_t work = 0;
    for (size_t i = 0; i < bytes.length && state != NO_STATE && is_within_limit(machine, work); i++)
        state = machine_step(machine, state, (uint8_t)bytes.data[i], &work);
    return state;
}
