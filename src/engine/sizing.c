#include "engine/sizing.h"

#include "base/log.h"

/* A CPU is at its arithmetic limit from a few dozen rows on, so larger steps would only lengthen the gap between
 * tokens and take memory. A GPU needs far more to be busy. */
struct device_defaults {
    int32_t max_num_seqs, max_num_batched_tokens;
    int32_t scoring_logits; /* rows beyond one for each sequence */
    int32_t n_free_tokens;
};
static const struct device_defaults cpu_defaults = {
    .max_num_seqs = 64,
    .max_num_batched_tokens = 512,
    .scoring_logits = 64,
    .n_free_tokens = 8,
};
static const struct device_defaults gpu_defaults = {
    .max_num_seqs = 256,
    .max_num_batched_tokens = 4096,
    .scoring_logits = 256,
    .n_free_tokens = 64,
};

static int32_t or_default(int32_t asked, int32_t fallback)
{
    return asked > 0 ? asked : fallback;
}

bool sizing_choose(const struct engine_limits *asked, const struct model_config *config, struct backend *backend,
                   struct scheduler_limits *scheduler, struct step_limits *step, struct error *error)
{
    const struct device_defaults *defaults = backend->is_gpu ? &gpu_defaults : &cpu_defaults;
    int32_t longest = MIN(config->max_context, or_default(backend->max_context, INT32_MAX));
    if (asked->max_model_len > longest)
        return fail_as(
            error, ERROR_INVALID, "--max-model-len %d is more than this model's %s of %d tokens", asked->max_model_len,
            longest < config->max_context ? "sliding window, which the device cannot pass," : "context", longest);
    if (!asked->max_model_len && longest < config->usual_context)
        log_info("the context is limited to the model's sliding window: %d tokens, not %d", longest,
                 config->usual_context);
    int32_t max_seqs = or_default(asked->max_num_seqs, defaults->max_num_seqs);
    int32_t max_tokens = or_default(asked->max_num_batched_tokens, MAX(defaults->max_num_batched_tokens, max_seqs));
    *step = (struct step_limits){
        .max_tokens = max_tokens,
        .max_spans = MIN(MAX(max_seqs, JOB_MAX_TRACKS), max_tokens),
        .max_logits = MIN(max_seqs + defaults->scoring_logits, max_tokens),
        .max_top = MIN(asked->max_logprobs, config->spec.n_vocab),
        .max_context = or_default(asked->max_model_len, MIN(config->usual_context, longest)),
    };

    int64_t n_blocks = blocks_for(asked->kv_cache_tokens);
    if (n_blocks == 0) {
        /* Slots are numbered in 32 bits, and a full batch of full contexts is all that could be held at once. */
        int64_t useful = (int64_t)MAX(max_seqs, defaults->max_num_seqs) * blocks_for(step->max_context);
        struct cache_room room = backend->ops->cache_room(backend, step);
        int64_t block_bytes = MAX(room.block_bytes + room.window_block_bytes, 1);
        n_blocks =
            MAX(room.wise_bytes / block_bytes, MIN(blocks_for(step->max_context), room.most_bytes / block_bytes));
        n_blocks = MIN(n_blocks, MIN(useful, INT32_MAX / KV_BLOCK_TOKENS));
        if (n_blocks < 1)
            return fail_as(error, ERROR_SYSTEM, "%s has too little memory: the weights leave none for the KV cache",
                           backend->description);
    }
    if (n_blocks < blocks_for(step->max_context))
        log_warning("the KV cache holds %d tokens, less than one full context of %d; longer prompts will be refused",
                    (int32_t)n_blocks * KV_BLOCK_TOKENS, step->max_context);
    *scheduler = (struct scheduler_limits){
        .max_tracks = max_seqs,
        .max_tokens = max_tokens,
        .max_logits = step->max_logits,
        .n_free_tokens = asked->speculates ? defaults->n_free_tokens : 0,
        .n_blocks = (int32_t)n_blocks,
        .caches_prefixes = asked->caches_prefixes,
    };
    return true;
}
