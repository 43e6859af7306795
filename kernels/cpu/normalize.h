/* RMSNorm and LayerNorm of one row, for whole rows and for heads. */
#pragma once

#include "kernels/cpu/layout.h"
#include "kernels/cpu/simd/vec.h"

struct norm {
    const float *weight, *bias; /* each followed by a chunk of zeros, or NULL */
    bool subtract_mean;
    float epsilon;
};

static inline float row_mean(const float *row, int32_t width)
{
    vec sum = vec_set(0.0f);
    for (int32_t i = 0; i < width; i += CHUNK)
        sum = vec_add(sum, vec_select(vmask_first(width - i), vec_load(row + i), vec_set(0.0f)));
    return vec_sum(sum) / (float)width;
}

/* `row` and `to` have room for whole chunks, and may be the same. The padding of `to` becomes 0. */
static inline void normalize(const struct norm *norm, const float *row, int32_t width, float *to, int64_t chunk_stride)
{
    vec zero = vec_set(0.0f), mean = norm->subtract_mean ? vec_set(row_mean(row, width)) : zero;
    int32_t last = (chunks_in(width) - 1) * CHUNK;
    vmask in_last = vmask_first(width - last);

    vec squares = zero;
    for (int32_t i = 0; i <= last; i += CHUNK) {
        vec x = vec_sub(vec_load(row + i), mean);
        if (i == last)
            x = vec_select(in_last, x, zero);
        squares = vec_fma(x, x, squares);
    }
    vec scale = vec_set(1.0f / sqrtf(vec_sum(squares) / (float)width + norm->epsilon));

    const float *weight = norm->weight, *bias = norm->bias;
    for (int32_t i = 0; i <= last; i += CHUNK, to += chunk_stride) {
        vec x = vec_mul(vec_sub(vec_load(row + i), mean), scale);
        vec y = vec_fma(x, weight ? vec_load(weight + i) : vec_set(1.0f), bias ? vec_load(bias + i) : zero);
        vec_store(to, i == last ? vec_select(in_last, y, zero) : y);
    }
}
