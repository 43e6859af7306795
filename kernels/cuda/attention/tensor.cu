/* Attention in bfloat16, on tensor cores. Tiles of keys and values reach shared memory through `cp.async`, one ahead,
 * and a warp takes its rows through them a block of 16 keys at a time.
 *
 * A warp holds up to 144 elements of a head. Larger heads are cut into *parts*, each with a warp of its own: they add
 * their scores through shared memory, and each then mixes its own part of the values.
 *
 * Scores and sums are laid out like the accumulator of an mma: in x[tile][n][2 * h + j], a lane holds row
 * 16 * tile + lane / 4 + 8 * h and column 8 * n + 2 * (lane % 4) + j. */
#include "kernels/cuda/attention/unit.cuh"

constexpr int STAGES = 2, MAX_WARPS = 8;
/* A row's weights are relative to a score that may be this far below its highest. So its sums seldom need rescaling. */
constexpr float SLACK = 8.0f;

/* Heads are filled up with zeros to Dims * Parts. With two tiles of rows, each fragment that is loaded feeds four
 * `mma`. The folded sums then have no room in registers, and lie in shared memory. */
template <int Dims, int Parts, int RowTiles, bool Folds> struct tensor_shape {
    static constexpr int DIMS = Dims, PARTS = Parts, ROW_TILES = RowTiles, WARP_ROWS = 16 * RowTiles;
    static constexpr bool FOLDS = Folds, FOLDS_IN_SHARED = Folds && RowTiles * Dims > 144;
    static constexpr int TILE_BLOCKS = Parts == 1 ? 2 : 1, TILE_KEYS = TILE_BLOCKS * KV_BLOCK_TOKENS;
    static constexpr int N_FOLDED = RowTiles * Dims / 8;
    /* For each warp: its folded sums, or its part of the scores. */
    static constexpr int WARP_FLOAT4S = (FOLDS_IN_SHARED ? N_FOLDED : Parts > 1 ? 2 * RowTiles : 0) * WARP_LANES;
    static_assert(!FOLDS_IN_SHARED || Parts == 1, "the two would overlap");
    /* Keys or values. The padding spreads eight rows over all banks. */
    using tile = uint16_t[TILE_KEYS][Dims * Parts + 8];
    using scores = float[RowTiles][2][4];
};

static __device__ __forceinline__ int lane_index()
{
    return (int)(threadIdx.x % WARP_LANES);
}

static __device__ __forceinline__ int lane_column()
{
    return 2 * (lane_index() % 4);
}

/* A latent cache's keys serve as its values. */
static __host__ __device__ int tiles_in_stage(const kv_cache &cache)
{
    return cache.page_rows / KV_BLOCK_TOKENS;
}

/* Calls `visit` for this thread's share of tile `index`, in runs of `run` elements: with a run's place in the stage,
 * its page, its row and column there, and whether it exists. It does not if its key is outside [first_key, last_key].
 */
template <typename Shape, typename Visit>
static __device__ __forceinline__ void visit_tile(const unit &work, int first_key, int last_key, int index, int run,
                                                  Visit visit)
{
    constexpr int CHUNKS = Shape::DIMS * Shape::PARTS / 8;
    const int n_tiles = tiles_in_stage(work.args.cache);
    auto *stage = dynamic_shared<typename Shape::tile>() + index % STAGES * n_tiles;
#pragma unroll 1
    for (int b = 0; b < Shape::TILE_BLOCKS && index * Shape::TILE_KEYS <= last_key; b++) {
        const int start = index * Shape::TILE_KEYS + b * KV_BLOCK_TOKENS;
        if (start > last_key || start + KV_BLOCK_TOKENS <= first_key)
            continue; /* no warp will look */
        const char *page = work.page(start / KV_BLOCK_TOKENS);
#pragma unroll 1
        for (int i = threadIdx.x * (run / 8); i < KV_BLOCK_TOKENS * CHUNKS; i += blockDim.x * (run / 8)) {
            const int key = i / CHUNKS, dim = i % CHUNKS * 8;
            const bool is_seen = start + key >= first_key && start + key <= last_key;
            visit(&stage[0][b * KV_BLOCK_TOKENS + key][dim], page, key, dim,
                  is_seen && dim < work.args.cache.shape.head_dim);
            if (n_tiles > 1)
                visit(&stage[1][b * KV_BLOCK_TOKENS + key][dim], page, KV_BLOCK_TOKENS + key, dim,
                      is_seen && dim < work.args.cache.value_dim);
        }
    }
}

