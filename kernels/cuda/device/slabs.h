/* Device memory for weights. A model with experts has thousands of matrices of a few MiB, and the driver takes long
 * over each allocation and may round it up to 2 MiB. So they are cut, one after another, from slabs. A slab is freed
 * with its last piece, which suits weights: they come and go a model at a time. */
#pragma once

#include "kernels/cuda/device/gpu.h"

/* Start from zeros but for `gpu`. It holds nothing once every piece has been released. */
struct slabs {
    const struct gpu *gpu;
    struct slab *open; /* that the next piece may come from, or NULL */
    size_t n_bytes;    /* of all the slabs that pieces share */
};

struct piece {
    void *memory; /* aligned to 256 bytes */
    struct slab *slab;
};

bool slabs_take(struct slabs *slabs, size_t bytes, struct piece *piece, struct error *error);
/* Accepts a piece of zeros. No work on the device may still use it. */
void slabs_release(struct slabs *slabs, struct piece piece);
