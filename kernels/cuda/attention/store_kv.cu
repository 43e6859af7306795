/* QK-norm, RoPE and the cache write in one pass. A team takes a query, or a key and its value. */
#include "kernels/cuda/attention/attention.h"
#include "kernels/cuda/device/rows.cuh"

constexpr int MAX_TEAMS = 8;

static __global__ void rope_kernel(rope_args args)
{
    int row = blockIdx.x, pair = thread_in_row();
    if (pair >= args.n_pairs)
        return;
    float *rotations = args.rotations + (int64_t)row * 2 * args.n_pairs, sine, cosine;
    portable_sincos((float)args.position[row] * args.frequencies[pair], &sine, &cosine);
    rotations[pair] = cosine * args.amplitude;
    rotations[args.n_pairs + pair] = sine * args.amplitude;
}

cudaError_t launch_rope(const rope_args *args, cudaStream_t stream)
{
    return launch_on_rows(rope_kernel, args->n_rows, args->n_pairs, stream, *args);
}

/* The factor that brings a head to a root mean square of 1. */
static __device__ float inverse_spread(const float *head, int head_dim, float epsilon)
{
    float squares = 0.0f;
#pragma unroll 8
    for (int i = team_lane(); i < head_dim; i += TEAM_LANES)
        squares = fmaf(head[i], head[i], squares);
    return 1.0f / sqrtf(sum_team(squares) / (float)head_dim + epsilon);
}

static __device__ float rotated(const rope_table &rope, const float *rotations, const float *head, int index)
{
    int half = rope.width / 2, within = index - rope.first;
    if (within < 0 || within >= rope.width)
        return head[index];
    int is_second = rope.is_interleaved ? within % 2 : within >= half, apart = rope.is_interleaved ? 1 : half;
    int pair = rope.is_interleaved ? within / 2 : within - is_second * half, first = index - is_second * apart;
    float x = head[first], y = head[first + apart], cosine = rotations[pair], sine = rotations[half + pair];
    return is_second ? fmaf(y, cosine, x * sine) : x * cosine - y * sine;
}

/* Attention multiplies an unseen token's value by a weight of zero, which must give zero. So a value that is not finite
 * is stored as 0 and its key gets a NaN: the damage then reaches exactly the positions that attend to it. */
static __device__ bool is_storable(float value)
{
    return fabsf(value) <= 0x1.fep127f; /* the largest that bfloat16 holds */
}

/* Of a head that this team has written, with the scale and the codes of kernels/cpu/int8_cache.h. Returns whether the
 * head is sound. If it is not, it becomes zeros; a key, or one whose value is not, then gets NaN as its scale. */
static __device__ bool store_int8(const kv_cache &cache, char *page, int row, const float *head, int count,
                                  bool is_sound)
{
    float largest = 0x1p-40f;
    for (int i = team_lane(); i < count; i += TEAM_LANES) {
        largest = fmaxf(largest, fabsf(head[i]));
        is_sound &= is_storable(head[i]);
    }
    for (int distance = TEAM_LANES / 2; distance > 0; distance /= 2)
        largest = fmaxf(largest, __shfl_xor_sync(team_mask(), largest, distance));
    is_sound = __all_sync(team_mask(), is_sound);
    const float scale = largest / INT8_MAX, inverse = 1.0f / scale;
    for (int i = team_lane(); i < count; i += TEAM_LANES)
        page[row * cache.shape.head_dim + i] = is_sound ? (char)__float_as_uint(fmaf(head[i], inverse, 0x1.8p23f)) : 0;
    float *scales = reinterpret_cast<float *>(page + cache.page_rows * cache.shape.head_dim);
    if (team_lane() == 0)
        scales[row] = is_sound ? scale : row < KV_BLOCK_TOKENS ? NAN : 0.0f;
    return is_sound;
}

