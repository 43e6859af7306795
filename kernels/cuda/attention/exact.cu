/* Attention in float32, with the bits of kernels/cpu/split_fma.h. A block takes 16 rows through a split in three
 * stages, and its threads share each out differently:
 *
 *     scores     a thread for each key, with a chain over the head for each row
 *     weights    a team for each row, which needs the highest of all 256 scores first
 *     values     a thread for two elements of four rows, with a chain over the keys for each */
#include "kernels/cuda/attention/unit.cuh"

constexpr int ROWS = ATTENTION_NARROW_ROWS, THREADS = ATTENTION_SPLIT_KEYS;
static_assert(ROWS * TEAM_LANES == THREADS, "a team for each row");

/* Then come the scaled queries, [ROWS][head_dim], and the folded sums, [ROWS][value_dim]. */
struct exact_scratch {
    float weight[ATTENTION_SPLIT_KEYS][ROWS + 4]; /* scores at first */
    split_fold<true> fold[ROWS];
    int position[ROWS];
};

static __device__ __forceinline__ void score_key(const unit &work, exact_scratch &scratch, const float *queries,
                                                 int key)
{
    const int head_dim = work.args.cache.shape.head_dim, n_rows = work.item.n_rows;
    const float cap = work.args.soft_cap;
    float scores[ROWS] = {};
    if (key >= work.first_key() && key <= work.last_key()) {
        const char *page = work.page(key / KV_BLOCK_TOKENS);
        const bool is_int8 = work.args.cache.is_int8;
        const float scale = is_int8 ? work.int8_scale(page, key % KV_BLOCK_TOKENS) : 0.0f;
        const int start = key % KV_BLOCK_TOKENS * head_dim;
#pragma unroll 2
        for (int dim = 0; dim < head_dim; dim += 4) {
            float4 four = is_int8 ? widen_int8(*reinterpret_cast<const uint32_t *>(page + start + dim), scale)
                                  : load4(reinterpret_cast<const float *>(page) + start + dim);
#pragma unroll
            for (int row = 0; row < ROWS; row++)
                if (row / 4 * 4 < n_rows)
                    scores[row] = add_products(load4(queries + row * head_dim + dim), four, scores[row]);
        }
    }
#pragma unroll
    for (int row = 0; row < ROWS; row++)
        scratch.weight[threadIdx.x][row] = scores[row];
#pragma unroll 1
    for (int row = 0; row / 4 * 4 < n_rows; row++) {
        float &score = scratch.weight[threadIdx.x][row];
        if (!work.sees(scratch.position[row], key))
            score = -INFINITY;
        else if (cap > 0)
            score = portable_soft_cap(score, cap, 2.0f / cap);
    }
}

static __device__ __forceinline__ softmax_stats weigh_row(exact_scratch &scratch, int row)
{
    softmax_stats split;
    for (int key = team_lane(); key < ATTENTION_SPLIT_KEYS; key += TEAM_LANES)
        split.highest = fmaxf(split.highest, scratch.weight[key][row]);
#pragma unroll
    for (int distance = TEAM_LANES / 2; distance > 0; distance /= 2)
        split.highest = fmaxf(split.highest, __shfl_xor_sync(team_mask(), split.highest, distance));
#pragma unroll 4
    for (int key = team_lane(); key < ATTENTION_SPLIT_KEYS; key += TEAM_LANES) {
        float &weight = scratch.weight[key][row];
        weight = portable_exp(weight - split.highest);
        split.total += weight;
    }
    split.total = sum_team(split.total);
    return split;
}