/* Starts the copy of a tile into its stage, with zeros for what does not exist. */
template <typename Shape>
static __device__ __forceinline__ void prefetch(const unit &work, int first_key, int last_key, int index)
{
    const int element_bytes = work.args.cache.is_int8 ? 1 : 2, head_dim = work.args.cache.shape.head_dim;
    visit_tile<Shape>(work, first_key, last_key, index, 16 / element_bytes,
                      [=](uint16_t *to, const char *page, int row, int dim, bool exists) {
                          cp_async_16(to, page + (exists ? (row * head_dim + dim) * element_bytes : 0), exists);
                      });
    cp_async_commit();
}

/* Each run of int8 has arrived in the first half of its own place, so the thread that copied it can widen it there. */
template <typename Shape>
static __device__ __forceinline__ void widen_tile(const unit &work, int first_key, int last_key, int index)
{
    visit_tile<Shape>(work, first_key, last_key, index, 16,
                      [&](uint16_t *to, const char *page, int row, int, bool exists) {
                          const float scale = exists ? work.int8_scale(page, row) : 0.0f;
#pragma unroll 1
                          for (int quad = 3; quad >= 0; quad--) {
                              const float4 wide = widen_int8(reinterpret_cast<const uint32_t *>(to)[quad], scale);
                              reinterpret_cast<uint2 *>(to)[quad] =
                                  make_uint2(pack_bf16x2(wide.x, wide.y), pack_bf16x2(wide.z, wide.w));
                          }
                      });
}

/* One warp's rows, and its part of their heads. A lane's row r is number 8 * r + lane / 4 among them. */
template <typename Shape> struct warp_state {
    static constexpr int TILES = Shape::ROW_TILES, DIMS = Shape::DIMS;
    using scores = typename Shape::scores;

    uint32_t queries[TILES][DIMS / 16][4];
    float sums[TILES][DIMS / 8][4] = {};
    softmax_stats stats[2 * TILES]; /* within a split, each lane's total covers only its own columns */

    __device__ __forceinline__ warp_state(const unit &work, int first_row, int first_dim)
    {
#pragma unroll
        for (int r = 0; r < 2 * TILES; r++) {
            const float *query = work.query(first_row + 8 * r + lane_index() / 4) + first_dim + lane_column();
#pragma unroll
            for (int i = 0; i < DIMS / 8; i++) {
                float2 pair = make_float2(0, 0);
                if (first_dim + 8 * i < work.args.cache.shape.head_dim)
                    pair = *reinterpret_cast<const float2 *>(query + 8 * i);
                queries[r / 2][i / 2][i % 2 * 2 + r % 2] = pack_bf16x2(pair.x, pair.y);
            }
        }
    }

    __device__ __forceinline__ void add_scores(const typename Shape::tile &keys, int first, int first_dim,
                                               scores &to) const
    {
        const uint16_t *row =
            &keys[first + lane_index() / 16 * 8 + lane_index() % 8][first_dim + lane_index() / 8 % 2 * 8];
#pragma unroll
        for (int k = 0; k < DIMS / 16; k++) {
            uint32_t fragment[4];
            ldmatrix_x4(fragment, row + 16 * k);
#pragma unroll
            for (int t = 0; t < TILES; t++) {
                mma_m16n8k16_bf16(to[t][0], queries[t][k], fragment[0], fragment[1]);
                mma_m16n8k16_bf16(to[t][1], queries[t][k], fragment[2], fragment[3]);
            }
        }
    }

    /* Score i of the four that a lane has in its row r. */
    static __device__ __forceinline__ float &score_at(scores &of, int r, int i)
    {
        return of[r / 2][i / 2][r % 2 * 2 + i % 2];
    }

    /* Each row decides for itself, so it does not matter which rows share the warp. */
    __device__ __forceinline__ void raise_highest(const float (&lane_highest)[2 * TILES])
    {
#pragma unroll
        for (int r = 0; r < 2 * TILES; r++) {
            float highest = fmaxf(lane_highest[r], __shfl_xor_sync(ALL_LANES, lane_highest[r], 1));
            highest = fmaxf(highest, __shfl_xor_sync(ALL_LANES, highest, 2));
            highest = highest > stats[r].highest + SLACK ? highest : stats[r].highest;
            const float shrink = approximate_exp2(stats[r].highest - highest);
            stats[r] = {highest, stats[r].total * shrink};
#pragma unroll
            for (int i = 0; i < DIMS / 4; i++)
                sums[r / 2][i / 2][r % 2 * 2 + i % 2] *= shrink;
        }
    }

    /* Turns scores into weights. */
    __device__ __forceinline__ void weigh(scores &all)
    {
        float highest[2 * TILES];
        bool rises = false;
#pragma unroll
        for (int r = 0; r < 2 * TILES; r++) {
            highest[r] =
                fmaxf(fmaxf(score_at(all, r, 0), score_at(all, r, 1)), fmaxf(score_at(all, r, 2), score_at(all, r, 3)));
            rises |= highest[r] > stats[r].highest + SLACK;
        }
        if (__any_sync(ALL_LANES, rises))
            raise_highest(highest);
#pragma unroll
        for (int i = 0; i < 8 * TILES; i++) {
            float &score = score_at(all, i / 4, i % 4);
            score = approximate_exp2(score - stats[i / 4].highest);
            stats[i / 4].total += score;
        }
    }

    __device__ __forceinline__ void add_values(const typename Shape::tile &values, int first, int first_dim,
                                               const scores &weights)
    {
        uint32_t packed[TILES][4];
#pragma unroll
        for (int i = 0; i < 4 * TILES; i++)
            packed[i / 4][i % 4] =
                pack_bf16x2(weights[i / 4][i % 4 / 2][i % 2 * 2], weights[i / 4][i % 4 / 2][i % 2 * 2 + 1]);
        const uint16_t *row = &values[first + lane_index() % 16][first_dim + lane_index() / 16 * 8];
#pragma unroll
        for (int n = 0; n < DIMS / 8; n += 2) {
            uint32_t fragment[4];
            ldmatrix_x4_trans(fragment, row + 8 * n);
#pragma unroll
            for (int t = 0; t < TILES; t++) {
                mma_m16n8k16_bf16(sums[t][n], packed[t], fragment[0], fragment[1]);
                mma_m16n8k16_bf16(sums[t][n + 1], packed[t], fragment[2], fragment[3]);
            }
        }
    }

    __device__ __forceinline__ void end_split()
    {
#pragma unroll
        for (softmax_stats &row : stats)
            row.total = sum_lanes(row.total, 4);
    }
};

