/* Our own matrix products, with the linear op's epilogue. A row's sums follow from the matrix and that row alone, so
 * the shape of the tiles is free to follow the batch.
 *
 * With a stack, a *pair* is one segment of one row, numbered row * n_segments + segment. Routed pairs are first sorted
 * by matrix and cut into tiles. The counts stay on the device, so a captured launch serves any routes, and a matrix
 * that nobody chose is never read. */
#pragma once

#include "kernels/cuda/device/coded.h"
#include "kernels/cuda/device/gpu.h"
#include "kernels/cuda/device/low_rank.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    PRODUCT_LEAST_HEIGHT = 16,
    BYTE_GROUP_BYTES = 48, /* what ROUNDED_GROUP inputs take, once they are rounded for an integer product */
};

/* Up to a tile's height of pairs that share a matrix. */
struct pair_run {
    int32_t matrix, first, count;
};

struct grouping {
    int32_t *n_runs;
    struct pair_run *run; /* [most_pair_runs] */
    int32_t *pair;        /* sorted by matrix */
};

static inline int64_t most_pair_runs(int64_t n_pairs, int32_t n_matrices, int32_t height)
{
    return MIN(n_pairs, n_pairs / height + n_matrices);
}

struct product_args {
    struct rows input, output;
    const struct device_weight *matrix, *bias; /* [n_matrices]; the second may be NULL */
    const int32_t *n_used_rows;                /* the rest of the `n_rows` are padding, and are left alone */
    struct rows routes;                        /* its data is NULL if segment i takes matrix i */
    struct grouping grouping;                  /* only with routes */
    void *rounded;                             /* for an integer product: each pair's groups of inputs */
    struct adapting adapting;
    struct linear_op op;
    int32_t is_gated;
    int32_t n_rows, n_segments, n_matrices;
    int32_t n_inputs, n_outputs; /* of a segment; a gate and its up count as one output */
    int32_t input_step;          /* from one segment's inputs to the next's */
};

/* One instance of a kernel. */
struct product_kernel {
    void (*function)(struct product_args args);
    int32_t height, width; /* of a tile, in pairs and in rows of the matrix; powers of two */
    int32_t n_threads, shared_bytes;
};

/* Each lists its instances from the lowest tile to the tallest, and ends with an empty one. A stack may mix
 * classes: the last two multiply only by its integer matrices, and the others only by the rest. */

/* With the CPU's bits. Matrices and inputs may have any type. */
extern const struct product_kernel fma_products[];
/* Tensor cores, on bfloat16 matrices and inputs. */
extern const struct product_kernel mma_products[];
/* The same, where any matrix may be coded. Its weights are decoded, and then rounded to bfloat16. */
extern const struct product_kernel decoding_mma_products[];
/* With the CPU's bits, after `launch_round_inputs`. The second only if all of those matrices are WEIGHTS_NIBBLES. */
extern const struct product_kernel integer_products[], nibble_products[];

/* Once, before any launch. */
cudaError_t product_prepare(void);
const struct product_kernel *product_choose(const struct product_kernel *kernels, const struct product_args *args,
                                            const struct gpu *gpu);
/* Fills the grouping from the routes. It holds for any product with these routes and tiles of this height. */
cudaError_t launch_grouping(const struct product_args *args, int32_t height, cudaStream_t stream);
/* The first half of the adapters' terms, which the product or `launch_epilogue` completes. */
cudaError_t launch_shrinking(const struct product_args *args, cudaStream_t stream);
cudaError_t launch_round_inputs(const struct product_args *args, cudaStream_t stream);
cudaError_t launch_product(const struct product_kernel *kernel, const struct product_args *args, cudaStream_t stream);

/* For a product that cuBLAS has made: makes the output from product + bias. The two may be the same rows. */
struct epilogue_args {
    struct rows product, output; /* a gated product is `width` gates and then `width` ups */
    const float *bias;           /* or NULL */
    struct adapting adapting;
    struct linear_op op;
    int32_t is_gated;
    int32_t n_rows, width;
};
cudaError_t launch_epilogue(const struct epilogue_args *args, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
