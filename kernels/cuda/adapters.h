/* Packs adapters as device/low_rank.h says. These use nothing that steps use, so any thread may call them. */
#pragma once

#include <pthread.h>

#include "kernels/cuda/device/gpu.h"

struct adapter_loader {
    const struct gpu *gpu;
    const struct backend_config *config;
    pthread_mutex_t capture_lock; /* CUDA may refuse to allocate or free during a capture, which holds this too */
};

/* A `struct adapter_weights *` is the adapter's address on the device. */
int64_t adapter_device_bytes(const struct backend_config *config, const struct adapter_source *source);
struct adapter_weights *adapter_upload(struct adapter_loader *loader, const struct adapter_source *source,
                                       struct error *error);
void adapter_release(struct adapter_loader *loader, struct adapter_weights *adapter); /* accepts NULL */
