/* Random adapters for a rig's program. */
#pragma once

#include "tests/kernels/forward/rig.h"

enum { TEST_MAX_RANK = 19 };

struct test_adapter {
    struct exact_adapter exact;
    struct adapter_weights *weights;
};

/* Most matrices get terms, in up to three parts with gaps between them, of ranks up to `max_rank`. They follow from the
 * program, the precision and `seed` alone. It is freed with the rig. */
const struct test_adapter *rig_make_adapter(struct rig *rig, uint64_t seed, int32_t max_rank);

/* Gives it to a span of the step that is being built. Accepts NULL. */
void rig_use_adapter(struct rig *rig, struct span *span, const struct test_adapter *adapter);
