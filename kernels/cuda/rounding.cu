/* --quantization: rounds a float32 matrix to the very codes and scales that kernels/cpu/pack.c chooses, which says why
 * it does so. A thread takes a group. */
#include "kernels/cuda/convert.h"
#include "kernels/cuda/device/rows.cuh"

constexpr int THREADS = 128, INT8_SCALES_TRIED = 4, INT4_SCALES_TRIED = 7;
constexpr float INTEGER_ROUNDER = 0x1.8p23f, LEAST_GROUP_SIZE = 0x1p-100f;
using weight_group = float[ROUNDED_GROUP];

static __device__ __forceinline__ float nearest_product(float x, float factor)
{
    return fmaf(x, factor, INTEGER_ROUNDER) - INTEGER_ROUNDER;
}

static __device__ __forceinline__ float choose_int8_scale(const weight_group &weights)
{
    float largest = LEAST_GROUP_SIZE;
#pragma unroll
    for (float weight : weights)
        largest = fmaxf(fabsf(weight), largest);
    uint32_t bits = (__float_as_uint(largest / INT8_MAX) + 0xffff) & 0xffff0000;
    float least = __uint_as_float(bits), best = NAN, best_error = INFINITY;
#pragma unroll 1
    for (int i = 0; i < INT8_SCALES_TRIED; i++, bits += 0x10000) {
        float scale = __uint_as_float(bits), inverse = 1.0f / scale, ratio = scale / least, sum = 0.0f;
#pragma unroll
        for (float weight : weights) {
            float error = fmaf(weight, inverse, -nearest_product(weight, inverse));
            sum = fmaf(error, error, sum);
        }
        sum *= ratio * ratio;
        best = sum < best_error ? scale : best;
        best_error = sum < best_error ? sum : best_error;
    }
    return best;
}

static __device__ __forceinline__ float nearest_int4(float weight, float inverse)
{
    return fminf(fmaxf(nearest_product(weight, inverse), -8.0f), 7.0f);
}

static __device__ __forceinline__ float choose_int4_scale(const weight_group &weights)
{
    float extreme = LEAST_GROUP_SIZE, best = NAN, best_gain = -1.0f;
#pragma unroll
    for (float weight : weights)
        extreme = fabsf(extreme) < fabsf(weight) ? weight : extreme;
    float inverse = 1.0f / extreme;
#pragma unroll 1
    for (int i = 0; i < INT4_SCALES_TRIED; i++) {
        float extreme_level = i == 0   ? -8.0f
                              : i == 1 ? -8.8f
                              : i == 2 ? -8.4f
                              : i == 3 ? -7.6f
                              : i == 4 ? -7.2f
                              : i == 5 ? -6.8f
                                       : 7.0f;
        float products = 0.0f, squares = 0x1p-20f;
#pragma unroll
        for (float weight : weights) {
            float level = nearest_int4(weight * inverse, extreme_level);
            products = fmaf(level, weight * inverse, products);
            squares = fmaf(level, level, squares);
        }
        float scale = products / squares, gain = scale * products;
        best = best_gain < gain ? scale : best;
        best_gain = best_gain < gain ? gain : best_gain;
    }
    return bfloat16_to_float(bfloat16_from_float(best * extreme));
}

static __global__ void __launch_bounds__(THREADS) rounding_kernel(rounding_args args)
{
    const coded_part &part = args.part;
    const int64_t index = (int64_t)blockIdx.x * THREADS + threadIdx.x, row = index / part.n_groups;
    const int first = (int)(index % part.n_groups) * ROUNDED_GROUP;
    if (row >= part.n_rows)
        return;
    weight_group weights;
#pragma unroll
    for (int i = 0; i < ROUNDED_GROUP; i++)
        weights[i] = first + i < args.floats.stride ? float_row(args.floats, row)[first + i] : 0.0f;
    const bool is_int8 = part.bits == 8;
    const float scale = is_int8 ? choose_int8_scale(weights) : choose_int4_scale(weights);
    const float inverse = fabsf(scale) > 0 ? 1.0f / scale : 0.0f;
    reinterpret_cast<uint16_t *>(part.scales)[index] = (uint16_t)(__float_as_uint(scale) >> 16);

    uint32_t quads[ROUNDED_GROUP / 4] = {};
#pragma unroll
    for (int i = 0; i < ROUNDED_GROUP; i++) {
        float level = is_int8 ? nearest_product(weights[i], inverse) : nearest_int4(weights[i], inverse);
        quads[i / 4] |= (__float_as_uint(level + (INTEGER_ROUNDER + (float)part.zero)) & 0xff) << i % 4 * 8;
    }
#pragma unroll
    for (int q = 0; q < ROUNDED_GROUP / 4; q += 4) {
        const int64_t unit = row * part.n_units + (first + 4 * q) / UNIT_CODES;
        if (first + 4 * q >= args.floats.stride)
            break;
        if (is_int8)
            reinterpret_cast<uint4 *>(part.codes)[unit] =
                make_uint4(quads[q], quads[q + 1], quads[q + 2], quads[q + 3]);
        else
            reinterpret_cast<uint2 *>(part.codes)[unit] =
                make_uint2(quads[q] | quads[q + 1] << 4, quads[q + 2] | quads[q + 3] << 4);
    }
}

cudaError_t launch_rounding(const rounding_args *args, cudaStream_t stream)
{
    dim3 grid((unsigned)divide_up((int64_t)args->part.n_rows * args->part.n_groups, THREADS));
    return launch(rounding_kernel, grid, dim3(THREADS), 0, stream, *args);
}
