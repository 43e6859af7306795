/* Weights on the device. Outputs are filled up with zeros to a multiple of 8, which cuBLAS's fast kernels need. */
#pragma once

#include "kernels/cuda/upload.h"

struct matrix {
    struct rows rows;  /* a row for each output, the parts one after another; the stride is the number of inputs */
    int32_t n_outputs; /* with the zeros */
};

struct vector {
    float *values;
};

static inline int32_t padded_outputs(int32_t n_outputs)
{
    return (int32_t)round_up(n_outputs, 8);
}

struct matrix *matrix_upload(struct uploader *uploader, const struct matrix_source *source, enum precision precision,
                             struct error *error);
struct vector *vector_upload(struct uploader *uploader, const float *values, int32_t count, struct error *error);

/* These accept NULL, and wait for the stream, which may still be filling the weight. */
void matrix_release(const struct gpu *gpu, struct matrix *matrix);
void vector_release(const struct gpu *gpu, struct vector *vector);
