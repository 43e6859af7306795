/* A mask is a walk of the vocabulary's trie with the machine in step: a byte that the state refuses skips its whole
 * subtree. Outside strings that prunes almost everything. Inside a JSON string nearly every token is legal, and the
 * state differs with each depth of nesting, so the plain tokens, which cannot leave the string, are done apart:
 *
 *     mask = plain tokens for each head in a string    a row of `by_length`, or a walk from that head alone
 *          | plain tokens for the other heads          a walk
 *          | tokens with a quote or a backslash        a walk of a small trie, from the whole state
 *
 * Masks are cached in the notes of their states. */
#include "grammar/match/mask.h"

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

/* Adds the tokens of a trie that a state can take. */
static void walk(struct masking *masking, const struct trie *trie, int32_t state, uint32_t *mask)
{
    int32_t path[MAX_TOKEN_BYTES + 1];
    int64_t work = masking->work;
    path[0] = state;
    for (int32_t at = 0; at < trie->n_nodes && state != NO_STATE && work <= MAX_TOKEN_WORK;) {
        struct trie_node node = trie->nodes[at];
        int32_t next = machine_step(masking->machine, path[node.depth], node.byte, &work);
        if (next == NO_STATE && masking->machine->budget.failed)
            break;
        if (next != NO_STATE && node.token >= 0)
            token_mask_set(mask, node.token);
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
    walk(masking, &masking->index->plain, state, mask);
}

/* The plain tokens that a head inside a JSON string takes. They cannot leave it, so the answer holds at any depth. */
static const uint32_t *string_mask(struct masking *masking, const struct language *language, struct head head)
{
    const struct token_index *index = masking->index;
    struct limits length = language->length;
    int32_t count = head.place.count, room = length.max - count;
    if (head.phase == 0 && language->is_open[head.place.state] && (head.memory == 0 || length.max == NO_LIMIT))
        return index->by_length + (size_t)MIN(room, index->longest_plain) * (size_t)index->n_words;
    /* Out of reach of both limits, all counts are alike. */
    if (head.memory == 0 && count >= length.min && room > index->longest + language->largest_excess)
        head.place.count = length.min;
    else if (head.memory == 0 && length.min - count > index->longest + language->n_rows)
        head.place.count = 0;
    return cached_mask(masking, machine_detach(masking->machine, head), make_plain_mask);
}

static void make_mask(struct masking *masking, int32_t state, uint32_t *mask)
{
    struct machine *machine = masking->machine;
    const struct token_index *index = masking->index;
    struct stacks stacks = machine_stacks(machine, state);
    for (int32_t i = 0; i < stacks.count && is_within_limit(machine, masking->work); i++) {
        const struct rule *rule = &machine->rules[stacks.at[i].head.rule];
        const uint32_t *inside =
            rule->spelling == SPELT_RAW ? NULL : string_mask(masking, rule->language, stacks.at[i].head);
        for (int32_t word = 0; inside && word < index->n_words; word++)
            mask[word] |= inside[word];
        masking->work += inside ? index->n_words / 16 : 0;
    }
    walk(masking, &index->plain, machine_outside_strings(machine, state), mask);
    walk(masking, &index->quoting, state, mask);
    for (int32_t i = 0; i < index->duplicates.count; i += 2)
        if (mask[index->duplicates.at[i] / 32] >> (index->duplicates.at[i] % 32) & 1)
            token_mask_set(mask, index->duplicates.at[i + 1]);
}

const uint32_t *mask_of_state(struct machine *machine, const struct token_index *index, int32_t state)
{
    struct masking masking = {.machine = machine, .index = index};
    return cached_mask(&masking, state, make_mask);
}

int32_t state_after_token(struct machine *machine, int32_t state, struct str bytes)
{
    int64_t work = 0;
    for (size_t i = 0; i < bytes.length && state != NO_STATE && is_within_limit(machine, work); i++)
        state = machine_step(machine, state, (uint8_t)bytes.data[i], &work);
    return state;
}
