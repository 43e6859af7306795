/* What one warp does with its 16 query rows and one tile of keys and values in shared memory.
 *
 * Scores and sums are laid out like the accumulator of an mma, in both precisions: in x[n][2 * h + j], a lane holds row
 * lane / 4 + 8 * h and column 8 * n + 2 * (lane % 4) + j. */
#pragma once

#include <float.h>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/rows.cuh"

constexpr int TILE_KEYS = ATTENTION_TILE_KEYS;
using tile_scores = float[TILE_KEYS / 8][4];

__device__ __forceinline__ int lane_index()
{
    return (int)(threadIdx.x % WARP_LANES);
}

__device__ __forceinline__ int lane_column()
{
    return 2 * (lane_index() % 4);
}

/* Heads of up to `Dims` elements, filled up with zeros. Past 128 the sums would not fit in registers, so a block then
 * takes a slice of the values. Each row has 16 bytes of padding, which spreads eight rows over all banks. */
template <typename Element, int Dims> struct tile_shape {
    using element = Element;
    static constexpr int CHUNK = 16 / sizeof(Element);
    static constexpr int KEY_DIMS = Dims, VALUE_DIMS = Dims > 128 ? 64 : Dims;
    struct tile {
        Element keys[TILE_KEYS][KEY_DIMS + CHUNK];
        Element values[TILE_KEYS][VALUE_DIMS + CHUNK];
    };
};

template <int Dims> struct tensor_core_math : tile_shape<uint16_t, Dims> {
    using tile = typename tile_shape<uint16_t, Dims>::tile;
    static constexpr int VALUE_DIMS = tile_shape<uint16_t, Dims>::VALUE_DIMS;
    static constexpr int STAGES = 3, WIDE_WARPS = ATTENTION_WIDE_WARPS_BFLOAT16, WARP_SCRATCH_FLOATS = 0;

    uint32_t queries[Dims / 16][4];

    __device__ __forceinline__ tensor_core_math(const float *const (&query)[2], int head_dim, bool, float *)
    {
#pragma unroll
        for (int k = 0; k < Dims / 16; k++)
#pragma unroll
            for (int i = 0; i < 4; i++) {
                float2 pair = make_float2(0, 0);
                if (16 * k < head_dim)
                    pair = *reinterpret_cast<const float2 *>(query[i % 2] + 16 * k + 8 * (i / 2) + lane_column());
                queries[k][i] = pack_bf16x2(pair.x, pair.y);
            }
    }

    __device__ __forceinline__ void add_scores(const tile &from, tile_scores &scores) const
    {
        const int key = lane_index() / 16 * 8 + lane_index() % 8, dim = lane_index() / 8 % 2 * 8;
#pragma unroll
        for (int k = 0; k < Dims / 16; k++)
#pragma unroll
            for (int n = 0; n < TILE_KEYS / 8; n += 2) {
                uint32_t keys[4];
                ldmatrix_x4(keys, &from.keys[8 * n + key][16 * k + dim]);
                mma_m16n8k16_bf16(scores[n], queries[k], keys[0], keys[1]);
                mma_m16n8k16_bf16(scores[n + 1], queries[k], keys[2], keys[3]);
            }
    }

    __device__ __forceinline__ void add_values(const tile &from, const tile_scores &weights,
                                               float (&sums)[VALUE_DIMS / 8][4]) const
    {
        const int key = lane_index() % 16, dim = lane_index() / 16 * 8;
#pragma unroll
        for (int k = 0; k < TILE_KEYS / 16; k++) {
            const float(&left)[4] = weights[2 * k], (&right)[4] = weights[2 * k + 1];
            const uint32_t packed[4] = {pack_bf16x2(left[0], left[1]), pack_bf16x2(left[2], left[3]),
                                        pack_bf16x2(right[0], right[1]), pack_bf16x2(right[2], right[3])};
#pragma unroll
            for (int n = 0; n < VALUE_DIMS / 8; n += 2) {
                uint32_t values[4];
                ldmatrix_x4_trans(values, &from.values[16 * k + key][8 * n + dim]);
                mma_m16n8k16_bf16(sums[n], packed, values[0], values[1]);
                mma_m16n8k16_bf16(sums[n + 1], packed, values[2], values[3]);
            }
        }
    }
};

