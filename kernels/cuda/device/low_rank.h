/* An adapter of kernels/adapter.h on the device. It starts with a pointer for each of the program's weights: to its
 * terms, or NULL. Ranks, and each term's outputs, are filled up with zeros to multiples of 4. */
#pragma once

#include "kernels/cuda/device/rows.h"

struct device_term {
    struct rows up; /* [rank][n_outputs] */
    int32_t first_output, n_outputs;
    int32_t first_rank, rank; /* among those of its matrix */
    float scale;
};

struct device_terms {
    struct rows down; /* [n_ranks][n_inputs] */
    struct device_term term[MATRIX_MAX_PARTS];
    int32_t n_terms, n_ranks;
};

typedef const struct device_terms *const *device_adapter;

/* How a kernel finds the terms of a row. */
struct adapting {
    const device_adapter *adapter; /* numbered as in the step; NULL if that has none */
    const int32_t *adapter_of;     /* for each token */
    const int32_t *token_of;       /* for each row, or NULL if rows are tokens */
    float *hidden;                 /* [pair][hidden_stride]: the input times `down` */
    int32_t hidden_stride;
    int32_t weight; /* the op's first matrix */
};

static inline int32_t hidden_stride_for(struct adapter_limits limits)
{
    return limits.max_in_step > 0 ? MATRIX_MAX_PARTS * (int32_t)round_up(limits.max_rank, 4) : 0;
}
