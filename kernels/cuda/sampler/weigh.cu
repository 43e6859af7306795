/* The second pass, for the views whose total weight is needed, since weights are relative to the largest logit that
 * the scan found. It leaves out the tiles that weigh nothing. Weights and the tally are integers, so they can be
 * added by atomics in any order. */
#include "kernels/cuda/device/launch.cuh"
#include "kernels/cuda/sampler/tally.cuh"
#include "kernels/cuda/sampler/tiles.cuh"

namespace
{

/* `counts` is the block's own tally, or NULL. */
__device__ __forceinline__ uint64_t weigh_part(const tile_part &part, sample_curve curve, uint32_t *counts)
{
    uint64_t sum = 0;
#pragma unroll
    for (int32_t i = 0; i < LANE_TOKENS; i++) {
        float weight = sample_unrounded_weight(part.logit[i], curve);
        sum += (uint64_t)weight;
        if (counts && tally_bin(weight) > 0)
            atomicAdd(&counts[tally_bin(weight)], 1u);
    }
    return sum;
}

__global__ void __launch_bounds__(STREAM_THREADS, 4)
    sampler_weigh(sampler_batch batch, const view_task *tasks, int32_t n_parts)
{
    __shared__ uint32_t counts[TALLY_BINS];
    /* Backwards, to begin with the rows that the scan left in the L2 cache. */
    const view_task task = tasks[(gridDim.x - 1 - blockIdx.x) / n_parts];
    device_row &row = batch.row[task.row];
    logit_view &view = row.view[task.view];
    if (largest_key(view) == 0 || largest_key(view) >= SAMPLE_KEY_INFINITY)
        return;
    const sample_curve curve = sample_curve_for(largest_logit(view), task.for_softmax ? 1.0f : row.knobs.temperature);
    uint64_t *mass = task.for_draw ? row.mass : nullptr;
    uint32_t *tally = task.for_draw ? row.tally : nullptr;
    if (tally) {
        for (int32_t bin = threadIdx.x; bin < TALLY_BINS; bin += blockDim.x)
            counts[bin] = 0;
        __syncthreads();
    }

    uint64_t total = 0;
    auto has_weight = [&](int32_t tile, uint32_t peak) {
        bool weighs = sample_weight(sample_key_logit(peak), curve) > 0;
        if (mass && !weighs)
            mass[tile] = 0;
        return weighs;
    };
    visit_tiles(batch, view, stream_stride(n_parts), has_weight, [&](int32_t tile, const tile_part &part) {
        uint64_t sum = warp_sum_short(weigh_part(part, curve, tally ? counts : nullptr));
        if (mass && lane_index() == 0)
            mass[tile] = sum;
        total += sum;
    });
    if (lane_index() == 0 && task.for_softmax)
        atomicAdd(atomic_word(&view.softmax_total), (unsigned long long)total);
    if (lane_index() == 0 && task.for_draw)
        atomicAdd(atomic_word(&row.total), (unsigned long long)total);

    if (tally) {
        __syncthreads();
        for (int32_t bin = threadIdx.x; bin < TALLY_BINS; bin += blockDim.x)
            if (counts[bin] > 0)
                atomicAdd(&tally[bin], counts[bin]);
    }
}

} // namespace

cudaError_t launch_sampler_weigh(sampler_batch batch, const view_task *tasks, int32_t n_tasks, cudaStream_t stream)
{
    /* Fewer blocks than the scan has, since each one may have a tally to merge. */
    stream_grid grid = plan_stream_grid(batch, n_tasks, 8);
    return launch(sampler_weigh, n_tasks * grid.n_parts, grid.n_threads, 0, stream, batch, tasks, grid.n_parts);
}
