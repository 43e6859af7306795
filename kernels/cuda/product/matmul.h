/* bfloat16 matmuls through cuBLAS, whose bits do not depend on the batch.
 *
 * cuBLAS promises equal bits from run to run, but not across row counts. So for each shape, one algorithm at one
 * height is pinned: the first that cuBLAS ranks without split-K, and that gives a row the same bits anywhere in the
 * batch. That defines the result. A bucket then takes the best-ranked algorithm that is seen to give those very bits at
 * its own height. Nothing is ever timed. If any bucket has none, the shape is left to our own product. */
#pragma once

#include <cublasLt.h>

#include "kernels/cuda/device/buckets.h"
#include "kernels/cuda/device/gpu.h"
#include "kernels/cuda/device/rows.h"

enum { MATMUL_PINNED_ROWS = 256, MATMUL_MAX_CANDIDATES = 8 };

struct matmul_library {
    const struct gpu *gpu;
    cublasLtHandle_t handle;
    void *workspace;
    size_t workspace_bytes;
    bool unpinned; /* see cuda_backend_open_unpinned */
};

/* output = input × weightsᵀ, or output plus that. */
struct matmul_shape {
    struct rows input, output; /* each row 256-byte aligned, and `matmul_padded_rows(max_rows)` of them */
    int32_t n_inputs, n_outputs;
    int32_t max_rows;
    bool accumulates;
};

struct matmul_plan {
    struct matmul_shape shape;
    bool is_safe;                    /* the rest counts only then */
    cublasLtMatmulAlgo_t *algorithm; /* for each bucket */
    uint64_t digest;                 /* of the bits that it gives on test data */
};

static inline int32_t matmul_padded_rows(int32_t max_rows)
{
    return MAX(bucket_for(max_rows).n_rows, MATMUL_PINNED_ROWS);
}

bool matmul_library_open(struct matmul_library *library, const struct gpu *gpu, bool unpinned, struct error *error);
void matmul_library_close(struct matmul_library *library); /* also when zeroed, or after a failed open */

/* Up to MATMUL_MAX_CANDIDATES algorithms for this many rows, in cuBLAS's order. Returns how many, or -1. */
int32_t matmul_candidates(const struct matmul_library *library, const struct matmul_shape *shape, int32_t n_rows,
                          cublasLtMatmulAlgo_t *algorithms, struct error *error);

/* Whether cuBLAS takes an algorithm that it chose for another height. */
bool matmul_accepts(const struct matmul_library *library, const struct matmul_shape *shape, int32_t n_rows,
                    const cublasLtMatmulAlgo_t *algorithm);

/* Fails with ERROR_INVALID if cuBLAS declines the algorithm, which leaves the device as it was. */
bool matmul_enqueue(const struct matmul_library *library, const struct matmul_shape *shape,
                    const cublasLtMatmulAlgo_t *algorithm, const void *weights, int32_t n_rows, struct error *error);

/* Tries algorithms on test data, which overwrites the shape's input and output and for a while takes the memory of one
 * more matrix. */
bool matmul_plan_make(struct matmul_plan *plan, const struct matmul_library *library, const struct matmul_shape *shape,
                      struct error *error);
void matmul_plan_free(struct matmul_plan *plan); /* also when zeroed, or after a failure */

/* Warns if the plan had to fall back. */
void matmul_plan_log(const struct matmul_plan *plan);