/* The splits that a warp has finished. The four lanes of a row agree on its stats, so each keeps those of one row. */
template <typename Shape> struct folded_splits {
    float4 own[Shape::FOLDS_IN_SHARED ? 1 : Shape::N_FOLDED];
    float4 *shared; /* this lane's first */
    softmax_stats kept;

    __device__ __forceinline__ folded_splits(float4 *warp_shared, softmax_stats start)
        : shared(warp_shared + lane_index()), kept(start)
    {
#pragma unroll
        for (int i = 0; i < Shape::N_FOLDED; i++)
            at(i) = make_float4(0, 0, 0, 0);
    }

    __device__ __forceinline__ float4 &at(int i)
    {
        if constexpr (Shape::FOLDS_IN_SHARED)
            return shared[i * WARP_LANES];
        else
            return own[i];
    }

    static __device__ __forceinline__ int kept_row()
    {
        return lane_index() % (2 * Shape::ROW_TILES);
    }

    static __device__ __forceinline__ float of_row(float kept_value, int r)
    {
        return __shfl_sync(ALL_LANES, kept_value, r, 4);
    }

    /* Leaves the warp ready for another split. */
    __device__ __forceinline__ void take(warp_state<Shape> &warp)
    {
        softmax_stats latest;
#pragma unroll
        for (int r = 0; r < 2 * Shape::ROW_TILES; r++) {
            latest = r == kept_row() ? warp.stats[r] : latest;
            warp.stats[r] = {};
        }
        const split_fold<false> of_kept(kept, latest);
#pragma unroll
        for (int t = 0; t < Shape::ROW_TILES; t++) {
            split_fold<false> fold[2];
#pragma unroll
            for (int h = 0; h < 2; h++) {
                fold[h].earlier_share = of_row(of_kept.earlier_share, 2 * t + h);
                fold[h].split_share = of_row(of_kept.split_share, 2 * t + h);
            }
#pragma unroll
            for (int n = 0; n < Shape::DIMS / 8; n++) {
                float(&sum)[4] = warp.sums[t][n];
                float4 &all = at(t * (Shape::DIMS / 8) + n);
                all = make_float4(fold[0](all.x, sum[0]), fold[0](all.y, sum[1]), fold[1](all.z, sum[2]),
                                  fold[1](all.w, sum[3]));
                sum[0] = sum[1] = sum[2] = sum[3] = 0.0f;
            }
        }
    }

    __device__ __forceinline__ void give_back(warp_state<Shape> &warp)
    {
#pragma unroll
        for (int r = 0; r < 2 * Shape::ROW_TILES; r++)
            warp.stats[r] = {of_row(kept.highest, r), of_row(kept.total, r)};
#pragma unroll
        for (int i = 0; i < Shape::N_FOLDED; i++) {
            float(&sum)[4] = warp.sums[i / (Shape::DIMS / 8)][i % (Shape::DIMS / 8)];
            const float4 all = at(i);
            sum[0] = all.x;
            sum[1] = all.y;
            sum[2] = all.z;
            sum[3] = all.w;
        }
    }
};

