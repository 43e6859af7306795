/* The back ends under test. ops_test.c and invariance_test.c know only the seam and this list, so another device runs
 * them by linking its own `list_targets`. */
#pragma once

#include "kernels/backend.h"

enum { MAX_TARGETS = 8 };

struct target {
    const char *name;
    backend_open_fn *open;
    const char *instruction_set;
    double tolerance[2]; /* for each precision: the error allowed in an op's result, as a share of its terms' size */
    bool slow;           /* give it less to do */
    bool rounds_weights; /* attention's, in bfloat16, which `tolerance` does not allow for */
};

/* Those that this machine can run. It says which it leaves out. */
int list_targets(struct target targets[MAX_TARGETS]);
