/* For the rows that ask: the chosen token's logprob and rank, the best alternatives, the logprobs of named tokens, and
 * the tokens that had a chance. */
#include "kernels/cuda/device/launch.cuh"
#include "kernels/cuda/sampler/select.cuh"

namespace
{

/* Best first. In this form of the bitonic network every comparison points the same way, so any count will do. */
__device__ __forceinline__ void sort_shortlist(selection &state)
{
    int32_t count = state.count;
    for (int32_t half = 1; half < count; half *= 2) {
        for (int32_t distance = half; distance > 0; distance /= 2) {
#pragma unroll 1
            for (int32_t pair = threadIdx.x; pair < count; pair += blockDim.x) {
                int32_t first = 2 * pair - (pair & (distance - 1));
                int32_t second = first ^ (distance == half ? 2 * half - 1 : distance);
                if (second >= count)
                    continue;
                uint64_t a = state.shortlist[first], b = state.shortlist[second];
                if (a < b) {
                    state.shortlist[first] = b;
                    state.shortlist[second] = a;
                }
            }
            __syncthreads();
        }
    }
}

/* In shared memory, which leaves the registers to the selection. */
struct listing {
    sample_normaliser normaliser;
    band unlisted;
    int32_t n_listed, n_wanted;
};

/* Lists as many more tokens as a shortlist holds. */
__device__ __forceinline__ void list_more(selection &state, listing &list, const sampler_batch &batch)
{
    int32_t goal = min(list.n_listed + SHORTLIST_TOKENS, list.n_wanted);
    uint64_t low = larger(band_from_peaks(state, batch, goal).low, list.unlisted.low);
    low = select_cut<BY_COUNT>(state, batch, {low, list.unlisted.high}, goal);
    sieve(state, batch, {low, list.unlisted.high});
    sort_shortlist(state);
    token_logprob *top = batch.row[blockIdx.x].top + list.n_listed;
#pragma unroll 1
    for (int32_t i = threadIdx.x; i < state.count; i += blockDim.x) {
        uint64_t standing = state.shortlist[i];
        top[i] = {sample_standing_token(standing), sample_logprob(sample_standing_logit(standing), list.normaliser)};
    }
    __syncthreads();
    if (threadIdx.x == 0) {
        list.n_listed += state.count;
        list.unlisted.high = state.sieved.low - 1;
        if (state.count < SHORTLIST_TOKENS)
            list.n_wanted = list.n_listed;
    }
    __syncthreads();
}

/* Before anything is listed. A tile that a mask has emptied holds no logits, so its peak is asked first. */
__device__ __forceinline__ void score_named(const device_row &row, const logit_view &view, const listing &list)
{
#pragma unroll 1
    for (int32_t i = threadIdx.x; i < row.n_named; i += blockDim.x) {
        int32_t token = row.named[i].token;
        float logit = token >= 0 && view.peak[token / TILE_TOKENS] > 0 ? view_logit(view, token) : -INFINITY;
        bool is_kept = sample_standing(sample_key(logit), token) >= list.unlisted.low;
        row.named[i].logprob = is_kept ? sample_logprob(logit, list.normaliser) : -INFINITY;
    }
}

__global__ void __launch_bounds__(MOST_BLOCK_THREADS) sampler_report(sampler_batch batch)
{
    __shared__ selection state;
    __shared__ listing list;
    const device_row &row = batch.row[blockIdx.x];
    if (row.n_top < 0 || row.status != SAMPLE_OK)
        return;
    const logit_view &view = row.view[row.reported_view];
    float logit = view_logit(view, row.token);
    if (threadIdx.x == 0) {
        bool filtered = row.processed && row.knobs.temperature > 0.0f;
        list = {sample_normaliser_for(largest_logit(view), filtered ? row.knobs.temperature : 1.0f,
                                      filtered ? row.total : view.softmax_total),
                {filtered ? row.cut : LOWEST_FINITE_STANDING, whole_band(view).high},
                0,
                row.n_top};
        row.result->logprob = sample_logprob(logit, list.normaliser);
    }
    begin_selection(state, view, 1.0f, nullptr);
    score_named(row, view, list);

    sieve(state, batch, band_under(sample_standing(sample_key(logit), row.token)));
    if (threadIdx.x == 0)
        row.result->rank = (int32_t)state.count_above;
    while (list.n_listed < list.n_wanted)
        list_more(state, list, batch);
    if (threadIdx.x == 0)
        batch.row[blockIdx.x].result->n_top = list.n_listed;
}

constexpr int32_t WORD_TOKENS = 32, MARK_THREADS = 128;

/* Of a row that was drawn at a temperature. A token whose weight rounds to 0 had no chance. */
__device__ __forceinline__ uint32_t kept_word(const sampler_batch &batch, const device_row &row, int32_t first)
{
    const logit_view &view = row.view[row.drawn_view];
    if (view.peak[first / TILE_TOKENS] < row.cut >> 32)
        return 0;
    const sample_curve curve = sample_curve_for(largest_logit(view), row.knobs.temperature);
    uint32_t word = 0;
    for (int32_t token = first; token < min(first + WORD_TOKENS, batch.n_vocab); token++) {
        float logit = view_logit(view, token);
        bool is_kept = sample_standing(sample_key(logit), token) >= row.cut && sample_weight(logit, curve) > 0;
        word |= (uint32_t)is_kept << (token - first);
    }
    return word;
}

/* A thread makes a word, so that a warp's writes cross the bus as one. */
__global__ void __launch_bounds__(MARK_THREADS) sampler_mark_kept(sampler_batch batch)
{
    const device_row &row = batch.row[blockIdx.x];
    const int32_t index = blockIdx.y * MARK_THREADS + threadIdx.x;
    if (!row.kept || row.status != SAMPLE_OK || index * WORD_TOKENS >= batch.n_vocab)
        return;
    if (row.knobs.temperature > 0.0f)
        row.kept[index] = kept_word(batch, row, index * WORD_TOKENS);
    else
        row.kept[index] = (uint32_t)(row.token / WORD_TOKENS == index) << row.token % WORD_TOKENS;
}

} // namespace

cudaError_t launch_sampler_report(sampler_batch batch, cudaStream_t stream)
{
    return launch(sampler_report, batch.n_rows, plan_row_threads(batch), 0, stream, batch);
}

cudaError_t launch_sampler_mark_kept(sampler_batch batch, cudaStream_t stream)
{
    dim3 grid(batch.n_rows, (mask_words(batch.n_vocab) - 1) / MARK_THREADS + 1);
    return launch(sampler_mark_kept, grid, MARK_THREADS, 0, stream, batch);
}
