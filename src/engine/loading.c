/* The order is the target's weights, the draft's, the draft's cache, and last the target's, which takes the rest. */
#include "engine/loading.h"

#include "base/clock.h"
#include "base/log.h"
#include "engine/sizing.h"

static bool reserve(struct backend *backend, const struct model *model, const struct step_limits *step,
                    struct pools pools, struct error *error)
{
    return backend->ops->reserve(backend, step, pools, error) &&
           (!backend->ops->warm_up || backend->ops->warm_up(backend, model_program(model), error));
}

static bool load_draft(const struct engine_setup *setup, const struct step_limits *target, struct draft_model *draft,
                       struct drafter_setup *drafter, int64_t *n_cache_bytes, struct error *error)
{
    const struct draft_setup *asked = &setup->draft;
    if (!(draft->model = model_load(asked->folder, asked->config, asked->backend, error)))
        return false;
    *drafter = (struct drafter_setup){
        .backend = asked->backend,
        .program = model_program(draft->model),
        .most_guesses = MIN(asked->most_guesses, MAX_DRAFT_TOKENS),
        .is_adaptive = asked->is_adaptive,
        .clock = clock_seconds,
    };
    if (!sizing_choose_draft(setup, target, drafter, n_cache_bytes, error) ||
        !reserve(asked->backend, draft->model, &drafter->step, drafter->pools, error))
        return false;
    log_info("the draft model guesses up to %d tokens ahead, %s; its cache holds %d tokens, in %.1f MiB",
             drafter->most_guesses, asked->is_adaptive ? "while that pays" : "whatever that costs",
             drafter->pools.n_blocks * KV_BLOCK_TOKENS, (double)*n_cache_bytes / (1 << 20));
    return true;
}

bool load_models(const struct engine_setup *setup, struct weights *weights, struct draft_model *draft,
                 struct batch *batch, struct step_limits *step, struct error *error)
{
    struct backend *backend = setup->backend;
    *weights = (struct weights){.backend = backend, .first_config = setup->config};
    if (!sizing_choose_step(&setup->limits, setup->config, backend, step, error) ||
        !(weights->model = model_load(setup->folder, setup->config, backend, error)))
        return false;
    struct drafter_setup drafter = {0};
    int64_t n_draft_bytes = 0;
    if (setup->draft.backend && !load_draft(setup, step, draft, &drafter, &n_draft_bytes, error))
        return fail_within(error, "the draft model");

    struct scheduler_limits limits;
    if (!sizing_choose_pools(&setup->limits, backend, step, n_draft_bytes, &limits, error) ||
        !reserve(backend, weights->model, step, limits.pools, error))
        return false;
    limits.max_adapters = setup->adapter_limits.max_in_step;
    if (!batch_init(batch, &limits, step) || (draft->model && !drafter_init(&draft->drafter, &drafter, &limits)))
        return fail_no_memory(error);
    batch->drafter = draft->model ? &draft->drafter : NULL;
    batch->scheduler.pace.cost_per_position = pace_cost_per_position(&setup->config->built.program);
    return true;
}

void draft_model_free(struct draft_model *draft)
{
    drafter_destroy(&draft->drafter);
    model_free(draft->model);
}
