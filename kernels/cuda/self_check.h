/* The start-up check of a program's kernels. Small programs that take the same kernels run on scratch back ends, and
 * each op is compared with double precision on the host. cuBLAS is checked at the real sizes while it is
 * planned, and the sampler checks itself. */
#pragma once

#include "kernels/cuda/known_answer.h"

/* Covers each width that `model` normalises, and each shape of its heads. */
bool self_check_run(const struct backend_config *model, scratch_open_fn *open, struct error *error);
