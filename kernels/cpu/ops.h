/* The ops of backend.h as the CPU runs them: at once, each spread over the pool in one loop. */
#pragma once

#include "kernels/cpu/instruction_set.h"
#include "kernels/cpu/layout.h"
#include "kernels/cpu/pool.h"

enum {
    SCRATCH_BYTES = 128 * 1024,
    BUNDLE_QUERIES = 4 * TILE_ROWS,
    MAX_PIECES = 1024,
};

/* Consecutive queries of one sequence that share a pass over a KV head. Query q is head q % group of the KV head's
 * group, at token `first_token + q / group`, and its result goes to row `first_row + q / group`. */
struct bundle {
    int32_t first_token, first_row, first_block;
    int32_t first_query, n_queries;
    int32_t n_keys; /* that the last query sees */
};

/* Attention over some of the keys, for a tile of queries. Weights are relative to the largest score. */
struct partial {
    float largest[CHUNK], weight[CHUNK];           /* for each query; `weight` is the sum */
    float mixed[MAX_HEAD_DIM / CHUNK][TILE_CHUNK]; /* the values, weighted and summed */
};

/* All that ops read and write, apart from weights. */
struct workspace {
    struct model_shape shape;
    struct pool *pool;
    struct rows activation[ACTIVATION_COUNT];
    struct kv_cache kv;
    char *scratch;           /* [n_threads][SCRATCH_BYTES] */
    uint32_t *rounded_input; /* a matmul's tiled input in bfloat16 or int8, for dot-product instructions */
    float *rotations;        /* [max_tokens][head_dim]: RoPE's cosines, then its sines */
    struct bundle *bundle;   /* [n_bundles] */
    struct partial *piece;   /* [MAX_PIECES]: where threads share one query's keys */

    /* Of the current step. */
    const struct step *step;
    int32_t n_rows; /* of every activation but FINAL and LOGITS */
    int32_t n_bundles;
    bool narrowed;      /* only the rows of `logit_token` are left, moved to the front */
    bool has_rotations; /* `rotations` is filled */
};

static inline void *thread_scratch(const struct workspace *workspace, int32_t thread)
{
    return workspace->scratch + (size_t)thread * SCRATCH_BYTES;
}

/* For ops that treat each row alone: few enough to share the work out, and enough to outweigh the sharing. */
static inline int32_t rows_in_an_item(const struct workspace *workspace, int32_t n_rows)
{
    return MIN(MAX(n_rows / (2 * pool_size(workspace->pool)), 4), 16);
}

/* Fills `matrix->data`, whose shape is already set. */
typedef void pack_fn(struct pool *pool, const struct matrix_source *source, const struct matrix *matrix);
typedef void norm_fn(struct workspace *workspace, const struct norm_op *op);
typedef void linear_fn(struct workspace *workspace, const struct linear_op *op);
typedef void store_kv_fn(struct workspace *workspace, const struct store_kv_op *op);
typedef void attend_fn(struct workspace *workspace, const struct attend_op *op);

/* Each is compiled for every instruction set, from one source. */
pack_fn pack_c, pack_avx2, pack_avx512, pack_neon;
norm_fn norm_c, norm_avx2, norm_avx512, norm_neon;
linear_fn linear_c, linear_avx2, linear_avx512, linear_avx512bf16, linear_neon;
linear_fn linear_int8_c, linear_int8_avx2, linear_int8_avx512, linear_int8_avx512vnni, linear_int8_neon,
    linear_int8_neondot;
store_kv_fn store_kv_c, store_kv_avx2, store_kv_avx512, store_kv_neon;
attend_fn attend_c, attend_avx2, attend_avx512, attend_avx512bf16, attend_neon;

void embed_tokens(struct workspace *workspace, const struct embed_op *op);

/* The ops that have a form for bfloat16 dot products. */
struct dot_kernels {
    linear_fn *linear;
    attend_fn *attend;
};

/* `cpu_backend_open`, with `dot` in bfloat16 unless it is NULL. It is how tests run those forms on a machine without
 * the instruction. */
struct backend *cpu_backend_open_with(const struct backend_config *config, const struct dot_kernels *dot,
                                      struct error *error);
