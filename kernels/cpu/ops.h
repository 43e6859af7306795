/* The ops of program.h as the CPU runs them: at once, each spread over the pool in one loop. */
#pragma once

#include "kernels/cpu/lossless.h"
#include "kernels/cpu/low_rank.h"
#include "kernels/cpu/runtime/instruction_set.h"
#include "kernels/cpu/runtime/pool.h"

enum {
    SCRATCH_BYTES = 288 * 1024,
    BUNDLE_QUERIES = 4 * TILE_ROWS,
    MAX_PARTIALS = 1024,
    SPLIT_BLOCKS = 16,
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
    float *data; /* [max_tokens][width]: the cosines, then the sines */
    bool is_filled;
};

struct product;
struct strip_product;

/* The arithmetic of a matmul, which linear.c divides among threads. */
struct product_kernel {
    void (*multiply)(enum format format, int32_t n_rows, const struct product *product);
    void (*multiply_strips)(const struct strip_product *product); /* instead, for a matrix that has them */
    /* Turns a tile of inputs into what `multiply` reads, or is NULL where that reads them as they are. */
    void (*round_tile)(const float *tile, int32_t n_rows, int32_t n_inputs, void *rounded);
    /* `multiply` for up to `packed_rows`, which may be 0, straight from packed weights. */
    void (*multiply_packed)(int32_t n_rows, const struct product *product);
    int32_t packed_rows;
    int32_t chunk_inputs; /* a group's, where it has groups */
    int64_t chunk_bytes;  /* of a tile, as `multiply` reads it */
};

/* All that ops read and write. The first four arrays are numbered as in the program. */
struct workspace {
    struct rows *value;
    struct kv_cache *cache;
    struct state_pool *state;
    struct rotations *rotations;
    struct pool *pool;
    pool_item_fn *matmul_item; /* its context is a `struct matmul` */
    unpack_fn *unpack;
    char *scratch;     /* [n_threads][SCRATCH_BYTES] */
    char *wide_splits; /* [n_threads][wide_split_bytes]: where an int8 cache is widened */
    int64_t wide_split_bytes;
    char *rounded_input;     /* of the current matmul */
    struct matmul *stacked;  /* one for each matrix of a stack */
    const float **gathered;  /* for each row of a stack's tiles: where its inputs start */
    float **scattered;       /* and its outputs */
    struct bundle *bundle;   /* [n_bundles] */
    struct partial *partial; /* [MAX_PARTIALS]: where threads share one query's keys */
    struct adapting adapting;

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

static inline int32_t count_of(const struct workspace *workspace, int32_t vector)
{
    return workspace->bound->weight[vector].vector->count;
}

static inline void *thread_scratch(const struct workspace *workspace, int32_t thread)
{
    return workspace->scratch + (size_t)thread * SCRATCH_BYTES;
}

/* For ops that treat each row alone: calls `run` for each row of the op's output, a few rows to an item of the pool. */
typedef void row_fn(const struct workspace *workspace, const struct op *op, int32_t row);
void for_each_row(const struct workspace *workspace, const struct op *op, row_fn *run);

/* Fills `matrix->data`, whose shape is already set, and any `notes`. Those of a panel stay NULL if memory runs out, or
 * if its exceptions would cost more than packing saves. */
typedef void pack_fn(struct pool *pool, const struct matrix_source *source, const struct matrix *matrix);
/* The same for quantized parts. False for lack of memory. */
typedef bool pack_strips_fn(struct pool *pool, const struct matrix_source *source, const struct strips *strips);
typedef void op_fn(struct workspace *workspace, const struct op *op);

/* Each is compiled for every instruction set, from one source. */
pack_fn pack_c, pack_avx2, pack_avx512, pack_neon;
pack_strips_fn pack_strips_c, pack_strips_avx2, pack_strips_avx512, pack_strips_neon;
op_fn norm_c, norm_avx2, norm_avx512, norm_neon;
op_fn pointwise_c, pointwise_avx2, pointwise_avx512, pointwise_neon;
op_fn route_c, route_avx2, route_avx512, route_neon;
op_fn combine_c, combine_avx2, combine_avx512, combine_neon;
op_fn conv_c, conv_avx2, conv_avx512, conv_neon;
op_fn scan_c, scan_avx2, scan_avx512, scan_neon;
pool_item_fn matmul_item_c, matmul_item_avx2, matmul_item_avx512, matmul_item_neon;
op_fn store_kv_c, store_kv_avx2, store_kv_avx512, store_kv_neon;
op_fn attend_float32_c, attend_float32_avx2, attend_float32_avx512, attend_float32_neon;
op_fn attend_bfloat16_c, attend_bfloat16_avx2, attend_bfloat16_avx512, attend_bfloat16_avx512bf16, attend_bfloat16_neon;
extern const struct product_kernel product_fma_c, product_fma_avx2, product_fma_avx512, product_fma_neon;
extern const struct product_kernel product_rounded_c, product_rounded_avx2, product_rounded_avx512,
    product_rounded_neon;
extern const struct product_kernel product_dot_avx512bf16;
extern const struct product_kernel product_int8_c, product_int8_avx2, product_int8_avx512, product_int8_avx512vnni,
    product_int8_neon, product_int8_neondot;
extern const struct product_kernel product_codes_c, product_codes_avx2, product_codes_avx512, product_codes_avx512vnni,
    product_codes_neon, product_codes_neondot;
extern const struct product_kernel product_decoded_c, product_decoded_avx2, product_decoded_avx512,
    product_decoded_neon;

/* These do no arithmetic of their own. */
op_fn embed_tokens, select_rows, join_rows, multiply_linear;

/* bfloat16 arithmetic, by FMAs or by dot products. */
struct dot_kernels {
    const struct product_kernel *product;
    op_fn *attend;
};

/* `cpu_backend_open`, with `dot` in bfloat16 unless it is NULL. It is how tests run those forms on a machine without
 * the instruction. */
struct backend *cpu_backend_open_with(const struct backend_config *config, const struct dot_kernels *dot,
                                      struct error *error);