/* Tensor cores would round float32 to TF32. Queries are read again for each tile, through L1. */
template <int Dims> struct fma_math : tile_shape<float, Dims> {
    using tile = typename tile_shape<float, Dims>::tile;
    static constexpr int VALUE_DIMS = tile_shape<float, Dims>::VALUE_DIMS;
    static constexpr int STAGES = 2, WIDE_WARPS = ATTENTION_WIDE_WARPS_FLOAT32;
    static constexpr int WEIGHT_STRIDE = TILE_KEYS + 4, WARP_SCRATCH_FLOATS = ATTENTION_WARP_ROWS * WEIGHT_STRIDE;

    const float *queries[2];
    float *row_weights; /* where the four lanes of a row pool their weights */
    int n_dims, n_keys; /* none for a lane without a row */

    __device__ __forceinline__ fma_math(const float *const (&query)[2], int head_dim, bool has_row, float *scratch)
        : queries{query[0], query[1]}, row_weights(scratch + lane_index() / 4 * WEIGHT_STRIDE),
          n_dims(has_row ? head_dim : 0), n_keys(has_row ? TILE_KEYS : 0)
    {
    }

    __device__ __forceinline__ void add_scores(const tile &from, tile_scores &scores) const
    {
#pragma unroll 1
        for (int dim = 0; dim < n_dims; dim += 4) {
            const float4 query[2] = {load4(queries[0] + dim), load4(queries[1] + dim)};
#pragma unroll
            for (int i = 0; i < TILE_KEYS / 4; i++) {
                float4 key = load4(&from.keys[i / 2 * 8 + lane_column() + i % 2][dim]);
#pragma unroll
                for (int h = 0; h < 2; h++) {
                    float &score = scores[i / 2][2 * h + i % 2];
                    score = fmaf(query[h].y, key.y, fmaf(query[h].x, key.x, score));
                    score = fmaf(query[h].w, key.w, fmaf(query[h].z, key.z, score));
                }
            }
        }
    }

    /* The barrier between tiles keeps the next tile's weights from overtaking these reads. */
    __device__ __forceinline__ void add_values(const tile &from, const tile_scores &weights,
                                               float (&sums)[VALUE_DIMS / 8][4]) const
    {
#pragma unroll
        for (int i = 0; i < TILE_KEYS / 4; i++)
            *reinterpret_cast<float2 *>(row_weights + i % 2 * 8 * WEIGHT_STRIDE + i / 2 * 8 + lane_column()) =
                make_float2(weights[i / 2][i % 2 * 2], weights[i / 2][i % 2 * 2 + 1]);
        __syncwarp();
#pragma unroll 1
        for (int key = 0; key < n_keys; key++) {
            const float weight[2] = {row_weights[key], row_weights[8 * WEIGHT_STRIDE + key]};
#pragma unroll
            for (int n = 0; n < VALUE_DIMS / 8; n++) {
                float2 value = *reinterpret_cast<const float2 *>(&from.values[key][8 * n + lane_column()]);
#pragma unroll
                for (int h = 0; h < 2; h++) {
                    sums[n][2 * h] = fmaf(weight[h], value.x, sums[n][2 * h]);
                    sums[n][2 * h + 1] = fmaf(weight[h], value.y, sums[n][2 * h + 1]);
                }
            }
        }
    }
};

/* Of a softmax in progress, in base 2. The highest score starts finite, so that keys that are all masked change no bit
 * instead of making NaN. */
struct softmax_stats {
    float highest = -FLT_MAX, total = 0.0f;
};

/* Takes a split's stats into those of the splits before it. Calling it then does the same for a sum of values. */
struct split_fold {
    float earlier_share, split_share;

    __device__ __forceinline__ split_fold(softmax_stats &earlier, softmax_stats split)
    {
        float highest = fmaxf(earlier.highest, split.highest);
        earlier_share = exp2f(earlier.highest - highest);
        split_share = exp2f(split.highest - highest);
        earlier.highest = highest;
        earlier.total = (*this)(earlier.total, split.total);
    }

    __device__ __forceinline__ float operator()(float earlier, float split) const
    {
        return fmaf(split, split_share, earlier * earlier_share);
    }
};

/* Adding zero settles the sign of a zero, which masked keys could otherwise decide. */
__device__ __forceinline__ float attended_value(float sum, softmax_stats stats)
{
    return sum * (1.0f / stats.total) + 0.0f;
}

template <int ValueDims> struct running_softmax {
    softmax_stats stats[2]; /* within a split, each lane's total covers only its own columns */
    float sums[ValueDims / 8][4] = {};

    /* Turns scores into weights, and rescales what came before them. */
    __device__ __forceinline__ void weigh(tile_scores &scores)
    {
        float shrink[2];
#pragma unroll
        for (int h = 0; h < 2; h++) {
            float highest = stats[h].highest;
#pragma unroll
            for (int n = 0; n < TILE_KEYS / 8; n++)
                highest = fmaxf(highest, fmaxf(scores[n][2 * h], scores[n][2 * h + 1]));
            highest = fmaxf(highest, __shfl_xor_sync(ALL_LANES, highest, 1));
            highest = fmaxf(highest, __shfl_xor_sync(ALL_LANES, highest, 2));
            shrink[h] = exp2f(stats[h].highest - highest);
            stats[h].highest = highest;
            stats[h].total *= shrink[h];
#pragma unroll
            for (int i = 0; i < TILE_KEYS / 4; i++) {
                float &score = scores[i / 2][2 * h + i % 2];
                score = exp2f(score - highest);
                stats[h].total += score;
            }
        }
        /* Multiplying by one changes no bit, so it does not matter which rows share the warp. */
        if (__any_sync(ALL_LANES, shrink[0] != 1.0f || shrink[1] != 1.0f)) {
#pragma unroll
            for (int i = 0; i < ValueDims / 2; i++)
                sums[i / 4][i % 4] *= shrink[i % 4 / 2];
        }
    }

    __device__ __forceinline__ void end_split()
    {
        stats[0].total = sum_lanes(stats[0].total, 4);
        stats[1].total = sum_lanes(stats[1].total, 4);
    }

    __device__ __forceinline__ void fold_in(const running_softmax &split)
    {
        const split_fold fold[2] = {{stats[0], split.stats[0]}, {stats[1], split.stats[1]}};
#pragma unroll
        for (int i = 0; i < ValueDims / 2; i++)
            sums[i / 4][i % 4] = fold[i % 4 / 2](sums[i / 4][i % 4], split.sums[i / 4][i % 4]);
    }
};
