/* A LoRA adapter, as a back end is given it: low-rank terms beside some of a program's matrices. For the rows of a span
 * that has the adapter, an op computes as if these outputs of the matrix were
 *
 *     matrix[first_output + o][i] + scale * the sum over r of up[o][r] * down[r][i]
 *
 * That holds for a linear op, before its bias and epilogue, and for an embedding's tables, whose outputs are tokens.
 *
 * A term is never merged into its matrix. It is a fixed chain of its own, from the row's float32 inputs, and is then
 * added to the matrix's sum. So a row's bits depend on no neighbour's adapter or rank, a row without one is not touched
 * at all, and the matrix may be quantized. */
#pragma once

#include "base/error.h"

enum { MAX_ADAPTER_RANK = 1024 };

struct low_rank_term {
    int32_t weight;                  /* a matrix of the program */
    int32_t first_output, n_outputs; /* a gated matrix has its gates and then its ups, and no term has some of both */
    int32_t rank;
    float scale;
    bool is_precise; /* as its matrix is */
};

struct adapter_source {
    /* [n_terms], by weight and then by output. They do not overlap, and a matrix has at most MATRIX_MAX_PARTS. */
    const struct low_rank_term *term;
    int32_t n_terms;
    /* Called once for each term, in order. Writes `down`, [rank][n_inputs], and `up`, [n_outputs][rank]. */
    void (*read)(void *context, int32_t term, float *down, float *up);
    void *context;
};

/* On the device, in a layout that is private to the back end. It never changes, and serves every set of weights of the
 * program's shape. */
struct adapter_weights;

/* Zeros if the back end is to have no adapters. */
struct adapter_limits {
    int32_t max_in_step, max_rank;
};
