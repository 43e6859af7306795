/* Brings an engine's models onto their back ends, and gives their caches the memory that is left. */
#pragma once

#include "engine/batch.h"
#include "engine/setup.h"
#include "engine/weights.h"

/* Zeroed if there is none. A reload of the target's weights leaves it as it is. */
struct draft_model {
    struct model *model;
    struct drafter drafter;
};

/* Leaves a batch that is ready for requests, and the limits of its steps. The first three are zeroed, may not move, and
 * must be freed even after a failure. */
bool load_models(const struct engine_setup *setup, struct weights *weights, struct draft_model *draft,
                 struct batch *batch, struct step_limits *step, struct error *error);

void draft_model_free(struct draft_model *draft);
