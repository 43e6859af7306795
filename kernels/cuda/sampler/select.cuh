/* Exact selection by one block: the standing at which a view's tokens, best first, reach a count or a mass.
 *
 * A band of standings is known to hold that boundary. One pass, the sieve, sums up what lies above the band and gathers
 * the band itself into shared memory, where a radix select finishes. A band that is too full is first narrowed by the
 * same radix step over the tiles. All amounts are integers, so the order in which threads arrive changes nothing. */
#pragma once

#include "kernels/cuda/sampler/tiles.cuh"

constexpr uint64_t LOWEST_FINITE_STANDING = 1ull << 32;
constexpr int32_t MOST_RADIX_BINS = 1024;

/* Both ends are in it. */
struct band {
    uint64_t low, high;
};

static __device__ __forceinline__ bool band_holds(band range, uint64_t standing)
{
    return standing >= range.low && standing <= range.high;
}

/* Empty, with the standings from `cut` up above it. */
static __device__ __forceinline__ band band_under(uint64_t cut)
{
    return {cut, cut - 1};
}

static __device__ __forceinline__ band whole_band(const logit_view &view)
{
    return {LOWEST_FINITE_STANDING, view.best | UINT32_MAX};
}

/* In shared memory. */
struct selection {
    block_scratch scratch;
    logit_view view;
    sample_curve curve;
    uint64_t *mass; /* [n_tiles]: where the sieve puts each tile's weight above the band; NULL weighs nothing */

    /* What the last sieve found. */
    band sieved;
    uint64_t count_above, mass_above;
    int32_t count; /* in the band; the shortlist is incomplete if this exceeds its size */
    uint64_t shortlist[SHORTLIST_TOKENS];

    /* Shared memory has no 64-bit atomic addition, short of a compare-and-swap loop. */
    uint32_t bin_low[MOST_RADIX_BINS], bin_high[MOST_RADIX_BINS];
};

/* Threads for a row's block: a warp for every 16 tiles, and two blocks to a multiprocessor once there are too many. */
static inline int32_t plan_row_threads(const sampler_batch &batch)
{
    int32_t most = batch.n_rows > batch.n_multiprocessors ? MOST_BLOCK_THREADS / 2 : MOST_BLOCK_THREADS;
    int32_t n_threads = WARP_LANES;
    while (n_threads < most && n_threads / WARP_LANES * 32 <= batch.n_tiles)
        n_threads *= 2;
    return n_threads;
}

static __device__ __forceinline__ void begin_selection(selection &state, const logit_view &view, float temperature,
                                                       uint64_t *mass)
{
    if (threadIdx.x == 0) {
        state.view = view;
        state.curve = sample_curve_for(largest_logit(view), temperature);
        state.mass = mass;
    }
    __syncthreads();
}

static __device__ __forceinline__ uint64_t standing_weight(const selection &state, uint64_t standing)
{
    return sample_weight(sample_standing_logit(standing), state.curve);
}

static __device__ __forceinline__ uint64_t part_standing(const tile_part &part, int32_t tile, int32_t i)
{
    return sample_standing(sample_key(part.logit[i]), tile * TILE_TOKENS + tile_offset(i));
}

/* The three sources of standings. Each calls `take` once, in some thread, for each of its standings in a band. */

struct peak_source {
    const uint32_t *peak;
    int32_t n_tiles;

    template <typename Take> __device__ __forceinline__ void each(band range, Take take) const
    {
#pragma unroll 1
        for (int32_t tile = threadIdx.x; tile < n_tiles; tile += blockDim.x)
            if (uint64_t standing = sample_standing(peak[tile], tile); band_holds(range, standing))
                take(standing);
    }
};

struct shortlist_source {
    const selection &state;

    template <typename Take> __device__ __forceinline__ void each(band range, Take take) const
    {
#pragma unroll 1
        for (int32_t i = threadIdx.x; i < state.count; i += blockDim.x)
            if (band_holds(range, state.shortlist[i]))
                take(state.shortlist[i]);
    }
};

struct tile_source {
    const sampler_batch &batch;
    const logit_view &view;

    template <typename Take> __device__ __forceinline__ void each(band range, Take take) const
    {
        auto reaches_band = [&](int32_t, uint32_t peak) { return peak >= range.low >> 32; };
        visit_tiles(batch, view, {warp_index(), warp_count()}, reaches_band, [&](int32_t tile, const tile_part &part) {
#pragma unroll
            for (int32_t i = 0; i < LANE_TOKENS; i++)
                if (uint64_t standing = part_standing(part, tile, i); band_holds(range, standing))
                    take(standing);
        });
    }
};

enum measure { BY_COUNT, BY_MASS };

