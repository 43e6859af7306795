/* One device, the one stream that everything runs on, and its memory. */
#pragma once

#include "kernels/cuda/device/status.h"

struct gpu {
    int32_t index;
    char name[64];
    int32_t architecture; /* 90 for sm_90 */
    int32_t n_multiprocessors;
    int32_t shared_bytes; /* the most that a block may ask for */
    int32_t runtime_version;
    size_t total_bytes, free_bytes_at_open;
    cudaStream_t stream;
};

/* The error says which it is: no driver, an old one, no such device or an old one. */
bool gpu_open(struct gpu *gpu, int32_t index, struct error *error);
void gpu_close(struct gpu *gpu); /* also after a failed open */

/* CUDA's current device belongs to a thread, and the back end moves between threads. Call it on every way in. */
bool gpu_enter(const struct gpu *gpu, struct error *error);
bool gpu_wait(const struct gpu *gpu, const char *action, struct error *error);
bool gpu_free_bytes(size_t *bytes, struct error *error);

/* Aligned to 256 bytes. `purpose` completes "too little memory for". */
void *gpu_allocate(const struct gpu *gpu, size_t bytes, const char *purpose, struct error *error);
void *gpu_allocate_pinned(size_t bytes, struct error *error);
void gpu_release(void *memory); /* these two accept NULL */
void gpu_release_pinned(void *memory);

/* Copies to any host memory, and waits. */
bool gpu_download(const struct gpu *gpu, void *host, const void *device, size_t bytes, struct error *error);

static inline double in_mebibytes(size_t bytes)
{
    return (double)bytes / (1 << 20);
}
