/* The route op: a block for each row. It chooses as `route_row` does, but each expert finds its own place by counting
 * those that beat it. */
#include "kernels/cuda/device/rows.cuh"
#include "kernels/cuda/layers/layers.h"

constexpr int MAX_THREADS = 256;

/* The first of equals wins. A NaN, which only a damaged correction gives, would share a place, so it comes last. */
static __device__ int place_of(const float *merit, int count, int index)
{
    float own = fmaxf(merit[index], -INFINITY);
    int place = 0;
#pragma unroll 8
    for (int i = 0; i < count; i++) {
        float rival = fmaxf(merit[i], -INFINITY);
        place += rival > own || (rival == own && i < index);
    }
    return place;
}

static __device__ void close_groups(const routing &routing, float *merit, float *group_merit)
{
    int size = routing.n_experts / routing.n_groups;
    for (int group = threadIdx.x; group < routing.n_groups; group += blockDim.x)
        group_merit[group] = routing_group_merit(merit + group * size, size);
    __syncthreads();
    for (int i = threadIdx.x; i < routing.n_experts; i += blockDim.x)
        if (place_of(group_merit, routing.n_groups, i / size) >= routing.n_open_groups)
            merit[i] = -INFINITY;
    __syncthreads();
}

static __global__ void __launch_bounds__(MAX_THREADS) route_kernel(route_args args)
{
    const routing &routing = args.routing;
    int n_experts = routing.n_experts;
    float *logits = dynamic_shared<float>(), *merit = logits + n_experts, *routes = merit + n_experts;
    bool are_finite = true;
    for (int i = threadIdx.x; i < n_experts; i += blockDim.x) {
        logits[i] = float_row(args.operands.input, blockIdx.x)[i];
        merit[i] = routing_merit(&routing, logits, i);
        are_finite &= routing_is_finite(logits[i]);
    }
    are_finite = __syncthreads_and(are_finite);
    if (routing.n_groups > routing.n_open_groups)
        close_groups(routing, merit, routes + 2 * routing.n_chosen);
    for (int i = threadIdx.x; i < n_experts; i += blockDim.x) {
        int place = place_of(merit, n_experts, i);
        if (place < routing.n_chosen)
            routes[place] = (float)i;
    }
    __syncthreads();
    if (threadIdx.x == 0)
        routing_weigh(&routing, logits, are_finite, routes);
    __syncthreads();
    for (int i = threadIdx.x; i < 2 * routing.n_chosen; i += blockDim.x)
        float_row(args.operands.output, blockIdx.x)[i] = routes[i];
    for (int i = threadIdx.x; i < routing.n_chosen; i += blockDim.x)
        args.experts[(int64_t)blockIdx.x * args.experts_stride + i] = (uint16_t)routes[i];
}

cudaError_t launch_route(const route_args *args, cudaStream_t stream)
{
    const routing &routing = args->routing;
    unsigned threads = (unsigned)MIN(round_up(routing.n_experts, WARP_LANES), MAX_THREADS);
    size_t shared_bytes = (2 * routing.n_experts + 2 * routing.n_chosen + routing.n_groups) * sizeof(float);
    return launch(route_kernel, dim3(args->operands.n_rows), dim3(threads), shared_bytes, stream, *args);
}
