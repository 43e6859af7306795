/* Turns the operator's limits, with 0 for "choose for me", into ones that fit the model and the device. */
#pragma once

#include "engine/info.h"
#include "engine/schedule/scheduler.h"
#include "model/config.h"

/* Call it once the weights are loaded, since the KV pool takes from what they leave. */
bool sizing_choose(const struct engine_limits *asked, const struct model_config *config, struct backend *backend,
                   struct scheduler_limits *scheduler, struct step_limits *step, struct error *error);
