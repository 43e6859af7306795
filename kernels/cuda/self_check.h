/* The start-up check of the forward pass's kernels. It runs them through the seam, on a scratch back end with one small
 * layer that takes the same kernels as the model, and compares each with double precision on the host. Matmuls are
 * checked at their real sizes while they are planned, and the sampler checks itself. */
#pragma once

#include "kernels/backend.h"

struct self_check_setup {
    struct backend_config config;
    struct step_limits limits;
    int32_t n_kv_blocks;
};

/* How to open and reserve the scratch back end. */
struct self_check_setup self_check_setup_for(const struct backend_config *model);

bool self_check_run(struct backend *scratch, const struct self_check_setup *setup, struct error *error);
