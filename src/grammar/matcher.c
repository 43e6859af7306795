/* A matcher is only the number of a state in its grammar's machine, so copying one is free, and all requests with one
 * grammar share what the machine has worked out. When the machines together outgrow their limit, those that have been
 * idle longest are collected. That renumbers states, so a grammar keeps its matchers in a ring. What the matchers
 * themselves need is not held against the limit. */
#include "grammar/compiler.h"

#include <stdlib.h>

#include "grammar/match/mask.h"

static void count_spare_bytes(struct grammar *grammar)
{
    size_t n_spare = grammar->machine.budget.n_bytes - grammar->n_kept_bytes;
    grammar->compiler->n_spare_bytes += n_spare - atomic_exchange(&grammar->n_spare_bytes, n_spare);
}

/* Under `machine_lock`. The ring is left unlocked while the states are copied: a matcher that is made or copied
 * meanwhile can only get a state that is marked already. */
static bool collect(struct grammar *grammar)
{
    int32_t *states = calloc((size_t)grammar->machine.states.keys.count, sizeof *states);
    if (!states)
        return false;
    struct grammar_matcher *matcher = &grammar->start;
    pthread_mutex_lock(&grammar->matchers_lock);
    do
        states[matcher->state] = true;
    while ((matcher = matcher->next) != &grammar->start);
    pthread_mutex_unlock(&grammar->matchers_lock);

    bool is_collected = machine_collect(&grammar->machine, states);
    if (is_collected) {
        pthread_mutex_lock(&grammar->matchers_lock);
        do
            matcher->state = states[matcher->state];
        while ((matcher = matcher->next) != &grammar->start);
        pthread_mutex_unlock(&grammar->matchers_lock);
        grammar->n_kept_bytes = grammar->machine.budget.n_bytes;
        count_spare_bytes(grammar);
    }
    free(states);
    return is_collected;
}

/* A reference to the grammar with spare bytes that was next used after `*last_use`, which it moves on. Or NULL. */
static struct grammar *take_idlest(struct grammar_compiler *compiler, uint64_t *last_use)
{
    struct grammar *idlest = NULL;
    uint64_t earliest = UINT64_MAX;
    pthread_mutex_lock(&compiler->lock);
    for (struct grammar *grammar = compiler->alive; grammar; grammar = grammar->next_alive) {
        uint64_t use = grammar->last_use;
        if (grammar->n_spare_bytes > 0 && use > *last_use && use < earliest) {
            idlest = grammar;
            earliest = use;
        }
    }
    if (idlest)
        idlest->n_references++;
    pthread_mutex_unlock(&compiler->lock);
    *last_use = earliest;
    return idlest;
}

/* A machine that is in use is passed over, not waited for. */
static void trim(struct grammar_compiler *compiler)
{
    if (compiler->n_spare_bytes <= compiler->max_machine_bytes)
        return;
    uint64_t last_use = 0, now = compiler->n_uses;
    struct grammar *grammar;
    while (compiler->n_spare_bytes > compiler->max_machine_bytes && last_use < now &&
           (grammar = take_idlest(compiler, &last_use))) {
        if (pthread_mutex_trylock(&grammar->machine_lock) == 0) {
            collect(grammar);
            pthread_mutex_unlock(&grammar->machine_lock);
        }
        grammar_release(grammar);
    }
}

static struct machine *lock_machine(struct grammar *grammar, struct error *error)
{
    struct grammar_compiler *compiler = grammar->compiler;
    trim(compiler);
    pthread_mutex_lock(&grammar->machine_lock);
    if (grammar->n_spare_bytes > compiler->max_machine_bytes) /* it may be in use whenever others trim */
        collect(grammar);
    grammar->machine.max_bytes = grammar->n_kept_bytes + 2 * compiler->max_machine_bytes;
    machine_begin(&grammar->machine, &grammar->set, error);
    return &grammar->machine;
}

