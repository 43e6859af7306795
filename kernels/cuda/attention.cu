/* The schedules of attention.h, as one kernel: the narrow one is its instance with a single warp. */
#include "kernels/cuda/attention_tile.cuh"

constexpr int SPLIT_TILES = ATTENTION_SPLIT_KEYS / TILE_KEYS;
constexpr float LOG2_E = 0x1.715476p0f;

template <typename Item> static __device__ __forceinline__ Item item_at(const work_list &list, int index)
{
    return reinterpret_cast<const Item *>(reinterpret_cast<const char *>(&list) + list.offset)[index];
}

/* What a block works on at one time. */
struct unit {
    attention_item item;
    int group, kv_head;
    int first_dim; /* of its slice of the values */

    /* Rows past the item's end stand in for its last, and are never stored. */
    __device__ __forceinline__ int span_row(int row) const
    {
        return item.first_row + min(row, item.n_rows - 1);
    }
    __device__ __forceinline__ int span_token(int row) const
    {
        return span_row(row) / group;
    }
    __device__ __forceinline__ int position(int row) const
    {
        return item.first_position + span_token(row);
    }
    __device__ __forceinline__ int head(int row) const
    {
        return kv_head * group + span_row(row) % group;
    }
};

/* This lane's two rows of the item. */
static __device__ __forceinline__ int lane_row(int h)
{
    return (int)(threadIdx.x / WARP_LANES) * ATTENTION_WARP_ROWS + lane_index() / 4 + 8 * h;
}

/* Copies columns from `first_dim` on of a tile's two cache blocks. Slots past `n_keys` may never have been written, so
 * they are not read: zeros take their place. */
template <int Threads, typename Element, int Stride>
static __device__ __forceinline__ void copy_rows(Element (&to)[TILE_KEYS][Stride], const Element *first_block,
                                                 const Element *second_block, int n_keys, int first_dim, int head_dim)
{
    constexpr int CHUNK = 16 / sizeof(Element), ROW_CHUNKS = Stride / CHUNK - 1;
    constexpr int ACROSS = ROW_CHUNKS < Threads ? ROW_CHUNKS : Threads, DOWN = Threads / ACROSS;
    static_assert(TILE_KEYS % DOWN == 0 && ROW_CHUNKS % ACROSS == 0, "the threads must tile the rows");
#pragma unroll
    for (int across = 0; across < ROW_CHUNKS; across += ACROSS) {
        int column = (across + (int)threadIdx.x % ACROSS) * CHUNK;
        int n_wanted = first_dim + column < head_dim ? n_keys : 0, dim = min(first_dim + column, head_dim - CHUNK);
#pragma unroll
        for (int down = 0; down < TILE_KEYS; down += DOWN) {
            int key = down + (int)(threadIdx.x % Threads) / ACROSS;
            const Element *block = key < KV_BLOCK_TOKENS ? first_block : second_block;
            cp_async_16(&to[key][column], block + (key % KV_BLOCK_TOKENS * head_dim + dim), key < n_wanted);
        }
    }
}

/* Starts the copy of tile `index` into its stage, if it is before `end`. Always closes one group of copies. */
template <typename Math, int Warps>
static __device__ __forceinline__ void prefetch(const attention_args &args, const unit &work, int last_position,
                                                int index, int end)
{
    using element = typename Math::element;
    if (index < end) {
        int n_keys = last_position + 1 - index * TILE_KEYS, to_values = KV_BLOCK_TOKENS * args.head_dim;
        const int32_t *table = args.block_table + work.item.first_block + 2 * index;
        auto keys_of = [&](int64_t block) {
            return static_cast<const element *>(args.cache.data) +
                   (block * args.n_kv_heads + work.kv_head) * (CACHE_ROWS_PER_HEAD * args.head_dim);
        };
        const element *first = keys_of(table[0]), *second = keys_of(table[n_keys > KV_BLOCK_TOKENS ? 1 : 0]);
        auto &stage = dynamic_shared<typename Math::tile>()[index % Math::STAGES];
        copy_rows<Warps * WARP_LANES>(stage.keys, first, second, n_keys, 0, args.head_dim);
        copy_rows<Warps * WARP_LANES>(stage.values, first + to_values, second + to_values, n_keys, work.first_dim,
                                      args.head_dim);
    }
    cp_async_commit();
}

static __device__ __forceinline__ void scale_and_mask(tile_scores &scores, float scale, int first_key,
                                                      const int (&position)[2])
{
#pragma unroll
    for (int i = 0; i < TILE_KEYS / 2; i++)
        scores[i / 4][i % 4] *= scale;
    if (first_key + TILE_KEYS - 1 <= position[0])
        return;
#pragma unroll
    for (int i = 0; i < TILE_KEYS / 2; i++)
        if (first_key + i / 4 * 8 + lane_column() + i % 2 > position[i % 4 / 2])
            scores[i / 4][i % 4] = -INFINITY;
}

