/* Launching attention, and the kernel that folds its partial results. */
#include "kernels/cuda/attention/unit.cuh"

/* Caches of other shapes may share a kernel, so each may have all that the device has. */
cudaError_t attention_prepare(const kv_cache *cache, int32_t shared_bytes)
{
    cudaError_t status = allow_dynamic_shared(attention_choose(cache, true, shared_bytes).function, shared_bytes);
    return status == cudaSuccess
               ? allow_dynamic_shared(attention_choose(cache, false, shared_bytes).function, shared_bytes)
               : status;
}

cudaError_t launch_attention(const attention_args *args, bool is_wide, int32_t shared_bytes, int32_t n_blocks,
                             cudaStream_t stream)
{
    attention_kernel kernel = attention_choose(&args->cache, is_wide, shared_bytes);
    return launch(kernel.function, dim3(n_blocks), dim3(kernel.n_threads), kernel.shared_bytes, stream, *args, is_wide);
}

constexpr int MERGE_LOADS = 8; /* in flight: the fold is a chain, but its loads are not */

template <bool IsExact> static __global__ void merge_kernel(attention_args args)
{
    const int column = 4 * thread_in_row(), head = column / args.cache.value_dim;
    if (head >= args.n_heads)
        return;
    for (int index = blockIdx.x; index < args.work->merges.count; index += gridDim.x) {
        const merge_item item = items_of<merge_item>(args.work->merges)[index];
        softmax_stats all = stats_of_sink<IsExact>(args, head);
        float4 sums = make_float4(0, 0, 0, 0);
        for (int first = 0; first < item.n_splits; first += MERGE_LOADS) {
            float2 stats[MERGE_LOADS];
            float4 values[MERGE_LOADS];
#pragma unroll
            for (int i = 0; i < MERGE_LOADS; i++) {
                int64_t first_head = (int64_t)(item.first_partial + min(first + i, item.n_splits - 1)) * args.n_heads;
                stats[i] = reinterpret_cast<const float2 *>(args.partial_stats)[first_head + head];
                values[i] = load4(args.partial_values + first_head * args.cache.value_dim + column);
            }
#pragma unroll
            for (int i = 0; i < MERGE_LOADS; i++)
                if (first + i < item.n_splits)
                    sums = map4(split_fold<IsExact>(all, {stats[i].x, stats[i].y}), sums, values[i]);
        }
        float inverse_total = 1.0f / all.total;
        store4(args.output, item.token, column,
               map4([=](float sum) { return attended_value(sum, inverse_total); }, sums));
    }
}

cudaError_t launch_attention_merge(const attention_args *args, int32_t n_blocks, cudaStream_t stream)
{
    auto kernel = args->cache.is_bfloat16 ? merge_kernel<false> : merge_kernel<true>;
    return launch_on_rows(kernel, n_blocks, args->n_heads * args->cache.value_dim / 4, stream, *args);
}
