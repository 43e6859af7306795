/* Keeps what one choice's next draw depends on, and hands it to the sampler as a row. The rules are the request's
 * and never change; the history, the plug-ins' states, the matcher and the mask are the choice's own.
 *
 *     init -> [make_mask] -> fill -> (the sampler draws) -> advance -> [make_mask] -> fill -> ...
 *
 * Only a grammar needs make_mask, the one call that may be slow, and the only one after init that can fail. A row is
 * a function of the request, the
 * choice's number and its tokens so far, and of nothing about the batch. That is why a supposed state, for a guessed
 * token, gives the very row that drawing the token would.
 *
 * Most choices point at one of the rules' shared masks. Only a grammar or a bad phrase needs a mask for each step:
 * the grammar's tokens that are allowed and do not end the choice, plus the endings if the text is complete, less
 * the last token of any bad phrase whose other tokens have just been written. A spent budget for reasoning
 * leaves one token, whatever else the request forbids. */
#include "sampling/row.h"

#include <stdlib.h>

#include "grammar/grammar.h"

static int32_t n_output_tokens(const struct row_state *state)
{
    return state->sequence.count - state->n_prompt_tokens;
}

static bool is_early(const struct row_state *state)
{
    return n_output_tokens(state) < state->rules->params->min_tokens;
}

static const uint32_t *shared_mask(const struct row_state *state)
{
    return is_early(state) ? state->rules->continuing : state->rules->allowed;
}

static int32_t forced_token(const struct row_state *state)
{
    return thinking_forced_token(&state->thinking, state->rules->params->thinking_budget);
}

static const uint32_t *current_mask(const struct row_state *state)
{
    return state->matcher || state->rules->has_bad_phrases || forced_token(state) >= 0 ? state->mask
                                                                                       : shared_mask(state);
}

static void allow_only(struct row_state *state, int32_t token)
{
    memset(state->mask, 0, (size_t)mask_words(state->rules->vocabulary->n_vocab) * sizeof *state->mask);
    mask_set(state->mask, token);
}

static void allow_endings(struct row_state *state, struct token_list endings)
{
    for (int32_t i = 0; i < endings.count; i++)
        if (!state->rules->allowed || mask_has(state->rules->allowed, endings.ids[i]))
            mask_set(state->mask, endings.ids[i]);
}

/* Of the grammar's mask. An end token is legal only where it would end the choice, and the text is complete. */
static void mask_endings(struct row_state *state)
{
    const struct row_rules *rules = state->rules;
    for (int32_t i = 0, n_words = mask_words(rules->vocabulary->n_vocab); i < n_words; i++)
        state->mask[i] &= rules->continuing[i];
    if (grammar_matcher_progress(state->matcher) == GRAMMAR_COMPLETE && !is_early(state)) {
        allow_endings(state, rules->params->stop_tokens);
        if (!rules->params->ignore_eos)
            allow_endings(state, rules->vocabulary->end_tokens);
    }
}

static void mask_bad_phrases(struct row_state *state)
{
    const struct sampling_params *params = state->rules->params;
    const int32_t *end = state->sequence.ids + state->sequence.count;
    for (const struct token_list *word = params->bad_words; word < params->bad_words + params->n_bad_words; word++) {
        int32_t n_before = word->count - 1;
        if (n_before <= n_output_tokens(state) &&
            memcmp(end - n_before, word->ids, (size_t)n_before * sizeof *end) == 0)
            mask_clear(state->mask, word->ids[n_before]);
    }
}

/* A grammar's mask is left for row_state_make_mask. */
static void renew_mask(struct row_state *state)
{
    state->lacks_mask = state->matcher != NULL;
    if (state->matcher)
        return;
    if (forced_token(state) >= 0) {
        allow_only(state, forced_token(state));
    } else if (state->rules->has_bad_phrases) {
        mask_copy(state->mask, shared_mask(state), state->rules->vocabulary->n_vocab);
        mask_bad_phrases(state);
    }
}

bool row_state_make_mask(struct row_state *state, struct error *error)
{
    if (!state->lacks_mask)
        return true;
    state->lacks_mask = false;
    int32_t last = state->sequence.ids[state->sequence.count - 1];
    if (n_output_tokens(state) > 0 && !grammar_matcher_accept(state->matcher, last, error))
        return false;
    if (row_state_is_finished(state))
        return true;
    if (!grammar_matcher_mask(state->matcher, state->mask, error))
        return false;
    /* Within a character, the grammar wants the rest of it first. */
    if (forced_token(state) >= 0 && mask_has(state->mask, forced_token(state))) {
        allow_only(state, forced_token(state));
        return true;
    }
    mask_endings(state);
    if (state->rules->has_bad_phrases)
        mask_bad_phrases(state);
    return true;
}