/* One radix step: the part of the band in which its standings reach `goal`. Takes what lies above off `goal`. */
template <measure MEASURE, typename Source>
static __device__ __forceinline__ band narrow(selection &state, Source source, band range, uint64_t &goal)
{
    int32_t n_bins = min(4 * (int32_t)blockDim.x, MOST_RADIX_BINS);
    int32_t shift = max(64 - __clzll(range.high - range.low) - (__ffs(n_bins) - 1), 0);
#pragma unroll 1
    for (int32_t bin = threadIdx.x; bin < n_bins; bin += blockDim.x)
        state.bin_low[bin] = state.bin_high[bin] = 0;
    __syncthreads();
    source.each(range, [&](uint64_t standing) {
        uint32_t bin = (uint32_t)((range.high - standing) >> shift);
        if (MEASURE == BY_COUNT) {
            atomicAdd(&state.bin_low[bin], 1u);
            return;
        }
        uint64_t weight = standing_weight(state, standing);
        uint32_t low_before = atomicAdd(&state.bin_low[bin], (uint32_t)weight);
        if (uint32_t high = (uint32_t)((weight + low_before) >> 32))
            atomicAdd(&state.bin_high[bin], high);
    });
    __syncthreads();

    auto amount = [&](int32_t bin) { return (uint64_t)state.bin_high[bin] << 32 | state.bin_low[bin]; };
    crossing found = find_goal(state.scratch, n_bins, amount, goal);
    goal = found.rest;
    uint64_t high = range.high - ((uint64_t)found.index << shift), width = (1ull << shift) - 1;
    return {high - range.low > width ? high - width : range.low, high};
}

/* `goal` is from 1 to all that the source has. Shrinking each band to the standings in it ends this in a round or two.
 */
template <measure MEASURE, typename Source>
static __device__ __forceinline__ uint64_t find_boundary(selection &state, Source source, uint64_t goal)
{
    for (band range = {0, UINT64_MAX};; range = narrow<MEASURE>(state, source, range, goal)) {
        uint64_t highest = 0, inverse_lowest = 0;
        source.each(range, [&](uint64_t standing) {
            highest = larger(highest, standing);
            inverse_lowest = larger(inverse_lowest, ~standing);
        });
        range = {~block_max(state.scratch, inverse_lowest), block_max(state.scratch, highest)};
        if (range.low >= range.high)
            return range.high;
    }
}

static __device__ __forceinline__ void sieve(selection &state, const sampler_batch &batch, band range)
{
    __syncthreads();
    if (threadIdx.x == 0)
        state.count = 0;
    __syncthreads();

    uint32_t count_above = 0;
    uint64_t mass_above = 0;
    auto reaches_band = [&](int32_t tile, uint32_t peak) {
        bool reaches = peak >= range.low >> 32;
        if (state.mass && !reaches)
            state.mass[tile] = 0;
        return reaches;
    };
    visit_tiles(batch, state.view, {warp_index(), warp_count()}, reaches_band,
                [&](int32_t tile, const tile_part &part) {
                    const bool weighs = state.mass;
                    const sample_curve curve = state.curve;
                    uint64_t mass = 0;
#pragma unroll
                    for (int32_t i = 0; i < LANE_TOKENS; i++) {
                        uint64_t standing = part_standing(part, tile, i);
                        if (standing > range.high) {
                            count_above++;
                            mass += weighs ? sample_weight(part.logit[i], curve) : 0;
                        } else if (standing >= range.low) {
                            if (int32_t place = atomicAdd(&state.count, 1); place < SHORTLIST_TOKENS)
                                state.shortlist[place] = standing;
                        }
                    }
                    if (weighs) {
                        mass_above += mass;
                        mass = warp_sum_short(mass);
                        if (lane_index() == 0)
                            state.mass[tile] = mass;
                    }
                });

    uint64_t all_count = block_sum(state.scratch, count_above);
    uint64_t all_mass = state.mass ? block_sum(state.scratch, mass_above) : 0;
    if (threadIdx.x == 0) {
        state.sieved = range;
        state.count_above = all_count;
        state.mass_above = all_mass;
    }
    __syncthreads();
}

/* The cut that keeps the shortest prefix of the ranking that reaches `goal`, or every finite token if a count is too
 * large. `range` holds that prefix's last token. Afterwards the shortlist is complete, and holds it too. */
template <measure MEASURE>
static __device__ __forceinline__ uint64_t select_cut(selection &state, const sampler_batch &batch, band range,
                                                      uint64_t goal)
{
    for (;;) {
        sieve(state, batch, range);
        if (MEASURE == BY_COUNT && goal > state.count_above + state.count)
            goal = state.count_above + state.count;
        uint64_t rest = goal - (MEASURE == BY_COUNT ? state.count_above : state.mass_above);
        if (state.count == 0)
            return range.low;
        if (state.count <= SHORTLIST_TOKENS)
            return find_boundary<MEASURE>(state, shortlist_source{state}, rest);
        range = narrow<MEASURE>(state, tile_source{batch, state.view}, range, rest);
    }
}

/* A band that holds the k best tokens: k tiles have a token as good as the k-th best peak. */
static __device__ __forceinline__ band band_from_peaks(selection &state, const sampler_batch &batch, int32_t k)
{
    band range = whole_band(state.view);
    if (k <= batch.n_tiles) {
        uint64_t kth_peak = find_boundary<BY_COUNT>(state, peak_source{state.view.peak, batch.n_tiles}, k);
        range.low = larger(range.low, kth_peak >> 32 << 32);
    }
    return range;
}
