/* QK-norm, RoPE and the cache write in one pass. A run of lanes takes a head: each lane has four elements of the first
 * half and the four of the second half that they turn with. */
#include "kernels/cuda/rows.cuh"

static __global__ void rope_kernel(rope_args args)
{
    int row = blockIdx.x, pair = thread_in_row();
    if (pair >= args.n_pairs)
        return;
    float *rotations = args.rotations + (int64_t)row * 2 * args.n_pairs;
    portable_sincos((float)args.position[row] * args.frequencies[pair], &rotations[args.n_pairs + pair],
                    &rotations[pair]);
}

cudaError_t launch_rope(const rope_args *args, cudaStream_t stream)
{
    return launch_on_rows(rope_kernel, args->n_rows, args->n_pairs, stream, *args);
}

/* A power of two, so that runs never straddle a warp. */
static __host__ __device__ int lanes_per_head(int head_dim)
{
    int lanes = 2;
    while (8 * lanes < head_dim)
        lanes *= 2;
    return lanes;
}

/* Attention multiplies a later token's value by a weight of zero, which must give zero. So a value that is not finite
 * is stored as 0 and its key as NaN: the damage then reaches exactly the positions that attend to it. */
static __device__ void store_key_and_value(const rows &cache, int64_t row, int column, float4 key, float4 value)
{
    constexpr float LARGEST = 0x1.fep127f; /* that bfloat16 holds */
    store4(cache, row, column, map4([](float k, float v) { return fabsf(v) <= LARGEST ? k : NAN; }, key, value));
    store4(cache, row + KV_BLOCK_TOKENS, column, map4([](float v) { return fabsf(v) <= LARGEST ? v : 0.0f; }, value));
}

static __global__ void store_kv_kernel(store_kv_args args)
{
    int lanes = lanes_per_head(args.head_dim), half = args.head_dim / 2;
    int row = blockIdx.x, head = thread_in_row() / lanes, column = thread_in_row() % lanes * 4;
    int kv_head = head - args.n_heads, slot = args.kv_slot[row];
    bool active = kv_head < args.n_kv_heads && column < half;
    const float *x = static_cast<const float *>(args.qkv.data) + (int64_t)row * args.qkv.stride;
    int at = head * args.head_dim + column;

    float4 low = active ? load4(x + at) : make_float4(0, 0, 0, 0);
    float4 high = active ? load4(x + at + half) : make_float4(0, 0, 0, 0);
    float squares = args.query_norm ? sum_lanes(add_squares(high, add_squares(low, 0.0f)), lanes) : 0.0f;
    if (!active)
        return;

    if (args.query_norm) {
        const float *weight = (kv_head < 0 ? args.query_norm : args.key_norm) + column;
        float scale = 1.0f / sqrtf(squares / (float)args.head_dim + args.epsilon);
        auto normed = [=](float value, float gain) { return value * scale * gain; };
        low = map4(normed, low, load4(weight));
        high = map4(normed, high, load4(weight + half));
    }
    if (args.rotations) {
        const float *rotations = args.rotations + (int64_t)row * args.head_dim + column;
        float4 cosine = load4(rotations), sine = load4(rotations + half), was_low = low;
        low = map4([](float a, float b, float c, float s) { return fmaf(a, c, -b * s); }, low, high, cosine, sine);
        high = map4([](float a, float b, float c, float s) { return fmaf(b, c, a * s); }, was_low, high, cosine, sine);
    }

    store4(args.qkv, row, at, low);
    store4(args.qkv, row, at + half, high);
    if (kv_head >= 0 && slot >= 0) {
        const float *value = x + at + args.n_kv_heads * args.head_dim;
        float4 value_low = load4(value), value_high = load4(value + half);
        int64_t cache_row = ((int64_t)(slot / KV_BLOCK_TOKENS) * args.n_kv_heads + kv_head) * CACHE_ROWS_PER_HEAD +
                            slot % KV_BLOCK_TOKENS;
        store_key_and_value(args.cache, cache_row, column, low, value_low);
        store_key_and_value(args.cache, cache_row, column + half, high, value_high);
    }
}

cudaError_t launch_store_kv(const store_kv_args *args, int32_t n_rows, cudaStream_t stream)
{
    int threads = (args->n_heads + args->n_kv_heads) * lanes_per_head(args->head_dim);
    return launch_on_rows(store_kv_kernel, n_rows, threads, stream, *args);
}