static __device__ __forceinline__ void store2(uint16_t *to, float a, float b)
{
    *reinterpret_cast<uint32_t *>(to) = pack_bf16x2(a, b);
}

static __device__ __forceinline__ void store2(float *to, float a, float b)
{
    *reinterpret_cast<float2 *>(to) = make_float2(a, b);
}

template <typename Element, int ValueDims>
static __device__ __forceinline__ void store_attended(const attention_args &args, const unit &work, int h,
                                                      const running_softmax<ValueDims> &all)
{
    int64_t token = work.item.first_token + work.span_token(lane_row(h));
    Element *to = static_cast<Element *>(args.output.data) + token * args.output.stride +
                  work.head(lane_row(h)) * args.head_dim + work.first_dim + lane_column();
#pragma unroll
    for (int n = 0; n < ValueDims / 8; n++)
        if (work.first_dim + 8 * n < args.head_dim)
            store2(to + 8 * n, attended_value(all.sums[n][2 * h], all.stats[h]),
                   attended_value(all.sums[n][2 * h + 1], all.stats[h]));
}

template <int ValueDims>
static __device__ __forceinline__ void store_partial(const attention_args &args, const unit &work, int h,
                                                     const running_softmax<ValueDims> &split)
{
    int64_t partial = work.item.first_partial + work.span_token(lane_row(h)) * work.item.n_splits + work.item.split;
    int64_t at = partial * args.n_heads + work.head(lane_row(h));
    if (work.first_dim + lane_column() == 0)
        store2(args.partial_stats + 2 * at, split.stats[h].highest, split.stats[h].total);
    float *to = args.partial_values + at * args.head_dim + work.first_dim + lane_column();
#pragma unroll
    for (int n = 0; n < ValueDims / 8; n++)
        if (work.first_dim + 8 * n < args.head_dim)
            store2(to + 8 * n, split.sums[n][2 * h], split.sums[n][2 * h + 1]);
}

template <typename Math, int Warps>
static __device__ __forceinline__ void attend_unit(const attention_args &args, const unit &work)
{
    constexpr bool WIDE = Warps > 1;
    const int warp = (int)(threadIdx.x / WARP_LANES), warp_row = warp * ATTENTION_WARP_ROWS;
    const int last_position = work.position(work.item.n_rows - 1);
    const int begin = WIDE ? 0 : work.item.split * SPLIT_TILES;
    const int end = WIDE ? last_position / TILE_KEYS + 1 : min(last_position / TILE_KEYS + 1, begin + SPLIT_TILES);
    /* A warp sits out the tiles that all of its rows mask, but still helps to copy them. */
    const int warp_end =
        warp_row < work.item.n_rows ? work.position(warp_row + ATTENTION_WARP_ROWS - 1) / TILE_KEYS + 1 : 0;

#pragma unroll 1
    for (int index = begin; index < begin + Math::STAGES - 1; index++)
        prefetch<Math, Warps>(args, work, last_position, index, end);

    auto query_of = [&](int row) {
        return static_cast<const float *>(args.qkv.data) +
               (int64_t)(work.item.first_token + work.span_token(row)) * args.qkv.stride +
               work.head(row) * args.head_dim;
    };
    const float *const query[2] = {query_of(lane_row(0)), query_of(lane_row(1))};
    const int position[2] = {work.position(lane_row(0)), work.position(lane_row(1))};
    auto *stages = dynamic_shared<typename Math::tile>();
    const Math math(query, args.head_dim, lane_row(0) < work.item.n_rows,
                    reinterpret_cast<float *>(stages + Math::STAGES) + warp * Math::WARP_SCRATCH_FLOATS);

    running_softmax<Math::VALUE_DIMS> split, all;
#pragma unroll 1
    for (int index = begin; index < end; index++) {
        /* One barrier says both that this tile has arrived and that the previous one's stage is free. */
        cp_async_wait<Math::STAGES - 2>();
        __syncthreads();
        prefetch<Math, Warps>(args, work, last_position, index + Math::STAGES - 1, end);
        if (index >= warp_end)
            continue;
        tile_scores scores = {};
        math.add_scores(stages[index % Math::STAGES], scores);
        scale_and_mask(scores, args.scale * LOG2_E, index * TILE_KEYS, position);
        split.weigh(scores);
        math.add_values(stages[index % Math::STAGES], scores, split.sums);
        if (WIDE && ((index + 1) % SPLIT_TILES == 0 || index + 1 == warp_end)) {
            split.end_split();
            all.fold_in(split);
            split = {};
        }
    }
    if (!WIDE)
        split.end_split();
#pragma unroll
    for (int h = 0; h < 2; h++) {
        if (lane_row(h) >= work.item.n_rows)
            continue;
        if constexpr (WIDE)
            store_attended<typename Math::element>(args, work, h, all);
        else
            store_partial(args, work, h, split);
    }
}

