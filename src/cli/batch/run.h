/* One pass over a batch file, beside its output: the records that are there are checked, and then either the rest are
 * written, or those are computed again and compared. */
#pragma once

#include <signal.h>

#include "cli/batch/pipeline.h"
#include "cli/batch/results.h"

enum { VERIFY_ALL = INT32_MAX };

struct run_plan {
    struct lines *input;
    struct results *results;
    int64_t n_before, n_lines; /* the part of the input to take; the second is -1 for all of a pipe */
    int32_t n_to_verify;       /* 0 to write */
    bool may_draw;             /* a progress bar */
    const volatile sig_atomic_t *is_interrupted;
    struct pipeline_setup pipeline;
};

bool run_batch(const struct run_plan *plan, struct error *error);
