#include "kernels/cuda/product/probe.h"

#include "kernels/cuda/device/rows.cuh"

constexpr int THREADS = 128;

static __global__ void fill_kernel(probe_area area, uint32_t seed)
{
    for (int row = blockIdx.x; row < area.n_rows; row += gridDim.x) {
        uint32_t like = row % area.period;
        for (int column = 4 * threadIdx.x; column < area.width; column += 4 * THREADS)
            store4(area.rows, row, column,
                   make_float4(probe_value(seed, like, column), probe_value(seed, like, column + 1),
                               probe_value(seed, like, column + 2), probe_value(seed, like, column + 3)));
    }
}

cudaError_t launch_probe_fill(const probe_area *area, uint32_t seed, cudaStream_t stream)
{
    return launch(fill_kernel, dim3(area->n_blocks), dim3(THREADS), 0, stream, *area, seed);
}

static __global__ void compare_kernel(probe_area area, const float *expected, uint32_t *differs)
{
    uint32_t difference = 0;
    for (int row = blockIdx.x; row < area.n_rows; row += gridDim.x) {
        const float *like = expected + (int64_t)(row % area.period) * area.rows.stride;
        for (int column = 4 * threadIdx.x; column < area.width; column += 4 * THREADS) {
            float4 a = load4(area.rows, row, column), b = load4(like + column);
            difference |= (__float_as_uint(a.x) ^ __float_as_uint(b.x)) |
                          (__float_as_uint(a.y) ^ __float_as_uint(b.y)) |
                          (__float_as_uint(a.z) ^ __float_as_uint(b.z)) | (__float_as_uint(a.w) ^ __float_as_uint(b.w));
        }
    }
    if (difference)
        atomicOr(differs, 1u);
}

cudaError_t launch_probe_compare(const probe_area *area, const float *expected, uint32_t *differs, cudaStream_t stream)
{
    return launch(compare_kernel, dim3(area->n_blocks), dim3(THREADS), 0, stream, *area, expected, differs);
}
