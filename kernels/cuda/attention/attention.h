/* Paged attention. A query row is one token and one head; the rows of a span that share a KV head are numbered
 * token * group + head in the group, and share each load of its keys and values.
 *
 * The arithmetic of a row is fixed by absolute key position. Keys come in splits, a split's softmax starts afresh, and
 * the splits are folded together in ascending order, starting from the sink. A window only masks. An item of work is
 * some rows, and either gives the same bits:
 *   whole    a block takes them through all of their splits, and folds as it goes (prefill);
 *   partial  a block takes them through one split, and a second kernel folds (decode, and short turns).
 *
 * In float32 the arithmetic is the CPU's (exact.cu), and in bfloat16 that of tensor cores (tensor.cu). */
#pragma once

#include "kernels/cuda/device/rows.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    ATTENTION_SPLIT_KEYS = 256,
    ATTENTION_NARROW_ROWS = 16,
    ALL_SPLITS = -1,
};

/* A cache is [block][KV head] pages. A page has rows of head_dim elements, [keys, values][KV_BLOCK_TOKENS]; a latent
 * one has only keys. An int8 page always has both, as signed bytes, and then a float32 scale for each row. */
struct kv_cache {
    char *pages;
    struct cache_shape shape;
    int32_t value_dim;
    int32_t page_rows, page_bytes;
    int32_t is_bfloat16; /* the arithmetic, and the elements unless they are int8 */
    int32_t is_int8;
};

/* The rotations of a step's positions, which the layers and heads of one RoPE table share. */
struct rope_args {
    float *rotations;         /* [n_rows][2][n_pairs]: the cosines, then the sines */
    const float *frequencies; /* [n_pairs] */
    const int32_t *position;  /* [n_rows] */
    int32_t n_rows, n_pairs;
    float amplitude;
};
cudaError_t launch_rope(const struct rope_args *args, cudaStream_t stream);

/* Norms over all heads together are not its business. */
struct store_kv_args {
    struct rows qkv;
    struct kv_cache cache;
    struct store_kv_op op;
    struct rope_table rope;             /* of width 0 for none */
    const float *rotations;             /* as in rope_args */
    const int32_t *slot, *position;     /* [n_rows] */
    const float *query_norm, *key_norm; /* [head_dim], or NULL */
};
cudaError_t launch_store_kv(const struct store_kv_args *args, int32_t n_rows, cudaStream_t stream);

/* Some rows of a span, for every KV head. */
struct attention_item {
    int32_t first_token, first_position, first_block; /* of the span */
    int32_t first_row, n_rows;
    int32_t split; /* or ALL_SPLITS */
    /* The result for the span's token i is partial number partial + i * n_splits. */
    int32_t partial, n_splits;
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

/* Narrow items have up to ATTENTION_NARROW_ROWS rows, and are all partial. */
struct attention_work {
    struct work_list wide, narrow, merges;
    struct work_list blocks; /* the step's table for the cache's pool */
};

struct attention_args {
    struct rows qkv, output;
    struct kv_cache cache;
    const struct attention_work *work;
    const float *sinks;    /* [n_heads], or NULL */
    float *partial_values; /* [partial][n_heads][value_dim] */
    float *partial_stats;  /* [partial][n_heads][2]: the highest score, and the sum of weights */
    int32_t n_heads;
    float scale, soft_cap;
};

/* One instance of a kernel, sized for a device. */
struct attention_kernel {
    void (*function)(struct attention_args args, bool is_wide);
    int32_t n_rows; /* the most in an item */
    int32_t n_threads, shared_bytes;
};

/* `shared_bytes` is the most that the device gives a block. */
struct attention_kernel exact_attention(const struct kv_cache *cache);
struct attention_kernel tensor_attention(const struct kv_cache *cache, bool is_wide, int32_t shared_bytes);

static inline struct attention_kernel attention_choose(const struct kv_cache *cache, bool is_wide, int32_t shared_bytes)
{
    return cache->is_bfloat16 ? tensor_attention(cache, is_wide, shared_bytes) : exact_attention(cache);
}

/* Once for each cache, before the first launch. */
cudaError_t attention_prepare(const struct kv_cache *cache, int32_t shared_bytes);

/* Any number of blocks finishes the work; one for each item and KV head is the quickest. */
cudaError_t launch_attention(const struct attention_args *args, bool is_wide, int32_t shared_bytes, int32_t n_blocks,
                             cudaStream_t stream);
cudaError_t launch_attention_merge(const struct attention_args *args, int32_t n_blocks, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