/* Each lane reads only elements that it has written itself. A latent key is its own value. */
static __device__ void store_in_page(const kv_cache &cache, char *page, int row, const float *key, const float *value)
{
    const int head_dim = cache.shape.head_dim;
    if (cache.is_int8) {
        bool is_sound = store_int8(cache, page, KV_BLOCK_TOKENS + row, value, cache.value_dim, true);
        store_int8(cache, page, row, key, head_dim, is_sound);
        return;
    }
    const rows to = {page, head_dim, cache.is_bfloat16};
    bool is_sound = true;
#pragma unroll 4
    for (int i = team_lane(); i < head_dim; i += TEAM_LANES) {
        /* The start of a latent key must stay finite too, so the NaN goes in what follows. */
        const bool is_shared = i < min(cache.shape.latent_dim, head_dim - TEAM_LANES);
        const float x = value[i], finite = is_storable(x) ? x : 0.0f;
        is_sound &= is_storable(x);
        store1(to, row, i, is_shared ? finite : is_sound ? key[i] : NAN);
        if (!cache.shape.latent_dim)
            store1(to, KV_BLOCK_TOKENS + row, i, finite);
    }
}

static __global__ void __launch_bounds__(MAX_TEAMS *TEAM_LANES) store_kv_kernel(store_kv_args args)
{
    const cache_shape &shape = args.cache.shape;
    const int row = blockIdx.x, head = thread_in_row() / TEAM_LANES, kv_head = head - args.op.n_heads;
    const int head_dim = shape.head_dim;
    if (kv_head >= (args.op.has_only_queries ? 0 : shape.n_kv_heads))
        return;
    float *own = float_row(args.qkv, row) + head * head_dim;
    float *normed = dynamic_shared<float>() + threadIdx.x / TEAM_LANES * head_dim;
    const float *weight = kv_head < 0 ? args.query_norm : args.key_norm;
    const float scale = weight ? inverse_spread(own, head_dim, args.op.epsilon) : 1.0f;
#pragma unroll 8
    for (int i = team_lane(); i < head_dim; i += TEAM_LANES)
        normed[i] = weight ? own[i] * scale * weight[i] : own[i];
    __syncwarp(team_mask());

    float growth = 1.0f;
    if (kv_head < 0 && args.op.query_growth > 0)
        growth =
            fmaf(args.op.query_growth, portable_log((float)(1 + args.position[row] / args.op.growth_period)), 1.0f);
#pragma unroll 4
    for (int i = team_lane(); i < head_dim; i += TEAM_LANES)
        own[i] = rotated(args.rope, args.rotations + (int64_t)row * args.rope.width, normed, i) * growth;
    if (kv_head < 0)
        return;

    float *value = shape.latent_dim ? own : own + shape.n_kv_heads * head_dim;
    if (args.op.normalizes_values) {
        const float value_scale = inverse_spread(value, head_dim, args.op.epsilon);
        for (int i = team_lane(); i < head_dim; i += TEAM_LANES)
            value[i] *= value_scale;
    }
    const int slot = args.slot[row];
    const int64_t page = (int64_t)(slot / KV_BLOCK_TOKENS) * shape.n_kv_heads + kv_head;
    if (slot >= 0)
        store_in_page(args.cache, args.cache.pages + page * args.cache.page_bytes, slot % KV_BLOCK_TOKENS, own, value);
}

cudaError_t launch_store_kv(const store_kv_args *args, int32_t n_rows, cudaStream_t stream)
{
    int n_heads = args->op.n_heads + (args->op.has_only_queries ? 0 : args->cache.shape.n_kv_heads);
    int n_teams = (int)MIN(round_up(n_heads, 2), MAX_TEAMS);
    return launch(store_kv_kernel, dim3(n_rows, (unsigned)divide_up(n_heads, n_teams)), dim3(n_teams * TEAM_LANES),
                  n_teams * args->cache.shape.head_dim * sizeof(float), stream, *args);
}