template <typename Math, int Warps>
static __global__ void __launch_bounds__(Warps *WARP_LANES, 1) attention_kernel(attention_args args)
{
    const work_list &list = Warps > 1 ? args.work->wide : args.work->narrow;
    const int n_slices = Math::VALUE_DIMS < Math::KEY_DIMS ? (args.head_dim - 1) / Math::VALUE_DIMS + 1 : 1;
#pragma unroll 1
    for (int index = blockIdx.x; index < list.count * args.n_kv_heads * n_slices; index += gridDim.x) {
        int head_index = index / n_slices;
        attend_unit<Math, Warps>(args, {item_at<attention_item>(list, head_index / args.n_kv_heads),
                                        args.n_heads / args.n_kv_heads, head_index % args.n_kv_heads,
                                        index % n_slices * Math::VALUE_DIMS});
        __syncthreads(); /* the next unit copies into every stage */
    }
}

constexpr int MERGE_LOADS = 8; /* in flight: the fold is a chain, but its loads are not */

static __global__ void merge_kernel(attention_args args)
{
    const int column = 4 * thread_in_row(), head = column / args.head_dim;
    if (head >= args.n_heads)
        return;
    for (int index = blockIdx.x; index < args.work->merges.count; index += gridDim.x) {
        const merge_item item = item_at<merge_item>(args.work->merges, index);
        softmax_stats all;
        float4 sums = make_float4(0, 0, 0, 0);
        for (int first = 0; first < item.n_splits; first += MERGE_LOADS) {
            float2 stats[MERGE_LOADS];
            float4 values[MERGE_LOADS];
#pragma unroll
            for (int i = 0; i < MERGE_LOADS; i++) {
                int64_t first_head = (int64_t)(item.first_partial + min(first + i, item.n_splits - 1)) * args.n_heads;
                stats[i] = reinterpret_cast<const float2 *>(args.partial_stats)[first_head + head];
                values[i] = load4(args.partial_values + first_head * args.head_dim + column);
            }
#pragma unroll
            for (int i = 0; i < MERGE_LOADS; i++)
                if (first + i < item.n_splits)
                    sums = map4(split_fold(all, {stats[i].x, stats[i].y}), sums, values[i]);
        }
        store4(args.output, item.token, column, map4([=](float sum) { return attended_value(sum, all); }, sums));
    }
}

struct attention_instance {
    void (*kernel)(attention_args);
    unsigned n_threads;
    size_t shared_bytes;
};

template <typename Math, int Warps> static attention_instance instance()
{
    constexpr size_t BYTES =
        Math::STAGES * sizeof(typename Math::tile) + Warps * Math::WARP_SCRATCH_FLOATS * sizeof(float);
    static_assert(BYTES <= 99 * 1024, "sm_86, sm_89 and sm_120 give a block no more");
    return {attention_kernel<Math, Warps>, Warps * WARP_LANES, BYTES};
}

template <typename Math> static attention_instance by_schedule(bool wide)
{
    return wide ? instance<Math, Math::WIDE_WARPS>() : instance<Math, 1>();
}

template <template <int> class Math> static attention_instance by_size(int head_dim, bool wide)
{
    return head_dim <= 64    ? by_schedule<Math<64>>(wide)
           : head_dim <= 128 ? by_schedule<Math<128>>(wide)
                             : by_schedule<Math<256>>(wide);
}

static attention_instance choose(bool is_bfloat16, int head_dim, bool wide)
{
    return is_bfloat16 ? by_size<tensor_core_math>(head_dim, wide) : by_size<fma_math>(head_dim, wide);
}

cudaError_t attention_prepare(bool is_bfloat16, int32_t head_dim)
{
    attention_instance wide = choose(is_bfloat16, head_dim, true), narrow = choose(is_bfloat16, head_dim, false);
    cudaError_t status = allow_dynamic_shared(wide.kernel, wide.shared_bytes);
    return status == cudaSuccess ? allow_dynamic_shared(narrow.kernel, narrow.shared_bytes) : status;
}

static cudaError_t launch_schedule(const attention_args *args, bool wide, int n_blocks, cudaStream_t stream)
{
    attention_instance chosen = choose(args->cache.is_bfloat16, args->head_dim, wide);
    return launch(chosen.kernel, dim3(n_blocks), dim3(chosen.n_threads), chosen.shared_bytes, stream, *args);
}

cudaError_t launch_wide_attention(const attention_args *args, int32_t n_blocks, cudaStream_t stream)
{
    return launch_schedule(args, true, n_blocks, stream);
}

cudaError_t launch_narrow_attention(const attention_args *args, int32_t n_blocks, cudaStream_t stream)
{
    return launch_schedule(args, false, n_blocks, stream);
}

cudaError_t launch_attention_merge(const attention_args *args, int32_t n_blocks, cudaStream_t stream)
{
    return launch_on_rows(merge_kernel, n_blocks, args->n_heads * args->head_dim / 4, stream, *args);
}