/* By the whole block. The barrier between tiles keeps the next tile's scores from overtaking these reads. */
template <typename Shape>
static __device__ __forceinline__ void add_parts(float4 *warp_shared, int part, typename Shape::scores &scores)
{
    float4 *first_part = warp_shared - part * Shape::WARP_FLOAT4S + lane_index();
#pragma unroll
    for (int i = 0; i < 2 * Shape::ROW_TILES; i++) {
        const float(&own)[4] = scores[i / 2][i % 2];
        warp_shared[i * WARP_LANES + lane_index()] = make_float4(own[0], own[1], own[2], own[3]);
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 2 * Shape::ROW_TILES; i++) {
        float4 sum = first_part[i * WARP_LANES];
#pragma unroll
        for (int other = 1; other < Shape::PARTS; other++)
            sum = add4(sum, first_part[other * Shape::WARP_FLOAT4S + i * WARP_LANES]);
        float(&own)[4] = scores[i / 2][i % 2];
        own[0] = sum.x;
        own[1] = sum.y;
        own[2] = sum.z;
        own[3] = sum.w;
    }
}

/* To base 2. */
template <typename Shape>
static __device__ __forceinline__ void scale_scores(const attention_args &args, typename Shape::scores &scores)
{
    if (args.soft_cap > 0) {
        const float limit = args.soft_cap * LOG2_E,
                    slope = 2 * LOG2_E * args.scale * approximate_inverse(args.soft_cap);
#pragma unroll
        for (int i = 0; i < 8 * Shape::ROW_TILES; i++) {
            float &score = scores[i / 8][i / 4 % 2][i % 4];
            score = fmaf(-2 * limit, approximate_inverse(1.0f + approximate_exp2(score * slope)), limit);
        }
        return;
    }
#pragma unroll
    for (int i = 0; i < 8 * Shape::ROW_TILES; i++)
        scores[i / 8][i / 4 % 2][i % 4] *= args.scale * LOG2_E;
}

template <typename Shape>
static __device__ __forceinline__ void mask_scores(const unit &work, int first_row, int start,
                                                   typename Shape::scores &scores)
{
#pragma unroll
    for (int r = 0; r < 2 * Shape::ROW_TILES; r++) {
        const int position = work.position(first_row + 8 * r + lane_index() / 4);
#pragma unroll
        for (int i = 0; i < 4; i++)
            if (!work.sees(position, start + i / 2 * 8 + lane_column() + i % 2))
                warp_state<Shape>::score_at(scores, r, i) = -INFINITY;
    }
}

template <typename Shape>
static __device__ __forceinline__ void store_rows(const unit &work, int first_row, int first_dim,
                                                  const warp_state<Shape> &warp)
{
#pragma unroll
    for (int r = 0; r < 2 * Shape::ROW_TILES; r++) {
        const int row = first_row + 8 * r + lane_index() / 4;
        if (row >= work.item.n_rows)
            continue;
        const row_result result(work, row, warp.stats[r], first_dim + lane_column() == 0);
#pragma unroll
        for (int n = 0; n < Shape::DIMS / 8; n++)
            if (first_dim + 8 * n < work.args.cache.value_dim)
                result.store(first_dim + 8 * n + lane_column(), warp.sums[r / 2][n][r % 2 * 2],
                             warp.sums[r / 2][n][r % 2 * 2 + 1]);
    }
}

