/* Each row's status and token. Every filter keeps a prefix of the ranking, so together they come to one cut. The draw
 * then walks the tiles' kept masses, and the tokens of one tile. */
#include "kernels/cuda/device/launch.cuh"
#include "kernels/cuda/sampler/select.cuh"
#include "kernels/cuda/sampler/tally.cuh"

namespace
{

/* For two weights at once, because each is a long chain of dependent steps: the lowest standing that weighs so much. */
__device__ __forceinline__ band band_of_weights(selection &state, uint64_t lightest, uint64_t too_heavy)
{
    __syncthreads();
    if (threadIdx.x < 2) {
        uint64_t weight = threadIdx.x == 0 ? lightest : too_heavy;
        uint32_t largest = largest_key(state.view), key = weight == 0 ? 1 : largest + 1;
        if (weight > 0 && weight <= 1ull << SAMPLE_WEIGHT_BITS)
            key = sample_lowest_key(weight, largest, state.curve);
        state.scratch.of_warp[threadIdx.x] = (uint64_t)key << 32;
    }
    __syncthreads();
    return {state.scratch.of_warp[0], state.scratch.of_warp[1] - 1};
}

__device__ __forceinline__ band band_from_tally_count(selection &state, const uint32_t *tally, int32_t k)
{
    constexpr int32_t LAST = TALLY_BINS - 1;
    auto heaviest_first = [&](int32_t i) { return (uint64_t)tally[LAST - i]; };
    int32_t bin = LAST - find_goal(state.scratch, LAST, heaviest_first, k).index;
    return band_of_weights(state, tally_floor(bin), tally_floor(bin + 1));
}

/* Counts from the light end, where the bounds' errors are a share of the tail and not of the whole. `spare` is the
 * mass that the cut may drop. */
__device__ __forceinline__ band band_from_tally_mass(selection &state, const uint32_t *tally, int32_t n_vocab,
                                                     uint64_t spare)
{
    auto at_most = [&](int32_t bin) { return (bin > 0 ? tally[bin] : n_vocab) * (tally_floor(bin + 1) - 1); };
    auto at_least = [&](int32_t bin) { return tally[bin] * tally_floor(bin); };
    int32_t lightest = find_goal(state.scratch, TALLY_BINS, at_most, spare + 1).index;
    int32_t heaviest = find_goal(state.scratch, TALLY_BINS, at_least, spare + 1).index;
    return band_of_weights(state, tally_floor(lightest), tally_floor(heaviest + 1));
}

__device__ __forceinline__ uint64_t cut_top_k(selection &state, const sampler_batch &batch, const device_row &row)
{
    int32_t k = row.knobs.top_k;
    band range = row.tally ? band_from_tally_count(state, row.tally, k) : band_from_peaks(state, batch, k);
    return select_cut<BY_COUNT>(state, batch, range, k);
}

/* `cut` is top-k's, whose shortlist usually holds all that top-p needs. */
__device__ __forceinline__ uint64_t cut_top_p(selection &state, const sampler_batch &batch, const device_row &row,
                                              uint64_t cut)
{
    uint64_t total = row.total;
    if (row.knobs.top_k > 0) {
        uint64_t listed = 0;
        shortlist_source{state}.each({cut, UINT64_MAX},
                                     [&](uint64_t standing) { listed += standing_weight(state, standing); });
        total = block_sum(state.scratch, listed) + state.mass_above;
    }
    uint64_t goal = sample_top_p_mass(row.knobs.top_p, total);
    if (row.knobs.top_k > 0 && goal > state.mass_above)
        return find_boundary<BY_MASS>(state, shortlist_source{state}, goal - state.mass_above);

    band range =
        row.tally ? band_from_tally_mass(state, row.tally, batch.n_vocab, row.total - goal) : whole_band(state.view);
    range.low = larger(range.low, cut);
    return select_cut<BY_MASS>(state, batch, range, goal);
}

/* Returns the cut, and leaves what each tile keeps in `mass`. */
__device__ __forceinline__ uint64_t apply_filters(selection &state, const sampler_batch &batch, const device_row &row)
{
    const sample_knobs &knobs = row.knobs;
    bool selects = knobs.top_k > 0 || knobs.top_p < 1.0f;
    uint64_t cut = LOWEST_FINITE_STANDING;
    if (!selects && knobs.min_p == 0.0f)
        return cut;
    if (knobs.top_k > 0)
        cut = cut_top_k(state, batch, row);
    if (knobs.top_p < 1.0f)
        cut = cut_top_p(state, batch, row, cut);
    if (knobs.min_p > 0.0f)
        cut = larger(cut, band_of_weights(state, sample_min_p_weight(knobs.min_p), UINT64_MAX).low);

    if (!selects || cut > state.sieved.high)
        sieve(state, batch, band_under(cut));
    shortlist_source{state}.each({cut, UINT64_MAX}, [&](uint64_t standing) {
        atomicAdd(atomic_word(&state.mass[sample_standing_token(standing) / TILE_TOKENS]),
                  (unsigned long long)standing_weight(state, standing));
    });
    __syncthreads();
    return cut;
}

__device__ __forceinline__ int32_t draw_token(selection &state, const sampler_batch &batch, device_row &row)
{
    begin_selection(state, row.view[row.drawn_view], row.knobs.temperature, row.mass);
    uint64_t cut = apply_filters(state, batch, row);

    auto tile_mass = [&](int32_t tile) { return state.mass[tile]; };
    crossing in_row = find_crossing(state.scratch, batch.n_tiles, tile_mass, [&](uint64_t total) {
        if (threadIdx.x == 0) {
            row.total = total;
            row.cut = cut;
        }
        return sample_ticket(row.seed, row.choice, row.position, total) + 1;
    });

    int32_t first = in_row.index * TILE_TOKENS;
    auto kept_weight = [&](int32_t i) {
        float logit = view_logit(state.view, first + i);
        return sample_standing(sample_key(logit), first + i) >= cut ? sample_weight(logit, state.curve) : 0;
    };
    return first + find_goal(state.scratch, min(batch.n_vocab - first, TILE_TOKENS), kept_weight, in_row.rest).index;
}

/* By one warp. */
__device__ __forceinline__ int32_t best_token(const sampler_batch &batch, const logit_view &view)
{
    int32_t tile = sample_standing_token(view.best);
    const float *logits = view.copied && view.copied[tile] ? view.copy : view.logits;
    tile_part part = trim_tile(fetch_tile(logits, tile, batch.n_vocab), tile, batch.n_vocab);
    uint64_t best = 0;
#pragma unroll
    for (int32_t i = 0; i < LANE_TOKENS; i++)
        best = larger(best, part_standing(part, tile, i));
    return sample_standing_token(warp_max(best));
}

__device__ __forceinline__ sample_status find_status(const device_row &row)
{
    uint32_t raw_key = largest_key(row.view[VIEW_RAW]);
    if (raw_key == 0)
        return SAMPLE_NOTHING_LEFT;
    if (raw_key >= SAMPLE_KEY_INFINITY || largest_key(row.view[VIEW_NEGATIVE]) >= SAMPLE_KEY_INFINITY)
        return SAMPLE_NOT_A_NUMBER;
    return row.stops_for_hook || largest_key(row.view[row.drawn_view]) > 0 ? SAMPLE_OK : SAMPLE_NOTHING_LEFT;
}

__global__ void __launch_bounds__(MOST_BLOCK_THREADS) sampler_draw(sampler_batch batch)
{
    __shared__ selection state;
    device_row &row = batch.row[blockIdx.x];
    sample_status status = find_status(row);
    int32_t token = row.scored_token;
    if (status == SAMPLE_OK && token < 0 && !row.stops_for_hook) {
        if (row.knobs.temperature > 0.0f)
            token = draw_token(state, batch, row);
        else if (warp_index() == 0)
            token = best_token(batch, row.view[row.drawn_view]);
    }
    if (threadIdx.x == 0) {
        row.status = status;
        row.token = token;
        *row.result = {status, token, 0.0f, 0, 0};
    }
}

} // namespace

cudaError_t launch_sampler_draw(sampler_batch batch, cudaStream_t stream)
{
    return launch(sampler_draw, batch.n_rows, plan_row_threads(batch), 0, stream, batch);
}
