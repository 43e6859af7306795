/* All that can refuse a request for its size is here, so that it happens on the submitting thread and before any byte
 * of the reply. Each choice of a request that passes fits the context and the pool alone, which is what the scheduler
 * relies on. */
#include "engine/submission.h"

#include <gnutls/crypto.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

struct token_list submission_negative_prompt(const struct request *request, int32_t prompt_index)
{
    struct token_list prompt = request->prompts[prompt_index].tokens;
    if (request->params.knobs.cfg_scale <= 1 || request->params.max_tokens == 0)
        return (struct token_list){0};
    if (request->params.negative_prompt.count > 0)
        return request->params.negative_prompt;
    return (struct token_list){prompt.ids + prompt.count - 1, 1};
}

static bool check_context(const char *param, int32_t n_tokens, bool draws, int32_t max_context, struct error *error)
{
    if (n_tokens + draws <= max_context)
        return true;
    error_fill(error, ERROR_CONTEXT_LENGTH, param,
               "This model's maximum context length is %d tokens. However, the %s has %d tokens%s.", max_context, param,
               n_tokens, n_tokens == max_context ? ", which leaves no room for output" : "");
    return false;
}

static int32_t blocks_after(int32_t n_prompt, int32_t n_negative, int32_t n_appended)
{
    return blocks_for(n_prompt + n_appended) + (n_negative > 0 ? blocks_for(n_negative + n_appended) : 0);
}

/* Depends on the pool's size and never on its load, so where a choice ends is as reproducible as the rest. */
static bool fit_prompt(const struct request *request, int32_t index, struct capacity capacity, int32_t *max_new_tokens,
                       struct error *error)
{
    int32_t n_prompt = request->prompts[index].tokens.count;
    int32_t n_negative = submission_negative_prompt(request, index).count;
    bool draws = request->params.max_tokens > 0;
    if (!check_context("prompt", n_prompt, draws, capacity.max_context, error) ||
        !check_context("negative_prompt", n_negative, draws, capacity.max_context, error))
        return false;
    if (n_negative > 0 && capacity.n_states == 1)
        return fail_param(error, "cfg_scale", "guidance needs two recurrent states, and the cache has room for one");
    if (blocks_after(n_prompt, n_negative, 0) > capacity.n_blocks)
        return fail_param(error, "prompt",
                          "the prompt needs room for %d tokens in the KV cache, which holds %d (--kv-cache-tokens)",
                          blocks_after(n_prompt, n_negative, 0) * KV_BLOCK_TOKENS, capacity.n_blocks * KV_BLOCK_TOKENS);

    /* A binary search for the longest output. The last token drawn takes no room in the pool. */
    int32_t fits = draws;
    int32_t most = MIN(request->params.max_tokens, capacity.max_context - MAX(n_prompt, n_negative));
    while (fits < most) {
        int32_t middle = most - (most - fits) / 2;
        if (blocks_after(n_prompt, n_negative, middle - 1) <= capacity.n_blocks)
            fits = middle;
        else
            most = middle - 1;
    }
    *max_new_tokens = fits;
    return true;
}

static void free_stops(void *stops)
{
    stop_set_free(stops);
}

static bool prepare_stops(struct submission *submission, struct arena *arena)
{
    const struct sampling_params *params = &submission->request->params;
    if (params->n_stops == 0)
        return true;
    size_t n_bytes = 0;
    for (int32_t i = 0; i < params->n_stops; i++)
        n_bytes += (params->stops[i].length + 1) * (1 + sizeof(int32_t)); /* the text, and its matcher's table */
    submission->stops = stop_set_create(params->stops, params->n_stops);
    return submission->stops && arena_adopt_counted(arena, submission->stops, free_stops, n_bytes);
}

static bool prepare_expert_sheets(struct submission *submission, int32_t width, struct arena *arena)
{
    const struct request *request = submission->request;
    if (!request->params.reports_experts)
        return true;
    struct expert_sheet *sheets = arena_alloc(arena, (size_t)request->n_prompts, sizeof *sheets);
    for (int32_t i = 0; sheets && i < request->n_prompts; i++)
        sheets[i] = expert_sheet_for(request->prompts[i].tokens.count, request->params.n_unreported_experts, width);
    submission->expert_sheets = sheets;
    return sheets != NULL;
}

static bool digest_salt(struct str salt, struct cache_scope *scope, struct error *error)
{
    uint8_t digest[32] = {0};
    if (salt.length > 0 && gnutls_hash_fast(GNUTLS_DIG_SHA256, salt.data, salt.length, digest) < 0)
        return fail_as(error, ERROR_SYSTEM, "cache_salt could not be hashed");
    memcpy(scope->digest, digest, sizeof scope->digest);
    return true;
}

static bool prepare(struct submission *submission, const struct vocabulary *vocabulary, struct capacity capacity,
                    uint64_t serial, struct error *error)
{
    struct request *request = submission->request;
    const struct sampling_params *params = &request->params;
    struct arena *arena = request_output_arena(request);
    size_t n_prompts = (size_t)request->n_prompts;

    if (!(submission->max_new_tokens = arena_alloc(arena, n_prompts, sizeof *submission->max_new_tokens)))
        return fail_no_memory(error);
    for (int32_t i = 0; i < request->n_prompts; i++)
        if (!fit_prompt(request, i, capacity, &submission->max_new_tokens[i], error))
            return false;

    if (params->prompt_logprobs >= 0 &&
        !(submission->sheets = arena_alloc(arena, n_prompts, sizeof(struct score_sheet))))
        return fail_no_memory(error);
    if (!prepare_stops(submission, arena) || !prepare_expert_sheets(submission, capacity.n_token_experts, arena))
        return fail_no_memory(error);
    return digest_salt(params->cache_salt, &submission->scope, error) &&
           row_rules_init(&submission->rules, params, vocabulary, serial, arena, error);
}

