/* The second half of adapters' terms, in the chains of kernels/cpu/low_rank.c and adapter.c. */
#pragma once

#include "kernels/cuda/device/low_rank.h"
#include "kernels/cuda/device/rows.cuh"

/* Or NULL. */
__device__ __forceinline__ const device_terms *terms_of(const adapting &step, int row, int weight)
{
    int number = step.adapter ? step.adapter_of[step.token_of ? step.token_of[row] : row] : 0;
    return number ? step.adapter[number][weight] : nullptr;
}

/* To the sums of four outputs of a product. */
__device__ __forceinline__ float4 add_terms(const adapting &step, const device_terms *terms, int64_t pair, int output,
                                            float4 sums)
{
#pragma unroll 1
    for (int i = 0; terms && i < terms->n_terms; i++) {
        const device_term term = terms->term[i];
        if (output < term.first_output || output >= term.first_output + term.n_outputs)
            continue;
        const float *hidden = step.hidden + pair * step.hidden_stride + term.first_rank;
        float4 sum = make_float4(0, 0, 0, 0);
#pragma unroll 4
        for (int r = 0; r < term.rank; r++)
            sum = map4([&](float weight, float so_far) { return fmaf(hidden[r], weight, so_far); },
                       load4(term.up, r, output - term.first_output), sum);
        sums = map4([&](float x, float y) { return fmaf(x, term.scale, y); }, sum, sums);
    }
    return sums;
}

/* To four elements of a table's entry. */
__device__ __forceinline__ float4 add_table_terms(const device_terms *terms, int entry, int column, float4 sums)
{
#pragma unroll 1
    for (int i = 0; terms && i < terms->n_terms; i++) {
        const device_term term = terms->term[i];
        if (entry < term.first_output || entry >= term.first_output + term.n_outputs)
            continue;
        float4 sum = make_float4(0, 0, 0, 0);
        for (int r = 0; r < term.rank; r++) {
            const float factor = load1_at(term.up, (int64_t)r * term.up.stride + entry - term.first_output);
            sum = map4([=](float weight, float so_far) { return so_far + factor * weight; },
                       load4(terms->down, term.first_rank + r, column), sum);
        }
        sums = map4([&](float x, float y) { return y + term.scale * x; }, sum, sums);
    }
    return sums;
}
