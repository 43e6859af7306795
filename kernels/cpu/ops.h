/* The ops of program.h as the CPU runs them: at once, each spread over the pool in one loop. */
#pragma once

#include "kernels/cpu/instruction_set.h"
#include "kernels/cpu/layout.h"
#include "kernels/cpu/pool.h"

enum {
    SCRATCH_BYTES = 128 * 1024,
    BUNDLE_QUERIES = 4 * TILE_ROWS,
    MAX_PARTIALS = 1024,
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

/* A RoPE table's cosines and sines, for the tokens of a step. */
struct rotations {
    float *data; /* [max_tokens][head_dim]: the cosines, then the sines */
    bool is_filled;
};

struct product;

/* The arithmetic of a matmul, which linear.c divides among threads. */
struct product_kernel {
    void (*multiply)(enum format format, int32_t n_rows, const struct product *product);
    /* Turns a tile of inputs into what `multiply` reads, or is NULL where that reads them as they are. */
    void (*round_tile)(const float *tile, int32_t n_rows, int32_t n_inputs, void *rounded);
    int64_t chunk_bytes; /* of a tile, as `multiply` reads it */
};

/* All that ops read and write. The first three arrays are numbered as in the program. */
struct workspace {
    struct rows *value;
    struct kv_cache *cache;
    struct rotations *rotations;
    struct pool *pool;
    const struct product_kernel *product;
    char *scratch;           /* [n_threads][SCRATCH_BYTES] */
    char *rounded_input;     /* of the current matmul */
    struct bundle *bundle;   /* [n_bundles] */
    struct partial *partial; /* [MAX_PARTIALS]: where threads share one query's keys */

    /* Of the current step. */
    const struct bound_program *bound;
    const struct step *step;
    bool is_narrowed; /* of the tokens' rows, only those of `logit_token` are left, moved to the front */
    int32_t n_bundles;
    int32_t bundled_group; /* the query heads for each KV head that `bundle` was listed for, or 0 */
};

static inline int32_t rows_in(const struct workspace *workspace, int32_t value)
{
    bool of_logits = workspace->is_narrowed || workspace->bound->program->value[value].rows == ROWS_OF_LOGITS;
    return of_logits ? workspace->step->n_logits : workspace->step->n_tokens;
}

static inline const struct matrix *matrix_of(const struct workspace *workspace, int32_t weight)
{
    return workspace->bound->weight[weight].matrix;
}

/* NULL for no weight. */
static inline const float *vector_of(const struct workspace *workspace, int32_t weight)
{
    return weight ? workspace->bound->weight[weight].vector->values : NULL;
}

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
typedef void op_fn(struct workspace *workspace, const struct op *op);

/* Each is compiled for every instruction set, from one source. */
pack_fn pack_c, pack_avx2, pack_avx512, pack_neon;
op_fn norm_c, norm_avx2, norm_avx512, norm_neon;
op_fn linear_c, linear_avx2, linear_avx512, linear_neon;
op_fn store_kv_c, store_kv_avx2, store_kv_avx512, store_kv_neon;
op_fn attend_c, attend_avx2, attend_avx512, attend_avx512bf16, attend_neon;
extern const struct product_kernel product_fma_c, product_fma_avx2, product_fma_avx512, product_fma_neon;
extern const struct product_kernel product_dot_avx512bf16;
extern const struct product_kernel product_int8_c, product_int8_avx2, product_int8_avx512, product_int8_avx512vnni,
    product_int8_neon, product_int8_neondot;

/* These only move rows about. */
op_fn embed_tokens, select_rows;

/* What has a form for bfloat16 dot products. */
struct dot_kernels {
    const struct product_kernel *product;
    op_fn *attend;
};

/* `cpu_backend_open`, with `dot` in bfloat16 unless it is NULL. It is how tests run those forms on a machine without
 * the instruction. */
struct backend *cpu_backend_open_with(const struct backend_config *config, const struct dot_kernels *dot,
                                      struct error *error);
