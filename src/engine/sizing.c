#include "engine/sizing.h"

#include "base/log.h"
#include "engine/pools.h"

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
    .n_free_tokens = MAX_FREE_TOKENS,
};

enum {
    DRAFT_TOKENS_PER_FREE_TOKEN = 16, /* in a step of the draft: so catching up makes no long gap in a stream */
    /* Its cache gets one part in so many of the memory for caches, or of the second if one context needs that. */
    DRAFT_WISE_PARTS = 8,
    DRAFT_MOST_PARTS = 4,
};

static int32_t or_default(int32_t asked, int32_t fallback)
{
    return asked > 0 ? asked : fallback;
}

static double mebibytes(int64_t count, int64_t n_bytes_each)
{
    return (double)(count * n_bytes_each) / (1 << 20);
}

static void describe_pools(struct pools pools, struct cache_room room, int32_t max_context, bool caches_prefixes)
{
    if (pools.n_blocks < blocks_for(max_context))
        log_warning("the KV cache holds %d tokens, less than one full context of %d; longer prompts will be refused",
                    pools.n_blocks * KV_BLOCK_TOKENS, max_context);
    if (pools.n_window_blocks > 0)
        log_info("layers with a window of %d tokens have a KV cache of %d, in %.1f MiB", room.window,
                 pools.n_window_blocks * KV_BLOCK_TOKENS, mebibytes(pools.n_window_blocks, room.window_block_bytes));
    if (pools.n_states == 0)
        return;
    log_info("recurrent layers have %d slots for states and snapshots, in %.1f MiB", pools.n_states,
             mebibytes(pools.n_states, room.state_bytes));
    if (caches_prefixes && pools.n_states < LEAST_STATES_FOR_SNAPSHOTS)
        log_warning("no prefix is cached, since that takes at least %d slots", LEAST_STATES_FOR_SNAPSHOTS);
}

static const struct device_defaults *defaults_for(const struct backend *backend)
{
    return backend->is_gpu ? &gpu_defaults : &cpu_defaults;
}

static int32_t count_seqs(const struct engine_limits *asked, const struct backend *backend)
{
    return or_default(asked->max_num_seqs, defaults_for(backend)->max_num_seqs);
}

bool sizing_choose_step(const struct engine_limits *asked, const struct model_config *config,
                        const struct backend *backend, struct step_limits *step, struct error *error)
{
    const struct device_defaults *defaults = defaults_for(backend);
    if (asked->max_model_len > config->max_context)
        return fail_as(error, ERROR_INVALID, "--max-model-len %d is more than this model's context of %d tokens",
                       asked->max_model_len, config->max_context);
    int32_t max_seqs = count_seqs(asked, backend);
    int32_t max_tokens = or_default(asked->max_num_batched_tokens, MAX(defaults->max_num_batched_tokens, max_seqs));
    *step = (struct step_limits){
        .max_tokens = max_tokens,
        .max_spans = MIN(MAX(max_seqs, JOB_MAX_TRACKS), max_tokens),
        .max_logits = MIN(max_seqs + defaults->scoring_logits, max_tokens),
        .max_top = MIN(asked->max_logprobs, config->spec.n_vocab),
        .max_context = or_default(asked->max_model_len, MIN(config->usual_context, config->max_context)),
    };
    return true;
}

static struct cache_room find_room(const struct engine_limits *asked, struct backend *backend,
                                   const struct step_limits *step)
{
    struct cache_room room = backend->ops->cache_room(backend, step);
    if (asked->max_cache_mib > 0)
        room.wise_bytes = room.most_bytes = (int64_t)asked->max_cache_mib << 20;
    return room;
}

static bool fail_for_room(const struct engine_limits *asked, const struct backend *backend, struct error *error)
{
    if (asked->max_cache_mib > 0)
        return fail_within(error, "--max-cache-memory is too small");
    return fail_within(error, "%s has too little memory: the weights leave none for the KV cache",
                       backend->description);
}

/* The draft runs only while a step has rows to spare, so it needs room for that few sequences. */
bool sizing_choose_draft(const struct engine_setup *setup, const struct step_limits *target,
                         struct drafter_setup *draft, int64_t *n_cache_bytes, struct error *error)
{
    const struct engine_limits *asked = &setup->limits;
    struct backend *backend = setup->draft.backend;
    int32_t n_free_tokens = defaults_for(backend)->n_free_tokens;
    int32_t n_seats = MIN(n_free_tokens, target->max_spans);
    draft->step = (struct step_limits){
        .max_tokens = MIN(DRAFT_TOKENS_PER_FREE_TOKEN * n_free_tokens, target->max_tokens),
        .max_spans = n_seats,
        .max_logits = n_seats,
        .max_context = MIN(target->max_context, setup->draft.config->max_context),
    };
    struct cache_room room = find_room(asked, backend, &draft->step);
    /* A GPU's share of memory is for both models, and only the target's back end has seen both load. */
    int64_t n_shared = MIN(find_room(asked, setup->backend, target).most_bytes, room.most_bytes);
    room.wise_bytes = MIN(room.wise_bytes, n_shared) / DRAFT_WISE_PARTS;
    room.most_bytes = n_shared / DRAFT_MOST_PARTS;
    struct pool_needs needs = {
        .n_seats = n_seats,
        .max_tokens = draft->step.max_tokens,
        .max_context = draft->step.max_context,
        .n_blocks = MIN(blocks_for(asked->kv_cache_tokens), n_seats * blocks_for(draft->step.max_context)),
    };
    struct pools *pools = &draft->pools;
    if (!pools_choose(room, needs, pools, error))
        return fail_for_room(asked, backend, error);
    draft->window = room.window;
    *n_cache_bytes = pools->n_blocks * room.block_bytes + pools->n_window_blocks * room.window_block_bytes +
                     pools->n_states * room.state_bytes;
    return true;
}

bool sizing_choose_pools(const struct engine_limits *asked, struct backend *backend, const struct step_limits *step,
                         int64_t n_draft_bytes, struct scheduler_limits *scheduler, struct error *error)
{
    const struct device_defaults *defaults = defaults_for(backend);
    int32_t max_seqs = count_seqs(asked, backend);
    struct cache_room room = find_room(asked, backend, step);
    /* A GPU has counted them already. A CPU's pools take no memory until they fill. */
    if (asked->max_cache_mib > 0 || !backend->is_gpu) {
        room.wise_bytes -= n_draft_bytes;
        room.most_bytes -= n_draft_bytes;
    }
    struct pool_needs needs = {
        .n_seats = MAX(max_seqs, defaults->max_num_seqs), /* a small batch still has a use for cached prefixes */
        .max_tokens = step->max_tokens,
        .max_context = step->max_context,
        .n_blocks = blocks_for(asked->kv_cache_tokens),
    };
    struct pools pools;
    if (!pools_choose(room, needs, &pools, error))
        return fail_for_room(asked, backend, error);
    describe_pools(pools, room, step->max_context, asked->caches_prefixes);
    *scheduler = (struct scheduler_limits){
        .max_tracks = max_seqs,
        .max_tokens = step->max_tokens,
        .max_logits = step->max_logits,
        .n_free_tokens = asked->speculates ? defaults->n_free_tokens : 0,
        .pools = pools,
        .window = room.window,
        .caches_prefixes = asked->caches_prefixes,
    };
    return true;
}
