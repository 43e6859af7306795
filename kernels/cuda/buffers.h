/* Where a program's values, and the scratch memory of its ops, lie on the device. What only matmuls read is kept in the
 * matmuls' type. */
#pragma once

#include "kernels/cuda/product/product.h"

/* The three arrays are numbered as in the program. */
struct buffers {
    const struct backend_config *config;
    struct rows *value;
    struct placement *placement;
    float **rotations;     /* as in rope_args */
    void *product;         /* for `product_rows`, or an integer product's rounded inputs */
    float *partial_values; /* these two as in attention_args */
    float *partial_stats;
    struct grouping grouping;
    float *hidden;     /* as in `adapting` */
    uint16_t *experts; /* as in `step`. Every step fills it, so that asking needs no graph of its own */
    int32_t n_token_experts;
};

/* How many experts the ops before `end` choose for a token. */
int32_t count_chosen_experts(const struct program *program, const struct op *end);

/* Takes no device memory yet. */
bool buffers_open(struct buffers *buffers, const struct backend_config *config, struct error *error);
void buffers_close(struct buffers *buffers); /* also when zeroed, or after a failure */

/* Only before they are allocated. */
size_t buffers_device_bytes(struct buffers *buffers, const struct step_limits *limits);
/* Each is an allocation of its own, so that a memory checker sees an overrun. They start as zeros. */
bool buffers_allocate(struct buffers *buffers, const struct gpu *gpu, const struct step_limits *limits,
                      struct error *error);

/* `op` may be of any kind. */
static inline bool may_use_cublas(const struct buffers *buffers, const struct op *op)
{
    return op->kind == OP_LINEAR && !op->linear.n_stacked && buffers->value[op->input].is_bfloat16;
}

/* Whether cuBLAS itself adds a linear op's product to its output. */
static inline bool is_accumulated(const struct linear_op *op)
{
    return op->epilogue == EPILOGUE_ADD && op->scale == 1;
}

/* Where cuBLAS writes a linear op's product: the op's output, or scratch rows from which an epilogue then makes it. */
struct rows product_rows(const struct buffers *buffers, const struct op *op);

/* The first rows, as [n_rows][width] floats. */
bool download_rows(const struct gpu *gpu, struct rows from, int32_t n_rows, int32_t width, float *to,
                   struct error *error);
