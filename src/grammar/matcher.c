/* A matcher is only the number of a state in the compiler's one machine, so copying one is free and all requests
 * share what the machine has worked out. When the machine outgrows its limit it is collected, which renumbers
 * states: `compiler->roots` points at every live matcher's number so that it can be updated. The matchers' thread
 * only. */
#include "grammar/compiler.h"

#include <stdlib.h>

#include "grammar/match/mask.h"

struct grammar_matcher {
    struct grammar *grammar;
    int32_t state;
    size_t root; /* its place in the compiler's list */
};

/* Makes room first, which may renumber every matcher's state. What the matchers themselves need is not held against the
 * limit. */
static struct machine *use_machine(const struct grammar *grammar, struct error *error)
{
    struct grammar_compiler *compiler = grammar->compiler;
    struct machine *machine = &compiler->machine;
    if (machine->budget.n_bytes > compiler->n_kept_bytes + compiler->max_machine_bytes) {
        machine_collect(machine, compiler->roots, compiler->n_roots);
        compiler->n_kept_bytes = machine->budget.n_bytes;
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
    *matcher = (struct grammar_matcher){.grammar = grammar, .state = state, .root = compiler->n_roots++};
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

bool grammar_matcher_accept(struct grammar_matcher *matcher, int32_t token, struct error *error)
{
    struct machine *machine = use_machine(matcher->grammar, error);
    struct str bytes = tokenizer_bytes(matcher->grammar->compiler->tokenizer, token);
    int32_t state = state_after_token(machine, matcher->state, bytes);
    if (state == NO_STATE)
        work_fail(&machine->budget, "the constraint does not allow token %d", token);
    if (!machine->budget.failed)
        matcher->state = state;
    return !machine->budget.failed;
}

bool grammar_matcher_mask(struct grammar_matcher *matcher, uint32_t *mask, struct error *error)
{
    const struct grammar *grammar = matcher->grammar;
    const struct token_index *index = &grammar->compiler->index;
    struct machine *machine = use_machine(grammar, error);
    const uint32_t *cached = mask_of_state(machine, index, grammar->serial, matcher->state);
    if (cached)
        memcpy(mask, cached, (size_t)index->n_words * sizeof *mask);
    return cached != NULL;
}