/* A key that a row does not see has a weight of 0 and a finite value, so it changes no sum. */
static __device__ __forceinline__ void mix_values(const unit &work, const exact_scratch &scratch, int split, int row,
                                                  int dim, float2 (&sums)[4])
{
    const int start = split * ATTENTION_SPLIT_KEYS, head_dim = work.args.cache.shape.head_dim;
    const int end = min(work.last_key() + 1, start + ATTENTION_SPLIT_KEYS);
    for (int key = max(work.first_key(), start); key < end;) {
        const int block = key / KV_BLOCK_TOKENS, block_end = min(end, (block + 1) * KV_BLOCK_TOKENS);
        const char *page = work.page(block);
#pragma unroll 8
        for (; key < block_end; key++) {
            const int page_row = work.to_values() + key % KV_BLOCK_TOKENS, at = page_row * head_dim + dim;
            float2 value;
            if (work.args.cache.is_int8) {
                const float4 wide =
                    widen_int8(*reinterpret_cast<const uint16_t *>(page + at), work.int8_scale(page, page_row));
                value = make_float2(wide.x, wide.y);
            } else {
                value = *reinterpret_cast<const float2 *>(reinterpret_cast<const float *>(page) + at);
            }
            const float4 four = load4(&scratch.weight[key - start][row]);
            const float weight[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
            for (int i = 0; i < 4; i++)
                sums[i] = make_float2(fmaf(weight[i], value.x, sums[i].x), fmaf(weight[i], value.y, sums[i].y));
        }
    }
}

static __device__ __forceinline__ void attend_unit(const unit &work)
{
    const attention_args &args = work.args;
    const int head_dim = args.cache.shape.head_dim, n_pairs = args.cache.value_dim / 2;
    const int n_quads = (work.item.n_rows + 3) / 4, own_row = threadIdx.x / TEAM_LANES;
    const bool is_whole = work.item.split == ALL_SPLITS, has_row = own_row < 4 * n_quads;
    exact_scratch &scratch = *dynamic_shared<exact_scratch>();
    float *queries = reinterpret_cast<float *>(&scratch + 1);
    float2 *folded = reinterpret_cast<float2 *>(queries + ROWS * head_dim);

    softmax_stats all;
    if (has_row) {
        const float *query = work.query(own_row);
        for (int dim = team_lane(); dim < head_dim; dim += TEAM_LANES)
            queries[own_row * head_dim + dim] = query[dim] * args.scale;
        for (int pair = team_lane(); pair < n_pairs; pair += TEAM_LANES)
            folded[own_row * n_pairs + pair] = make_float2(0, 0);
        if (team_lane() == 0)
            scratch.position[own_row] = work.position(own_row);
        if (is_whole)
            all = stats_of_sink<true>(args, work.head(own_row));
    }
    __syncthreads();
    const int first = is_whole ? work.first_key() / ATTENTION_SPLIT_KEYS : work.item.split;
    const int last = is_whole ? work.last_key() / ATTENTION_SPLIT_KEYS : work.item.split;
    for (int split = first; split <= last; split++) {
        score_key(work, scratch, queries, split * ATTENTION_SPLIT_KEYS + threadIdx.x);
        __syncthreads();
        if (has_row) {
            split_fold<true> fold(all, weigh_row(scratch, own_row));
            if (team_lane() == 0)
                scratch.fold[own_row] = fold;
        }
        __syncthreads();
        for (int task = threadIdx.x; task < n_quads * n_pairs; task += THREADS) {
            const int row = task / n_pairs * 4, pair = task % n_pairs;
            float2 sums[4] = {};
            mix_values(work, scratch, split, row, 2 * pair, sums);
#pragma unroll
            for (int i = 0; i < 4; i++) {
                float2 &to = folded[(row + i) * n_pairs + pair];
                to = make_float2(scratch.fold[row + i](to.x, sums[i].x), scratch.fold[row + i](to.y, sums[i].y));
            }
        }
        __syncthreads();
    }
    if (own_row >= work.item.n_rows)
        return;
    const row_result result(work, own_row, all, team_lane() == 0);
    for (int pair = team_lane(); pair < n_pairs; pair += TEAM_LANES)
        result.store(2 * pair, folded[own_row * n_pairs + pair].x, folded[own_row * n_pairs + pair].y);
}

/* After a unit's last barrier each thread reads only sums that it will itself clear, so the next needs no other. */
static __global__ void __launch_bounds__(THREADS, 1) exact_attention_kernel(attention_args args, bool is_wide)
{
    const work_list &list = is_wide ? args.work->wide : args.work->narrow;
#pragma unroll 1
    for (int index = blockIdx.x; index < list.count * args.cache.shape.n_kv_heads; index += gridDim.x)
        attend_unit(unit(args, list, index));
}

attention_kernel exact_attention(const kv_cache *cache)
{
    size_t bytes = sizeof(exact_scratch) + ROWS * (cache->shape.head_dim + cache->value_dim) * sizeof(float);
    return {exact_attention_kernel, ROWS, THREADS, (int32_t)bytes};
}
