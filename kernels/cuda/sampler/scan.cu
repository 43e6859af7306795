/* The one pass over all of the logits: applies guidance, bias, penalties and the mask, and finds each tile's peak.
 * Several blocks share a row, and each warp holds one tile in registers while the next one loads. A tile is written
 * to the row's copy only if it has changed. Warps meet only in an integer atomicMax, so the grid cannot change a
 * bit. */
#include "kernels/cuda/device/launch.cuh"
#include "kernels/cuda/sampler/tiles.cuh"

namespace
{

/* In shared memory. Thread 0 works the normalisers out. */
struct scan_state {
    sample_normaliser conditional, unconditional;
    float4 tile[STREAM_WARPS][TILE_TOKENS / RUN_TOKENS]; /* where a warp's lanes can reach each other's tokens */
};

__device__ __forceinline__ void store_tile(float4 *runs, const tile_part &part)
{
#pragma unroll
    for (int32_t i = 0; i < LANE_TOKENS; i += RUN_TOKENS)
        runs[tile_offset(i) / RUN_TOKENS] =
            make_float4(part.logit[i], part.logit[i + 1], part.logit[i + 2], part.logit[i + 3]);
}

__device__ __forceinline__ void guide(tile_part &part, const tile_part &negative, const scan_state &state, float scale)
{
#pragma unroll
    for (int32_t i = 0; i < LANE_TOKENS; i++)
        part.logit[i] = sample_guide(part.logit[i], state.conditional, negative.logit[i], state.unconditional, scale);
}

__device__ __forceinline__ void add_bias(tile_part &part, const tile_part &bias)
{
#pragma unroll
    for (int32_t i = 0; i < LANE_TOKENS; i++)
        part.logit[i] += bias.logit[i];
}

/* These two return whether the tile may have changed. */
__device__ __forceinline__ bool apply_edits(tile_part &part, const device_row &row, int32_t tile, float4 *runs)
{
    int32_t first = row.first_edit[tile], end = row.first_edit[tile + 1];
    if (first == end)
        return false;
    store_tile(runs, part);
    __syncwarp();
    for (int32_t i = first + lane_index(); i < end; i += WARP_LANES) {
        token_edit edit = row.edits[i];
        float *logit = reinterpret_cast<float *>(runs) + edit.token % TILE_TOKENS;
        *logit = sample_edit(*logit, &edit, &row.knobs);
    }
    __syncwarp();
#pragma unroll
    for (int32_t i = 0; i < LANE_TOKENS; i += RUN_TOKENS)
        set_run(part, i, runs[tile_offset(i) / RUN_TOKENS]);
    return true;
}

__device__ __forceinline__ bool apply_mask(tile_part &part, const uint32_t *mask, int32_t tile)
{
    uint32_t allowed = 0;
#pragma unroll
    for (int32_t i = 0; i < LANE_TOKENS; i += RUN_TOKENS) {
        uint32_t token = tile * TILE_TOKENS + tile_offset(i);
        allowed |= (__ldg(mask + token / 32) >> token % 32 & ((1u << RUN_TOKENS) - 1)) << i;
    }
    if (__all_sync(WHOLE_WARP, allowed == (1u << LANE_TOKENS) - 1))
        return false;
#pragma unroll
    for (int32_t i = 0; i < LANE_TOKENS; i++)
        part.logit[i] = allowed >> i & 1 ? part.logit[i] : -INFINITY;
    return true;
}

template <bool GUIDES>
__device__ __forceinline__ bool edit_tile(tile_part &part, const device_row &row, int32_t tile, int32_t n_vocab,
                                          scan_state &state)
{
    bool changed = row.guided || row.dense_bias || row.stops_for_hook;
    if (GUIDES && row.guided)
        guide(part, fetch_tile(row.view[VIEW_NEGATIVE].logits, tile, n_vocab), state, row.knobs.cfg_scale);
    if (row.dense_bias)
        add_bias(part, trim_tile(fetch_tile(row.dense_bias, tile, n_vocab), tile, n_vocab));
    if (row.edits)
        changed |= apply_edits(part, row, tile, state.tile[warp_index()]);
    if (row.mask)
        changed |= apply_mask(part, row.mask, tile);
    return changed;
}

__device__ __forceinline__ uint32_t find_peak(const tile_part &part)
{
    uint32_t peak = 0;
#pragma unroll
    for (int32_t i = 0; i < LANE_TOKENS; i++)
        peak = max(peak, sample_key(part.logit[i]));
    return __reduce_max_sync(WHOLE_WARP, peak);
}

__device__ __forceinline__ void record_peak(const logit_view &view, int32_t tile, uint32_t peak, uint64_t &best)
{
    if (lane_index() == 0)
        view.peak[tile] = peak;
    best = larger(best, sample_standing(peak, tile));
}

/* Guidance works in doubles. A batch without it has registers for a third more warps, and so more loads in flight. */
template <bool GUIDES>
__global__ void __launch_bounds__(STREAM_THREADS, GUIDES ? 3 : 4)
    sampler_scan(sampler_batch batch, const view_task *tasks, int32_t n_parts)
{
    __shared__ __align__(16) scan_state state;
    const view_task task = tasks[blockIdx.x / n_parts];
    device_row &row = batch.row[task.row];
    logit_view &view = row.view[task.view], &raw = row.view[VIEW_RAW];
    const bool edits = task.view == VIEW_EDITED;
    const float *logits = view.logits;
    const tile_stride stride = stream_stride(n_parts);
    tile_part next = fetch_tile(logits, stride.first, batch.n_vocab);

    if (row.tally && task.view == row.drawn_view)
        for (int32_t bin = stride.first * WARP_LANES + lane_index(); bin < TALLY_BINS; bin += stride.step * WARP_LANES)
            row.tally[bin] = 0;
    if (GUIDES && edits && row.guided) {
        if (threadIdx.x == 0) {
            state.conditional = softmax_normaliser(raw);
            state.unconditional = softmax_normaliser(row.view[VIEW_NEGATIVE]);
        }
        __syncthreads();
    }

    uint64_t best = 0, raw_best = 0;
    for (int32_t tile = stride.first; tile < batch.n_tiles; tile += stride.step) {
        tile_part part = trim_tile(next, tile, batch.n_vocab);
        if (tile + stride.step < batch.n_tiles)
            next = fetch_tile(logits, tile + stride.step, batch.n_vocab);
        uint32_t peak = find_peak(part);
        if (task.with_raw)
            record_peak(raw, tile, peak, raw_best);
        bool changed = edits && edit_tile<GUIDES>(part, row, tile, batch.n_vocab, state);
        if (changed) {
            peak = find_peak(part);
            if (peak > 0 || row.stops_for_hook)
                store_tile(reinterpret_cast<float4 *>(view.copy + tile * TILE_TOKENS), part);
        }
        if (edits && lane_index() == 0)
            view.copied[tile] = changed;
        record_peak(view, tile, peak, best);
    }
    if (lane_index() == 0) {
        atomicMax(atomic_word(&view.best), (unsigned long long)best);
        if (task.with_raw)
            atomicMax(atomic_word(&raw.best), (unsigned long long)raw_best);
    }
}

} // namespace

cudaError_t launch_sampler_scan(sampler_batch batch, const view_task *tasks, int32_t n_tasks, cudaStream_t stream)
{
    stream_grid grid = plan_stream_grid(batch, n_tasks, 12);
    return launch(batch.has_guidance ? sampler_scan<true> : sampler_scan<false>, n_tasks * grid.n_parts, grid.n_threads,
                  0, stream, batch, tasks, grid.n_parts);
}