/* Whatever of the matcher and the mask the rules call for and the state lacks. */
static bool allocate_masking(struct row_state *state, struct error *error)
{
    const struct row_rules *rules = state->rules;
    struct grammar *grammar = rules->params->grammar;
    if (row_rules_need_own_mask(rules) && !state->mask &&
        !(state->mask = calloc((size_t)mask_words(rules->vocabulary->n_vocab), sizeof *state->mask)))
        return fail_no_memory(error);
    return !grammar || state->matcher || (state->matcher = grammar_matcher_create(grammar, error));
}

bool row_state_init(struct row_state *state, const struct row_rules *rules, int64_t seed, int32_t choice,
                    struct token_list prompt, int32_t max_new_tokens, struct error *error)
{
    const struct sampling_params *params = rules->params;
    *state = (struct row_state){
        .rules = rules,
        .seed = (uint64_t)seed,
        .choice = (uint32_t)choice,
        .n_prompt_tokens = prompt.count,
        .sequence = prompt,
        .thinking.place = params->thinking_budget ? params->thinking_budget->first : PLACE_PAST,
    };
    if (!history_prepare(&state->history, params, prompt, max_new_tokens))
        return fail_no_memory(error);
    if (!allocate_masking(state, error))
        return false;
    renew_mask(state);
    return processor_chain_init(&state->processors, params, rules->vocabulary, seed, choice, prompt.count, error);
}

void row_state_destroy(struct row_state *state)
{
    processor_chain_destroy(&state->processors);
    grammar_matcher_free(state->matcher);
    free(state->mask);
    history_destroy(&state->history);
}

static bool run_processors(void *context, float *logits)
{
    struct row_state *state = context;
    state->was_processed = true;
    return processor_chain_process(&state->processors, state->sequence, logits, state->rules->vocabulary->n_vocab);
}

void row_state_fill(struct row_state *state, struct sample_row *row)
{
    const struct sampling_params *params = state->rules->params;
    row->n_top = params->logprobs;
    row->processed = params->processed_logprobs;
    row->knobs = params->knobs;
    row->seed = state->seed;
    row->choice = state->choice;
    row->position = (uint32_t)n_output_tokens(state);
    row->edits = state->history.edits;
    row->n_edits = state->history.n_edits;
    row->dense_bias = params->dense_bias;
    row->dense_bias_id = state->rules->serial;
    row->mask = current_mask(state);
    row->hook = state->processors.count > 0 ? run_processors : NULL;
    row->hook_context = state;
    state->was_processed = false;
}

void row_state_advance(struct row_state *state, bool is_ending)
{
    int32_t token = state->sequence.ids[state->sequence.count++];
    history_record(&state->history, token);
    processor_chain_update(&state->processors, token);
    const struct thinking_budget *budget = state->rules->params->thinking_budget;
    if (budget)
        thinking_advance(&state->thinking, budget, state->rules->vocabulary->tokenizer, token);
    if (!is_ending)
        renew_mask(state);
}

static bool copy_state(struct row_state *copy, const struct row_state *state, struct error *error)
{
    copy->rules = state->rules;
    copy->seed = state->seed;
    copy->choice = state->choice;
    copy->n_prompt_tokens = state->n_prompt_tokens;
    copy->sequence = state->sequence;
    copy->thinking = state->thinking;
    return history_copy(&copy->history, &state->history) && allocate_masking(copy, error) &&
           (!state->matcher || grammar_matcher_copy(copy->matcher, state->matcher, error));
}

static bool allows(const uint32_t *mask_or_null, int32_t token)
{
    return !mask_or_null || mask_has(mask_or_null, token);
}

bool row_state_suppose(struct row_state *next, const struct row_state *state)
{
    int32_t token = state->sequence.ids[state->sequence.count];
    if (!allows(current_mask(state), token) || (state->matcher && !allows(state->rules->continuing, token)))
        return false;
    struct error unused; /* if the token is really drawn, the same failure is reported then */
    if (!copy_state(next, state, &unused))
        return false;
    row_state_advance(next, false);
    return row_state_make_mask(next, &unused) && !row_state_is_finished(next);
}

bool row_state_matches_stops(const struct row_state *state)
{
    return !is_early(state) && (!state->matcher || (state->rules->params->has_free_text &&
                                                    grammar_matcher_progress(state->matcher) == GRAMMAR_COMPLETE));
}

bool row_state_is_finished(const struct row_state *state)
{
    return state->matcher && grammar_matcher_progress(state->matcher) == GRAMMAR_FINISHED;
}
