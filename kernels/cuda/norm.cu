/* RMSNorm and LayerNorm: a block for each row, which it reads once. The block's size, and so the order of the sums,
 * depends on the width alone. */
#include "kernels/cuda/rows.cuh"

constexpr int LOADS = 4; /* in flight for each thread */
constexpr int MAX_THREADS = NORM_MAX_WIDTH / (4 * LOADS);

static __device__ float sum_block(float value, float *warp_sums)
{
    value = sum_lanes(value, WARP_LANES);
    if (threadIdx.x % WARP_LANES == 0)
        warp_sums[threadIdx.x / WARP_LANES] = value;
    __syncthreads();
    float sum = 0.0f;
    for (unsigned warp = 0; warp < blockDim.x / WARP_LANES; warp++)
        sum += warp_sums[warp];
    return sum;
}

static __device__ int column_of(int load)
{
    return 4 * (int)(load * blockDim.x + threadIdx.x);
}

static __global__ void __launch_bounds__(MAX_THREADS) norm_kernel(norm_args args)
{
    __shared__ float warp_sums[2][MAX_THREADS / WARP_LANES];
    int row = blockIdx.x;
    const float *input = static_cast<const float *>(args.input.data) + (int64_t)row * args.input.stride;

    float4 x[LOADS], weight[LOADS];
    float sum = 0.0f, squares = 0.0f;
#pragma unroll
    for (int i = 0; i < LOADS; i++) {
        bool inside = column_of(i) < args.width;
        x[i] = inside ? load4(input + column_of(i)) : make_float4(0, 0, 0, 0);
        weight[i] = inside ? load4(args.weight + column_of(i)) : make_float4(0, 0, 0, 0);
        sum += (x[i].x + x[i].y) + (x[i].z + x[i].w);
    }
    float mean = args.subtract_mean ? sum_block(sum, warp_sums[0]) / (float)args.width : 0.0f;
#pragma unroll
    for (int i = 0; i < LOADS; i++) {
        x[i] = map4([=](float value) { return value - mean; }, x[i]);
        if (column_of(i) < args.width)
            squares = add_squares(x[i], squares);
    }
    float scale = 1.0f / sqrtf(sum_block(squares, warp_sums[1]) / (float)args.width + args.epsilon);
#pragma unroll
    for (int i = 0; i < LOADS; i++) {
        if (column_of(i) >= args.width)
            continue;
        float4 y = map4([=](float value, float gain) { return value * scale * gain; }, x[i], weight[i]);
        store4(args.output, row, column_of(i), args.bias ? add4(y, load4(args.bias + column_of(i))) : y);
    }
}

cudaError_t launch_norm(const norm_args *args, cudaStream_t stream)
{
    unsigned threads = (unsigned)round_up(divide_up(args->width, 4 * LOADS), WARP_LANES);
    return launch(norm_kernel, dim3(args->n_rows), dim3(threads), 0, stream, *args);
}
