/* Test data for the start-up checks, which the host and the device can each make without a copy. */
#pragma once

#include "kernels/cuda/device/rows.h"

#include "kernels/portable_math.h"

#ifdef __cplusplus
extern "C" {
#endif

PORTABLE uint32_t probe_hash(uint32_t seed, uint32_t row, uint32_t column)
{
    uint32_t bits = seed * 0x9e3779b9u + row * 0x7feb352du + column;
    bits = (bits ^ bits >> 16) * 0x85ebca6bu;
    bits = (bits ^ bits >> 13) * 0xc2b2ae35u;
    return bits ^ bits >> 16;
}

/* Between -1 and 1, with a full mantissa. */
PORTABLE float probe_uniform(uint32_t seed, uint32_t row, uint32_t column)
{
    return (float)(int32_t)probe_hash(seed, row, column) * 0x1p-31f;
}

/* Spread over eight binades more, so that even short sums of bfloat16 products round, and so reveal their order. */
PORTABLE float probe_value(uint32_t seed, uint32_t row, uint32_t column)
{
    return probe_uniform(seed, row, column) * float_from_bits((127 - (probe_hash(seed, row, column) & 7)) << 23);
}

struct probe_area {
    struct rows rows;
    int32_t n_rows, width;
    int32_t period; /* row r holds what row r % period does */
    int32_t n_blocks;
};

cudaError_t launch_probe_fill(const struct probe_area *area, uint32_t seed, cudaStream_t stream);

/* Sets *differs unless the float32 rows have the bits of `expected`, which is [period] rows of the same stride. */
cudaError_t launch_probe_compare(const struct probe_area *area, const float *expected, uint32_t *differs,
                                 cudaStream_t stream);

#ifdef __cplusplus
}
#endif
