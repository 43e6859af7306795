/* What the host code can ask of a program's kernels. Each call only enqueues on `stream`, every pointer is to
 * device memory, and no result depends on `n_rows` or on which row it is in. Attention has a header of its own. */
#pragma once

#include "kernels/cuda/status.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A matrix of float32 or bfloat16 on the device. Kernels move four elements at a time, so widths are multiples of 4. */
struct rows {
    void *data;
    int32_t stride; /* elements */
    int32_t is_bfloat16;
};

static inline size_t rows_element_size(struct rows rows)
{
    return rows.is_bfloat16 ? sizeof(uint16_t) : sizeof(float);
}

static inline size_t rows_bytes(struct rows rows, int64_t n_rows)
{
    return (size_t)n_rows * (size_t)rows.stride * rows_element_size(rows);
}

static inline struct rows rows_from(struct rows rows, int64_t first_row)
{
    rows.data = (char *)rows.data + rows_bytes(rows, first_row);
    return rows;
}

struct convert_args {
    const void *lines; /* [n_lines][line_length] of `dtype` */
    struct rows output;
    int32_t dtype;
    int32_t first_line, n_lines, line_length;
    int32_t lines_are_columns; /* of the output; otherwise they are its rows */
    int32_t n_blocks;
};
cudaError_t launch_convert(const struct convert_args *args, cudaStream_t stream);

struct embed_args {
    struct rows tokens, positions; /* the second's data may be NULL */
    struct rows output;
    const int32_t *token, *position; /* [n_rows] */
    int32_t n_rows, width;
    float scale;
};
cudaError_t launch_embed(const struct embed_args *args, cudaStream_t stream);

enum { NORM_MAX_WIDTH = 16384 }; /* one block holds a row in its registers */

struct norm_args {
    struct rows input, output;
    const float *weight, *bias; /* [width]; the second may be NULL */
    int32_t n_rows, width;
    int32_t subtract_mean;
    float epsilon;
};
cudaError_t launch_norm(const struct norm_args *args, cudaStream_t stream);

/* Makes the output from product + bias, as the epilogue says. The two may be the same rows. */
struct epilogue_args {
    struct rows product, output; /* for SwiGLU the product is `width` gates and then `width` values */
    const float *bias;           /* or NULL */
    int32_t n_rows, width;
    float scale;
};
cudaError_t launch_epilogue(const struct epilogue_args *args, enum epilogue epilogue, cudaStream_t stream);

/* output = input × weightsᵀ, or output plus that: each sum is one chain of FMAs. It stands in for cuBLAS. */
struct plain_matmul_args {
    struct rows weights, input, output;
    int32_t n_rows, n_outputs, n_inputs;
    int32_t accumulates;
};
cudaError_t launch_plain_matmul(const struct plain_matmul_args *args, cudaStream_t stream);

/* The rotations of a step's positions, which the layers and heads of one RoPE table share. */
struct rope_args {
    float *rotations;         /* [n_rows][2][n_pairs]: the cosines, then the sines */
    const float *frequencies; /* [n_pairs] */
    const int32_t *position;  /* [n_rows] */
    int32_t n_rows, n_pairs;
};
cudaError_t launch_rope(const struct rope_args *args, cudaStream_t stream);

/* Each KV cache has rows of head_dim elements: [block][KV head][keys, values][KV_BLOCK_TOKENS]. */
enum { CACHE_ROWS_PER_HEAD = 2 * KV_BLOCK_TOKENS };

/* Leaves the normed and rotated queries and keys in `qkv`. */
struct store_kv_args {
    struct rows qkv, cache;
    const int32_t *kv_slot;             /* [n_rows] */
    const float *rotations;             /* as in rope_args, or NULL */
    const float *query_norm, *key_norm; /* [head_dim], or both NULL */
    int32_t n_heads, n_kv_heads, head_dim;
    float epsilon;
};
cudaError_t launch_store_kv(const struct store_kv_args *args, int32_t n_rows, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