static void unlock_machine(struct grammar *grammar)
{
    count_spare_bytes(grammar);
    grammar->last_use = ++grammar->compiler->n_uses;
    pthread_mutex_unlock(&grammar->machine_lock);
}

static enum grammar_progress progress_at(const struct machine *machine, int32_t state)
{
    struct stacks stacks = machine_stacks(machine, state);
    if (stacks.at[0].head.rule != RULE_END)
        return GRAMMAR_INCOMPLETE;
    return stacks.count == 1 ? GRAMMAR_FINISHED : GRAMMAR_COMPLETE;
}

static void move_to(struct grammar_matcher *matcher, int32_t state)
{
    matcher->state = state;
    matcher->progress = progress_at(&matcher->grammar->machine, state);
}

bool grammar_prepare_start(struct grammar *grammar, struct error *error)
{
    struct grammar_matcher *start = &grammar->start;
    *start = (struct grammar_matcher){.grammar = grammar, .next = start, .previous = start};
    struct machine *machine = lock_machine(grammar, error);
    int32_t state = machine_start(machine, grammar->set.root);
    if (state != NO_STATE)
        move_to(start, state);
    unlock_machine(grammar);
    return state != NO_STATE;
}

struct grammar_matcher *grammar_matcher_create(struct grammar *grammar, struct error *error)
{
    struct grammar_matcher *matcher = malloc(sizeof *matcher);
    if (!matcher) {
        fail_no_memory(error);
        return NULL;
    }
    pthread_mutex_lock(&grammar->matchers_lock);
    *matcher = grammar->start;
    matcher->previous = &grammar->start;
    matcher->next->previous = matcher;
    grammar->start.next = matcher;
    pthread_mutex_unlock(&grammar->matchers_lock);
    return matcher;
}

void grammar_matcher_free(struct grammar_matcher *matcher)
{
    if (!matcher)
        return;
    pthread_mutex_lock(&matcher->grammar->matchers_lock);
    matcher->previous->next = matcher->next;
    matcher->next->previous = matcher->previous;
    pthread_mutex_unlock(&matcher->grammar->matchers_lock);
    free(matcher);
}

bool grammar_matcher_copy(struct grammar_matcher *to, const struct grammar_matcher *from, struct error *error)
{
    if (to->grammar != from->grammar)
        return fail_as(error, ERROR_SYSTEM, "the matchers belong to different grammars");
    pthread_mutex_lock(&to->grammar->matchers_lock);
    to->state = from->state;
    pthread_mutex_unlock(&to->grammar->matchers_lock);
    to->progress = from->progress;
    return true;
}

enum grammar_progress grammar_matcher_progress(const struct grammar_matcher *matcher)
{
    return matcher->progress;
}

bool grammar_matcher_accept(struct grammar_matcher *matcher, int32_t token, struct error *error)
{
    struct machine *machine = lock_machine(matcher->grammar, error);
    const struct tokenizer *tokenizer = matcher->grammar->compiler->tokenizer;
    int32_t state = tokenizer_is_special(tokenizer, token)
                        ? machine_take_special(machine, matcher->state, token)
                        : state_after_token(machine, matcher->state, tokenizer_bytes(tokenizer, token));
    if (state == NO_STATE)
        work_fail(&machine->budget, "the constraint does not allow token %d", token);
    bool is_accepted = !machine->budget.failed;
    if (is_accepted)
        move_to(matcher, state);
    unlock_machine(matcher->grammar);
    return is_accepted;
}

bool grammar_matcher_mask(struct grammar_matcher *matcher, uint32_t *mask, struct error *error)
{
    const struct token_index *index = &matcher->grammar->compiler->index;
    struct machine *machine = lock_machine(matcher->grammar, error);
    const uint32_t *cached = mask_of_state(machine, index, matcher->state);
    if (cached)
        memcpy(mask, cached, (size_t)index->n_words * sizeof *mask);
    unlock_machine(matcher->grammar);
    return cached != NULL;
}
