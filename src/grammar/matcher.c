/* Matchers, and the masks of their states. */
#include "grammar/compiler.h"

#include <stdlib.h>

enum { MAX_TOKEN_WORK = 1 << 23 };

struct grammar_matcher {
    struct grammar *grammar;
    int32_t state;
    size_t root; /* its place in the compiler's list */
};

/* The work of making one mask. What is cached counts as if it were done again, so that the limit falls on the same
 * texts whatever the cache holds. */
struct masking {
    struct machine *machine;
    const struct token_index *index;
    uint64_t serial;
    int64_t work;
};

/* Makes room first. What the matchers themselves need is not held against the limit. */
static struct machine *use_machine(const struct grammar *grammar, struct error *error)
{
    struct grammar_compiler *compiler = grammar->compiler;
    struct machine *machine = &compiler->machine;
    if (machine->effort.n_bytes > compiler->n_kept_bytes + compiler->max_machine_bytes) {
        machine_collect(machine, compiler->roots, compiler->n_roots);
        compiler->n_kept_bytes = machine->effort.n_bytes;
    }
    machine->max_bytes = compiler->n_kept_bytes + 2 * compiler->max_machine_bytes;
    machine_begin(machine, &grammar->set, error);
    return machine;
}

struct grammar_matcher *grammar_matcher_create(struct grammar *grammar, struct error *error)
{
    struct grammar_compiler *compiler = grammar->compiler;
    int32_t state = machine_start(use_machine(grammar, error), grammar->set.root, grammar->serial);
    if (state == NO_STATE)
        return NULL;
    int32_t **roots = realloc(compiler->roots, (compiler->n_roots + 1) * sizeof *roots);
    compiler->roots = roots ? roots : compiler->roots;
    struct grammar_matcher *matcher = roots ? malloc(sizeof *matcher) : NULL;
    if (!matcher) {
        fail_no_memory(error);
        return NULL;
    }
    *matcher = (struct grammar_matcher){grammar, state, compiler->n_roots++};
    roots[matcher->root] = &matcher->state;
    return matcher;
}

void grammar_matcher_free(struct grammar_matcher *matcher)
{
    if (!matcher)
        return;
    struct grammar_compiler *compiler = matcher->grammar->compiler;
    int32_t *last = compiler->roots[matcher->root] = compiler->roots[--compiler->n_roots];
    ((struct grammar_matcher *)((char *)last - offsetof(struct grammar_matcher, state)))->root = matcher->root;
    free(matcher);
}

bool grammar_matcher_copy(struct grammar_matcher *to, const struct grammar_matcher *from, struct error *error)
{
    if (to->grammar != from->grammar)
        return fail_as(error, ERROR_SYSTEM, "the matchers belong to different grammars");
    to->state = from->state;
    return true;
}

enum grammar_progress grammar_matcher_progress(const struct grammar_matcher *matcher)
{
    struct stacks stacks = machine_stacks(&matcher->grammar->compiler->machine, matcher->state);
    if (stacks.at[0].head.rule != RULE_END)
        return GRAMMAR_INCOMPLETE;
    return stacks.count == 1 ? GRAMMAR_FINISHED : GRAMMAR_COMPLETE;
}

static bool is_within_limit(struct machine *machine, int64_t work)
{
    if (work > MAX_TOKEN_WORK)
        effort_fail(&machine->effort, "the constraint has too many ways to go on from this text");
    return !machine->effort.failed;
}

bool grammar_matcher_accept(struct grammar_matcher *matcher, int32_t token, struct error *error)
{
    struct machine *machine = use_machine(matcher->grammar, error);
    struct str bytes = tokenizer_bytes(matcher->grammar->compiler->tokenizer, token);
    int32_t state = matcher->state;
    int64_t work = 0;
    for (size_t i = 0; i < bytes.length && state != NO_STATE && is_within_limit(machine, work); i++)
        state = machine_step(machine, state, (uint8_t)bytes.data[i], &work);
    if (state == NO_STATE)
        effort_fail(&machine->effort, "the constraint does not allow token %d", token);
    if (!machine->effort.failed)
        matcher->state = state;
    return !machine->effort.failed;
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
        if (next == NO_STATE && masking->machine->effort.failed)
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
    uint32_t *mask = effort_alloc(&machine->effort, (size_t)masking->index->n_words, sizeof *mask);
    if (mask)
        make(masking, state, mask);
    if (machine->effort.failed)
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
    return cached_mask(masking, machine_detach(masking->machine, head, masking->serial), make_plain_mask);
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
    for (int32_t i = 0; i < index->twins.count; i += 2)
        if (mask[index->twins.at[i] / 32] >> (index->twins.at[i] % 32) & 1)
            token_mask_set(mask, index->twins.at[i + 1]);
}

bool grammar_matcher_mask(struct grammar_matcher *matcher, uint32_t *mask, struct error *error)
{
    const struct grammar *grammar = matcher->grammar;
    struct masking masking = {use_machine(grammar, error), &grammar->compiler->index, grammar->serial, 0};
    const uint32_t *cached = cached_mask(&masking, matcher->state, make_mask);
    if (cached)
        memcpy(mask, cached, (size_t)masking.index->n_words * sizeof *mask);
    return cached != NULL;
}
