/* Device-side access to `struct rows`, four elements at a time. The test of the element type is uniform, and these
 * kernels wait for memory, so it is cheaper than a second copy of each. */
#pragma once

#include "kernels/cuda/device/rows.h"

#include "kernels/cuda/device/launch.cuh"
#include "kernels/cuda/device/ptx.cuh"
#include "kernels/portable_math.h"

constexpr int WARP_LANES = 32;
constexpr unsigned ALL_LANES = 0xffffffffu;

__device__ __forceinline__ float4 load4(const float *values)
{
    return *reinterpret_cast<const float4 *>(values);
}

__device__ __forceinline__ float4 load4_at(const rows &from, int64_t at)
{
    if (!from.is_bfloat16)
        return load4(static_cast<const float *>(from.data) + at);
    uint2 pairs = *reinterpret_cast<const uint2 *>(static_cast<const uint16_t *>(from.data) + at);
    return make_float4(__uint_as_float(pairs.x << 16), __uint_as_float(pairs.x & 0xffff0000u),
                       __uint_as_float(pairs.y << 16), __uint_as_float(pairs.y & 0xffff0000u));
}

__device__ __forceinline__ float4 load4(const rows &from, int64_t row, int column)
{
    return load4_at(from, row * from.stride + column);
}

__device__ __forceinline__ float load1_at(const rows &from, int64_t at)
{
    return from.is_bfloat16 ? bfloat16_to_float(static_cast<const uint16_t *>(from.data)[at])
                            : static_cast<const float *>(from.data)[at];
}

__device__ __forceinline__ float4 gather4(const rows &from, int64_t start, const int32_t *column)
{
    return make_float4(load1_at(from, start + column[0]), load1_at(from, start + column[1]),
                       load1_at(from, start + column[2]), load1_at(from, start + column[3]));
}

__device__ __forceinline__ void store4(const rows &to, int64_t row, int column, float4 values)
{
    int64_t at = row * to.stride + column;
    if (to.is_bfloat16)
        *reinterpret_cast<uint2 *>(static_cast<uint16_t *>(to.data) + at) =
            make_uint2(pack_bf16x2(values.x, values.y), pack_bf16x2(values.z, values.w));
    else
        *reinterpret_cast<float4 *>(static_cast<float *>(to.data) + at) = values;
}

__device__ __forceinline__ void store1(const rows &to, int64_t row, int column, float value)
{
    int64_t at = row * to.stride + column;
    if (to.is_bfloat16)
        static_cast<uint16_t *>(to.data)[at] = (uint16_t)pack_bf16x2(value, 0.0f);
    else
        static_cast<float *>(to.data)[at] = value;
}

/* Of rows that are known to be float32, as is every value that anything but a product reads. */
__device__ __forceinline__ float *float_row(const rows &of, int64_t row)
{
    return static_cast<float *>(of.data) + row * of.stride;
}

/* Applies a scalar function across its float4 arguments. */
template <typename Function, typename... Vectors> __device__ __forceinline__ float4 map4(Function f, Vectors... v)
{
    return make_float4(f(v.x...), f(v.y...), f(v.z...), f(v.w...));
}

__device__ __forceinline__ float4 add4(float4 a, float4 b)
{
    return map4([](float x, float y) { return x + y; }, a, b);
}

/* Four links of a chain of FMAs. */
__device__ __forceinline__ float add_products(float4 a, float4 b, float sum)
{
    return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
}

/* Over each aligned run of `n_lanes`, a power of two. Every lane of a run gets the same bits. */
__device__ __forceinline__ float sum_lanes(float value, int n_lanes)
{
    for (int distance = 1; distance < n_lanes; distance *= 2)
        value += __shfl_xor_sync(ALL_LANES, value, distance);
    return value;
}

/* The CPU sums a row in 16 chains, by the element's index modulo 16. Half a warp, a *team*, does the same. */
constexpr int TEAM_LANES = 16;

__device__ __forceinline__ int team_lane()
{
    return (int)(threadIdx.x % TEAM_LANES);
}

__device__ __forceinline__ unsigned team_mask()
{
    return 0xffffu << (threadIdx.x & TEAM_LANES);
}

/* In the order of the CPU's `vec_sum`. Every lane gets the same bits. */
__device__ __forceinline__ float sum_team(float value)
{
#pragma unroll
    for (int distance = TEAM_LANES / 2; distance > 0; distance /= 2)
        value += __shfl_xor_sync(team_mask(), value, distance);
    return value;
}

__device__ __forceinline__ float activate(activation which, float x)
{
    if (which == ACTIVATION_NONE)
        return x;
    return which == ACTIVATION_GELU ? portable_gelu(x) : portable_times_sigmoid(which == ACTIVATION_SILU ? x : 1.0f, x);
}

/* For a kernel that gives each row `n_threads`: the row is blockIdx.x, and the thread is `thread_in_row()`. */
template <typename Args>
cudaError_t launch_on_rows(void (*kernel)(Args), int n_rows, int n_threads, cudaStream_t stream, const Args &args)
{
    unsigned block = (unsigned)MIN(round_up(n_threads, WARP_LANES), 256);
    return launch(kernel, dim3(n_rows, (unsigned)divide_up(n_threads, block)), dim3(block), 0, stream, args);
}

__device__ __forceinline__ int thread_in_row()
{
    return (int)(blockIdx.y * blockDim.x + threadIdx.x);
}
