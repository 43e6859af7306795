/* Weights on the device. Outputs are filled up with zeros to a multiple of 8, which cuBLAS's fast kernels need. */
#pragma once

#include "kernels/cuda/coding.h"

struct vector {
    float *values;
};

static inline int32_t padded_outputs(int32_t n_outputs)
{
    return (int32_t)round_up(n_outputs, 8);
}

struct matrix *matrix_upload(struct uploader *uploader, const struct backend_config *config,
                             const struct matrix_source *source, struct error *error);
struct vector *vector_upload(struct uploader *uploader, const float *values, int32_t count, struct error *error);

int64_t matrix_device_bytes(const struct backend_config *config, const struct matrix_source *source);

/* Where a bound program's weights are, so that a kernel can pick an expert's. */
struct weight_table {
    struct device_weight *host, *device; /* [capacity] each, numbered as in the program */
    int32_t capacity;
};

/* Makes room for this program. One of the same shape may have more weights. */
bool weight_table_reserve(struct weight_table *table, const struct gpu *gpu, const struct program *program,
                          struct error *error);
void weight_table_close(struct weight_table *table); /* also when zeroed, or after a failure */
bool weight_table_fill(struct weight_table *table, const struct gpu *gpu, const struct bound_program *bound,
                       struct error *error);

/* These accept NULL, and wait for the stream, which may still be filling the weight. */
void matrix_release(struct uploader *uploader, struct matrix *matrix);
void vector_release(const struct gpu *gpu, struct vector *vector);
