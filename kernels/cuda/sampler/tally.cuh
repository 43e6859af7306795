/* A row's tally counts its tokens by weight, in 32 bins an octave. Counting needs only native 32-bit atomics, and yet
 * it bounds the mass of any run of bins within 3%, which narrows top-p or a large top-k down to a few bins.
 *
 * Bin 0 stands for the weights below 32, and is not counted. Every other bin starts at an integer. */
#pragma once

#include "kernels/cuda/sampler/batch.h"
#include "kernels/sample_math.h"

constexpr int32_t TALLY_BITS = 5, TALLY_OCTAVE = 1 << TALLY_BITS;
static_assert(TALLY_BINS == (SAMPLE_WEIGHT_BITS - TALLY_BITS) * TALLY_OCTAVE + 2, "the best token has the last bin");

/* Zero or less for bin 0. */
static __device__ __forceinline__ int32_t tally_bin(float unrounded_weight)
{
    constexpr int32_t MANTISSA_BITS = 23, EXPONENT_BIAS = 127;
    return (int32_t)(float_to_bits(unrounded_weight) >> (MANTISSA_BITS - TALLY_BITS)) -
           (EXPONENT_BIAS + TALLY_BITS) * TALLY_OCTAVE + 1;
}

/* The least weight in a bin. */
static __device__ __forceinline__ uint64_t tally_floor(int32_t bin)
{
    return bin == 0 ? 0 : (uint64_t)(TALLY_OCTAVE + (bin - 1) % TALLY_OCTAVE) << (bin - 1) / TALLY_OCTAVE;
}
