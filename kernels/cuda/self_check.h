/* The start-up check of a program's kernels. Small programs that take the same kernels run on scratch back ends, and
 * each op is compared with double precision on the host. Matmuls are checked at their real sizes while they are
 * planned, and the sampler checks itself. */
#pragma once

#include "kernels/backend.h"

/* Opens a back end and reserves its steps and cache, without a self-check of its own. */
typedef struct backend *scratch_open_fn(const struct backend_config *config, const struct step_limits *limits,
                                        int32_t n_kv_blocks, struct error *error);

/* Covers each width that `model` normalises, and each shape of its heads. */
bool self_check_run(const struct backend_config *model, scratch_open_fn *open, struct error *error);
