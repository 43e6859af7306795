/* Host tensors to the device, through two pinned buffers: the host fills one while the other crosses the bus. */
#pragma once

#include "kernels/cuda/device/rows.h"
#include "kernels/cuda/device/slabs.h"

struct uploader {
    const struct gpu *gpu;
    struct slabs slabs; /* for the matrices */
    size_t piece_bytes;
    char *pinned;        /* [2][piece_bytes] */
    cudaEvent_t sent[2]; /* the device has read that half */
    int32_t side;        /* the half to fill next */
    void *unconverted;   /* [piece_bytes] on the device */
};

bool uploader_open(struct uploader *uploader, const struct gpu *gpu, const struct program *program,
                   struct error *error);
void uploader_close(struct uploader *uploader); /* also when zeroed, or after a failed open */

/* Output o of the tensor becomes row o. On return the tensor has been read, but the stream may still be at work. */
bool upload_tensor(struct uploader *uploader, const struct host_tensor *tensor, struct rows to, struct error *error);
bool upload_floats(struct uploader *uploader, const float *values, int32_t n_rows, int32_t width, struct rows to,
                   struct error *error);
bool upload_bytes(struct uploader *uploader, const void *bytes, size_t count, void *to, struct error *error);
