/* RMSNorm and LayerNorm: a block for each group of each row. All of its threads fetch the elements, and one team sums
 * them from shared memory in the CPU's order. */
#include "kernels/cuda/device/rows.cuh"
#include "kernels/cuda/layers/layers.h"

constexpr int SLICE = 8192, MAX_THREADS = 256;

/* `link(sum, x)` is one step of a chain. Every thread gets the result, and by then all of `input` has been read. */
template <typename Link> static __device__ __forceinline__ float sum_row(const float *input, int width, Link link)
{
    __shared__ float total;
    float *slice = dynamic_shared<float>(), sum = 0.0f;
    for (int first = 0; first < width; first += SLICE) {
        int count = min(width - first, SLICE);
#pragma unroll 4
        for (int i = 4 * threadIdx.x; i < count; i += 4 * blockDim.x)
            *reinterpret_cast<float4 *>(slice + i) = load4(input + first + i);
        __syncthreads();
        if (threadIdx.x < TEAM_LANES) {
#pragma unroll 16
            for (int i = threadIdx.x; i < count; i += TEAM_LANES)
                sum = link(sum, slice[i]);
            float all = sum_team(sum);
            if (threadIdx.x == 0)
                total = all;
        }
        __syncthreads();
    }
    return total;
}

static __global__ void __launch_bounds__(MAX_THREADS) norm_kernel(norm_args args)
{
    int row = blockIdx.x / args.n_groups, group = blockIdx.x % args.n_groups, width = args.group_width;
    const float *input = float_row(args.input, row) + group * width;
    float mean = 0.0f;
    if (args.subtract_mean)
        mean = sum_row(input, width, [](float sum, float x) { return sum + x; }) / (float)width;
    float squares = sum_row(input, width, [=](float sum, float x) { return fmaf(x - mean, x - mean, sum); });
    float scale = 1.0f / sqrtf(squares / (float)width + args.epsilon);
#pragma unroll 4
    for (int i = 4 * threadIdx.x; i < width; i += 4 * blockDim.x) {
        int at = group * args.weight_step + i;
        store4(args.output, row, group * width + i,
               map4([=](float x, float gain, float bias) { return fmaf((x - mean) * scale, gain, bias); },
                    load4(input + i), load4(args.weight + at),
                    args.bias ? load4(args.bias + at) : make_float4(0, 0, 0, 0)));
    }
}

cudaError_t launch_norm(const norm_args *args, cudaStream_t stream)
{
    unsigned threads = (unsigned)MIN(round_up(divide_up(args->group_width, 16), WARP_LANES), MAX_THREADS);
    size_t shared_bytes = MIN(args->group_width, SLICE) * sizeof(float);
    return launch(norm_kernel, dim3(args->n_rows * args->n_groups), dim3(threads), shared_bytes, stream, *args);
}