template <typename Shape> static __device__ __forceinline__ void attend_unit(const unit &work)
{
    const int warp_index = threadIdx.x / WARP_LANES, part = warp_index % Shape::PARTS;
    const int first_row = warp_index / Shape::PARTS * Shape::WARP_ROWS, first_dim = part * Shape::DIMS;
    const int first_key = work.first_key(), last_key = first_key <= work.last_key() ? work.last_key() : -1;
    const int n_tiles = tiles_in_stage(work.args.cache), begin = first_key / Shape::TILE_KEYS;
    prefetch<Shape>(work, first_key, last_key, begin);

    /* A warp sits out the keys that all of its rows mask, but still helps to copy them. */
    const int earliest = work.position(first_row);
    const int latest = first_row < work.item.n_rows ? work.position(first_row + Shape::WARP_ROWS - 1) : -1;
    auto *stages = dynamic_shared<typename Shape::tile>();
    float4 *warp_shared = reinterpret_cast<float4 *>(stages + STAGES * n_tiles) + warp_index * Shape::WARP_FLOAT4S;
    warp_state<Shape> warp(work, first_row, first_dim);
    const int kept_row = first_row + 8 * folded_splits<Shape>::kept_row() + lane_index() / 4;
    folded_splits<Shape> folded(warp_shared, work.item.split == ALL_SPLITS
                                                 ? stats_of_sink<false>(work.args, work.head(kept_row))
                                                 : softmax_stats{});
#pragma unroll 1
    for (int index = begin; index * Shape::TILE_KEYS <= last_key; index++) {
        /* One barrier says both that this tile has arrived and that the previous one's stage is free. */
        cp_async_wait<0>();
        if (work.args.cache.is_int8)
            widen_tile<Shape>(work, first_key, last_key, index);
        __syncthreads();
        prefetch<Shape>(work, first_key, last_key, index + 1);
        const auto *stage = stages + index % STAGES * n_tiles;
#pragma unroll 1
        for (int first = 0; first < Shape::TILE_KEYS; first += KV_BLOCK_TOKENS) {
            const int start = index * Shape::TILE_KEYS + first, last = start + KV_BLOCK_TOKENS - 1;
            const bool is_seen = start <= latest && last >= work.oldest_seen(earliest);
            typename Shape::scores scores = {};
            if (is_seen)
                warp.add_scores(stage[0], first, first_dim, scores);
            if constexpr (Shape::PARTS > 1)
                add_parts<Shape>(warp_shared, part, scores);
            if (!is_seen)
                continue;
            scale_scores<Shape>(work.args, scores);
            if (last > earliest || start < work.oldest_seen(latest))
                mask_scores<Shape>(work, first_row, start, scores);
            warp.weigh(scores);
            warp.add_values(stage[n_tiles - 1], first, first_dim, scores);
        }
        const int next_key = (index + 1) * Shape::TILE_KEYS;
        if (latest >= 0 && (next_key % ATTENTION_SPLIT_KEYS == 0 || next_key > last_key)) {
            warp.end_split();
            if constexpr (Shape::FOLDS)
                folded.take(warp);
        }
    }
    if (latest < 0)
        return;
    if constexpr (Shape::FOLDS)
        folded.give_back(warp);
    store_rows(work, first_row, first_dim, warp);
}

template <typename Shape>
static __global__ void __launch_bounds__((Shape::FOLDS ? MAX_WARPS : Shape::PARTS) * WARP_LANES, 1)
    tensor_attention_kernel(attention_args args, bool)
{
    const work_list &list = Shape::FOLDS ? args.work->wide : args.work->narrow;
#pragma unroll 1
    for (int index = blockIdx.x; index < list.count * args.cache.shape.n_kv_heads; index += gridDim.x) {
        attend_unit<Shape>(unit(args, list, index));
        __syncthreads(); /* the next unit copies into every stage */
    }
}

/* A wide block has as many warps as the device's shared memory allows. */
template <typename Shape> static attention_kernel instance(const kv_cache &cache, int shared_bytes)
{
    constexpr int WARP_BYTES = Shape::WARP_FLOAT4S * sizeof(float4);
    const int stage_bytes = STAGES * tiles_in_stage(cache) * (int)sizeof(typename Shape::tile);
    int n_warps = Shape::FOLDS ? MAX_WARPS : Shape::PARTS;
    while (n_warps > Shape::PARTS && stage_bytes + n_warps * WARP_BYTES > shared_bytes)
        n_warps /= 2;
    return {tensor_attention_kernel<Shape>, n_warps / Shape::PARTS * Shape::WARP_ROWS, n_warps * WARP_LANES,
            stage_bytes + n_warps * WARP_BYTES};
}

template <int Dims, int Parts> static attention_kernel by_width(const kv_cache &cache, bool is_wide, int shared_bytes)
{
    return is_wide ? instance<tensor_shape<Dims, Parts, Parts == 1 ? 2 : 1, true>>(cache, shared_bytes)
                   : instance<tensor_shape<Dims, Parts, 1, false>>(cache, shared_bytes);
}

attention_kernel tensor_attention(const kv_cache *cache, bool is_wide, int32_t shared_bytes)
{
    int head_dim = cache->shape.head_dim;
    auto choose = head_dim <= 64    ? by_width<64, 1>
                  : head_dim <= 128 ? by_width<128, 1>
                  : head_dim <= 256 ? by_width<128, 2>
                                    : by_width<MAX_HEAD_DIM / 4, 4>;
    return choose(*cache, is_wide, shared_bytes);
}
