#include "sampling/row.h"

static uint32_t *mask_of(struct token_list tokens, const struct vocabulary *vocabulary, struct arena *arena)
{
    uint32_t *mask = arena_alloc(arena, (size_t)mask_words(vocabulary->n_vocab), sizeof *mask);
    for (int32_t i = 0; mask && i < tokens.count; i++)
        if (tokenizer_has(vocabulary->tokenizer, tokens.ids[i]))
            mask_set(mask, tokens.ids[i]);
    return mask;
}

static bool mask_is_empty(const uint32_t *mask, int32_t n_vocab)
{
    for (int32_t i = 0; i < mask_words(n_vocab); i++)
        if (mask[i])
            return false;
    return true;
}

/* `allowed` without the tokens that would end the choice. */
static uint32_t *mask_without_endings(const struct row_rules *rules, struct arena *arena)
{
    const struct vocabulary *vocabulary = rules->vocabulary;
    int32_t n_words = mask_words(vocabulary->n_vocab);
    uint32_t *mask = arena_alloc(arena, (size_t)n_words, sizeof *mask);
    if (!mask)
        return NULL;
    for (int32_t i = 0; i < n_words; i++)
        mask[i] = (rules->allowed ? rules->allowed[i] : UINT32_MAX) & ~(rules->stop_tokens ? rules->stop_tokens[i] : 0);
    for (int32_t token = vocabulary->n_vocab; token < n_words * 32; token++)
        mask_clear(mask, token);
    for (int32_t i = 0; i < vocabulary->end_tokens.count; i++)
        mask_clear(mask, vocabulary->end_tokens.ids[i]);
    return mask;
}

bool row_rules_init(struct row_rules *rules, const struct sampling_params *params, const struct vocabulary *vocabulary,
                    uint64_t serial, struct arena *arena, struct error *error)
{
    *rules = (struct row_rules){
        .params = params,
        .vocabulary = vocabulary,
        .serial = serial,
        .allowed = vocabulary->drawable,
    };
    if (params->stop_tokens.count > 0 && !(rules->stop_tokens = mask_of(params->stop_tokens, vocabulary, arena)))
        return fail_no_memory(error);
    if (params->allowed_tokens.count > 0) {
        if (!(rules->allowed = mask_of(params->allowed_tokens, vocabulary, arena)))
            return fail_no_memory(error);
        if (mask_is_empty(rules->allowed, vocabulary->n_vocab))
            return fail_param(error, "allowed_token_ids",
                              "allowed_token_ids leaves no token to draw: the tokenizer has none of these ids");
    }
    if (params->min_tokens > 0) {
        if (!(rules->allowed_early = mask_without_endings(rules, arena)))
            return fail_no_memory(error);
        if (mask_is_empty(rules->allowed_early, vocabulary->n_vocab))
            return fail_param(error, "min_tokens",
                              "min_tokens leaves no token to draw: every allowed token would end the choice");
    }
    return true;
}

bool row_state_init(struct row_state *state, const struct row_rules *rules, int32_t choice, struct token_list prompt,
                    int32_t max_new_tokens)
{
    *state = (struct row_state){.rules = rules, .choice = (uint32_t)choice};
    return history_init(&state->history, rules->params, prompt, max_new_tokens);
}

void row_state_destroy(struct row_state *state)
{
    history_destroy(&state->history);
}

void row_state_fill(const struct row_state *state, struct sample_row *row)
{
    const struct row_rules *rules = state->rules;
    const struct sampling_params *params = rules->params;
    row->n_top = params->logprobs;
    row->processed = params->processed_logprobs;
    row->knobs = params->knobs;
    row->seed = (uint64_t)params->seed;
    row->choice = state->choice;
    row->position = state->position;
    row->edits = state->history.edits;
    row->n_edits = state->history.n_edits;
    row->dense_bias = params->dense_bias;
    row->dense_bias_id = rules->serial;
    row->mask = state->position < (uint32_t)params->min_tokens ? rules->allowed_early : rules->allowed;
}

void row_state_advance(struct row_state *state, int32_t token)
{
    history_record(&state->history, token);
    state->position++;
}