struct submission *submission_create(struct request *request, const struct vocabulary *vocabulary,
                                     struct capacity capacity, uint64_t serial, struct error *error)
{
    struct submission *submission = calloc(1, sizeof *submission);
    if (!submission) {
        fail_no_memory(error);
        return NULL;
    }
    request_retain(request);
    submission->request = request;
    submission->n_choices = request->n_prompts * request->params.n;
    submission->group = (struct job_group){.priority = request->params.priority, .n_unmade = submission->n_choices};
    if (prepare(submission, vocabulary, capacity, serial, error))
        return submission;
    submission_free(submission);
    return NULL;
}

bool submission_reserve(const struct submission *submission, int64_t n_choice_bytes, struct error *error)
{
    struct request *request = submission->request;
    if (!request->charge.budget)
        return true;
    int64_t n_bytes = MIN(submission->n_choices, request->charge.budget->max_live_choices) * n_choice_bytes;
    for (int32_t i = 0; submission->sheets && i < request->n_prompts; i++)
        n_bytes += score_sheet_bytes(request->prompts[i].tokens.count, &request->params);
    for (int32_t i = 0; submission->expert_sheets && i < request->n_prompts; i++)
        n_bytes += expert_sheet_bytes(&submission->expert_sheets[i]);
    size_t n_experts = submission->expert_sheets ? (size_t)submission->expert_sheets->width : 0;
    request->n_report_bytes = log_extension_bytes((size_t)request->params.n_likely_kept * sizeof(int32_t)) +
                              log_extension_bytes(n_experts * sizeof(uint16_t));
    return request_reserve(request, submission->max_new_tokens, n_bytes, error);
}

/* The byte that comes first is in no UTF-8, so no salt gives the same digest. */
static bool narrow_scope(struct cache_scope *scope, const uint8_t adapter[LEASE_DIGEST_BYTES], struct error *error)
{
    uint8_t both[1 + sizeof scope->digest + LEASE_DIGEST_BYTES] = {0xff};
    memcpy(mempcpy(both + 1, scope->digest, sizeof scope->digest), adapter, LEASE_DIGEST_BYTES);
    return digest_salt((struct str){(const char *)both, sizeof both}, scope, error);
}

void submission_poll_adapter(struct submission *submission)
{
    const struct lease_result *result = adapter_lease_poll(submission->lease);
    if (!result)
        return;
    struct error error = result->error;
    if (error.kind != ERROR_NONE || !narrow_scope(&submission->scope, result->digest, &error)) {
        request_fail(submission->request, &error);
        return;
    }
    submission->group.adapter = result->weights;
    submission->group.awaits_adapter = false;
}

void submission_take_fingerprint(struct submission *submission, const char fingerprint[FINGERPRINT_SIZE])
{
    if (submission->has_fingerprint)
        return;
    submission->has_fingerprint = true;
    memcpy(submission->fingerprint, fingerprint, FINGERPRINT_SIZE);
    if (submission->group.adapter) { /* not yet, if it is aborted while it waits for one */
        uint64_t seed = XXH3_64bits(fingerprint, strlen(fingerprint));
        uint64_t hash = XXH3_64bits_withSeed(adapter_lease_poll(submission->lease)->digest, LEASE_DIGEST_BYTES, seed);
        snprintf(submission->fingerprint, FINGERPRINT_SIZE, "fp_%016" PRIx64, hash);
    }
    if (!submission->has_output)
        memcpy(submission->request->fingerprint, submission->fingerprint, FINGERPRINT_SIZE);
}

void submission_publish_prompt(struct submission *submission, int32_t prompt_index)
{
    struct prompt *prompt = &submission->request->prompts[prompt_index];
    if (prompt->is_computed)
        return;
    prompt->is_computed = submission->has_output = true;
    if (submission->sheets) {
        prompt->scores = submission->sheets[prompt_index].score;
        prompt->named_scores = submission->sheets[prompt_index].named;
    }
    if (submission->expert_sheets)
        prompt->experts = submission->expert_sheets[prompt_index].experts;
}

void submission_change_weights(struct submission *submission)
{
    submission->has_fingerprint = false;
    for (int32_t i = 0; i < submission->request->n_prompts; i++) {
        bool stays = submission->request->prompts[i].is_computed;
        struct score_sheet *scores = submission->sheets ? &submission->sheets[i] : NULL;
        struct expert_sheet *experts = submission->expert_sheets ? &submission->expert_sheets[i] : NULL;
        if (scores && !(scores->is_stale = stays))
            scores->n_scored = scores->first;
        if (experts && !(experts->is_stale = stays))
            experts->n_noted = experts->first;
    }
}

void submission_free(struct submission *submission)
{
    adapter_lease_close(submission->lease);
    request_release(submission->request);
    free(submission);
}
