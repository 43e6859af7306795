/* Turns the operator's limits, with 0 for "choose for me", into ones that fit the model and the device. */
#pragma once

#include "engine/draft/drafter.h"
#include "engine/schedule/scheduler.h"
#include "engine/setup.h"
#include "model/config.h"

bool sizing_choose_step(const struct engine_limits *asked, const struct model_config *config,
                        const struct backend *backend, struct step_limits *step, struct error *error);

/* Call these once all weights are loaded, since the pools take from what they leave. */

/* Sets the draft's `step`, `pools` and `window`. */
bool sizing_choose_draft(const struct engine_setup *setup, const struct step_limits *target,
                         struct drafter_setup *draft, int64_t *n_cache_bytes, struct error *error);
/* The target's, once any draft's have been reserved. */
bool sizing_choose_pools(const struct engine_limits *asked, struct backend *backend, const struct step_limits *step,
                         int64_t n_draft_bytes, struct scheduler_limits *scheduler, struct error *error);
