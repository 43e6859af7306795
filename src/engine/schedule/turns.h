/* Which adapters may be in a step. Engine thread only. */
#pragma once

#include "engine/schedule/job.h"

struct turn {
    const struct adapter_weights *adapter;
    bool is_in_use; /* by a group that has begun */
};

struct turns {
    struct turn *turn; /* [count], the one that has lasted longest first */
    int32_t count, most;
};

bool turns_init(struct turns *turns, int32_t max_adapters);
void turns_destroy(struct turns *turns);

/* Before seats are dealt: sets `is_held` of every group, from the `first` in order of precedence. */
void turns_deal(struct turns *turns, struct job_group *first);
