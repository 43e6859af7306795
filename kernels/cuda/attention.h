/* Paged attention. A query row is one token and one head; the rows of a span that share a KV head are numbered
 * token * group + head in the group, and share each load of its keys and values.
 *
 * The arithmetic of a row is fixed by absolute key position. Keys come in splits, and a split's softmax starts afresh
 * and runs over its tiles in order. The splits are then folded together in ascending order. Two schedules do exactly
 * that, so either gives the same bits:
 *   wide    a block takes many rows through all of their splits, and folds in registers (prefill);
 *   narrow  a warp takes a few rows through one split, and a second kernel folds the partial results (decode). */
#pragma once

#include "kernels/cuda/kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    ATTENTION_TILE_KEYS = 2 * KV_BLOCK_TOKENS,
    ATTENTION_SPLIT_KEYS = 256,
    ATTENTION_WARP_ROWS = 16,
    ATTENTION_WIDE_WARPS_BFLOAT16 = 8,
    ATTENTION_WIDE_WARPS_FLOAT32 = 4,
};

/* Some rows of a span, for every KV head. */
struct attention_item {
    int32_t first_token, first_position, first_block; /* of the span */
    int32_t first_row, n_rows;
    /* Narrow only. The result for the span's token i is partial number first_partial + i * n_splits + split. */
    int32_t split, n_splits, first_partial;
};

/* A token whose partial results are to be folded. */
struct merge_item {
    int32_t token, n_splits, first_partial;
};

/* Counts live on the device, so that one captured launch serves every step of a bucket. */
struct work_list {
    int32_t count;
    int32_t offset; /* bytes from this header to the items */
};

struct attention_work {
    struct work_list wide, narrow, merges;
};

struct attention_args {
    struct rows qkv, cache, output;
    const struct attention_work *work;
    const int32_t *block_table;
    float *partial_values; /* [partial][n_heads][head_dim] */
    float *partial_stats;  /* [partial][n_heads][2]: the highest score, and the sum of weights */
    int32_t n_heads, n_kv_heads, head_dim;
    float scale;
};

/* Once, before the first launch with this type and head size. */
cudaError_t attention_prepare(bool is_bfloat16, int32_t head_dim);

/* Any number of blocks finishes the work; one for each item and KV head is the quickest. */
cudaError_t launch_wide_attention(const struct attention_args *args, int32_t n_blocks, cudaStream_t stream);
cudaError_t launch_narrow_attention(const struct attention_args *args, int32_t n_blocks, cudaStream_t stream);
cudaError_t launch_attention_merge(const struct attention_args *args, int32_t n_blocks, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
