/* The three pools of step.h on the device. Each cache has all of its blocks in one run, and each slot has all of the
 * states. Nothing is ever cleared: no kernel reads what was not written. */
#pragma once

#include "kernels/cuda/attention/attention.h"
#include "kernels/cuda/device/gpu.h"

/* The two arrays are numbered as in the program. */
struct device_pools {
    struct cache_room room; /* but for what there is to spend */
    struct kv_cache *cache;
    float **state; /* in slot 0 */
    void *memory;
};

/* Takes no device memory yet. */
bool device_pools_open(struct device_pools *pools, const struct backend_config *config, struct error *error);
bool device_pools_allocate(struct device_pools *pools, const struct gpu *gpu, const struct program *program,
                           struct pools counts, struct error *error);
void device_pools_close(struct device_pools *pools); /* also when zeroed, or after a failure */
