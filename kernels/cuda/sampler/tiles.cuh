/* A tile of logits in a warp's registers, and the walk over a view's tiles. */
#pragma once

#include "kernels/cuda/sampler/batch.h"
#include "kernels/cuda/sampler/block.cuh"
#include "kernels/sample_math.h"

/* A lane holds runs of four tokens, so that each load of the warp is 512 consecutive bytes. */
constexpr int32_t RUN_TOKENS = 4, LANE_TOKENS = TILE_TOKENS / WARP_LANES;

struct tile_part {
    float logit[LANE_TOKENS];
};

/* Where in its tile this lane's i-th token lies. */
static __device__ __forceinline__ int32_t tile_offset(int32_t i)
{
    return (i / RUN_TOKENS * WARP_LANES + lane_index()) * RUN_TOKENS + i % RUN_TOKENS;
}

static __device__ __forceinline__ void set_run(tile_part &part, int32_t first, float4 run)
{
    part.logit[first] = run.x;
    part.logit[first + 1] = run.y;
    part.logit[first + 2] = run.z;
    part.logit[first + 3] = run.w;
}

/* Only issues the loads. `row` is readable up to a whole run; `trim_tile` must follow before the values are used. */
static __device__ __forceinline__ tile_part fetch_tile(const float *row, int32_t tile, int32_t n_vocab)
{
    tile_part part;
#pragma unroll
    for (int32_t i = 0; i < LANE_TOKENS; i += RUN_TOKENS) {
        int32_t token = tile * TILE_TOKENS + tile_offset(i);
        set_run(part, i, token < n_vocab ? __ldcg(reinterpret_cast<const float4 *>(row + token)) : float4{});
    }
    return part;
}

/* Puts minus infinity beyond the vocabulary. */
static __device__ __forceinline__ tile_part trim_tile(tile_part part, int32_t tile, int32_t n_vocab)
{
    int32_t n_real = n_vocab - tile * TILE_TOKENS;
    if (n_real < TILE_TOKENS) {
#pragma unroll
        for (int32_t i = 0; i < LANE_TOKENS; i++)
            part.logit[i] = tile_offset(i) < n_real ? part.logit[i] : -INFINITY;
    }
    return part;
}

static __device__ __forceinline__ uint32_t largest_key(const logit_view &view)
{
    return (uint32_t)(view.best >> 32);
}

static __device__ __forceinline__ float largest_logit(const logit_view &view)
{
    return sample_standing_logit(view.best);
}

static __device__ __forceinline__ sample_normaliser softmax_normaliser(const logit_view &view)
{
    return sample_normaliser_for(largest_logit(view), 1.0f, view.softmax_total);
}

static __device__ __forceinline__ float view_logit(const logit_view &view, int32_t token)
{
    return (view.copied && view.copied[token / TILE_TOKENS] ? view.copy : view.logits)[token];
}

/* This warp's place among those that share a row. They take tiles in turn, because the likely tokens of a real
 * vocabulary crowd into its first tiles. */
struct tile_stride {
    int32_t first, step;
};

/* Calls `wanted(tile, peak)` in one lane for each of this warp's tiles, and `visit(tile, part)` in every lane for the
 * tiles that it accepts. The next tile's loads are in flight during each visit. */
template <typename Wanted, typename Visit>
static __device__ __forceinline__ void visit_tiles(const sampler_batch &batch, const logit_view &view,
                                                   tile_stride stride, Wanted wanted, Visit visit)
{
    for (int32_t base = stride.first; base < batch.n_tiles; base += WARP_LANES * stride.step) {
        int32_t own = base + lane_index() * stride.step;
        bool is_copied = own < batch.n_tiles && view.copied && view.copied[own];
        uint32_t pending = __ballot_sync(WHOLE_WARP, own < batch.n_tiles && wanted(own, view.peak[own]));
        if (!pending)
            continue;
        uint32_t copied = view.copied ? __ballot_sync(WHOLE_WARP, is_copied) : 0;
        auto fetch_first_pending = [&] {
            int32_t lane = __ffs(pending) - 1;
            return fetch_tile(copied >> lane & 1 ? view.copy : view.logits, base + lane * stride.step, batch.n_vocab);
        };
        tile_part next = fetch_first_pending();
        while (pending) {
            int32_t tile = base + (__ffs(pending) - 1) * stride.step;
            tile_part part = trim_tile(next, tile, batch.n_vocab);
            pending &= pending - 1;
            if (pending)
                next = fetch_first_pending();
            visit(tile, part);
        }
    }
}

/* The streaming kernels' grid: `n_parts` consecutive blocks for each task. */
constexpr int32_t STREAM_WARPS = 8, STREAM_THREADS = STREAM_WARPS * WARP_LANES;

struct stream_grid {
    int32_t n_parts, n_threads;
};

/* Splits rows until the chip has `blocks_each` blocks for every multiprocessor, or a warp is down to two tiles. */
static inline stream_grid plan_stream_grid(const sampler_batch &batch, int32_t n_tasks, int32_t blocks_each)
{
    int32_t most_warps = batch.n_tiles > 3 ? batch.n_tiles / 2 : 1;
    int32_t n_warps = most_warps < STREAM_WARPS ? 1 : STREAM_WARPS;
    int32_t most_parts = most_warps < STREAM_WARPS ? 1 : most_warps / STREAM_WARPS;
    int32_t n_parts = (batch.n_multiprocessors * blocks_each + n_tasks - 1) / n_tasks;
    return {n_parts < most_parts ? n_parts : most_parts, n_warps * WARP_LANES};
}

static __device__ __forceinline__ tile_stride stream_stride(int32_t n_parts)
{
    return {(int32_t)(blockIdx.x % n_parts) * warp_count() + warp_index(), n_parts * warp_count()};
}
