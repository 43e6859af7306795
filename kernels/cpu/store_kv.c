/* QK-norm and RoPE in place, then the write to the cache. The first op of a step to use a RoPE table also fills its
 * rotations, each thread those of its own tokens. */
#include "kernels/cpu/int8_cache.h"
#include "kernels/cpu/normalize.h"
#include "kernels/cpu/ops.h"
#include "kernels/cpu/tile.h"

static void fill_rotation(const struct workspace *workspace, struct rope_table table, int32_t position, float *rotation)
{
    const float *frequencies = vector_of(workspace, table.frequencies);
    int32_t half = table.width / 2;
    for (int32_t i = 0; i < half; i++)
        portable_sincos((float)position * frequencies[i], &rotation[half + i], &rotation[i]);
    for (int32_t i = 0; table.amplitude != 0 && i < table.width; i++)
        rotation[i] *= table.amplitude;
}

static void rotate_halves(float *head, const float *rotation, int32_t half)
{
    for (int32_t i = 0; i < half; i += CHUNK) {
        vmask mask = vmask_first(half - i);
        vec cosine = vec_load_masked(rotation + i, mask), sine = vec_load_masked(rotation + half + i, mask);
        vec x = vec_load_masked(head + i, mask), y = vec_load_masked(head + half + i, mask);
        vec_store_masked(head + i, mask, vec_sub(vec_mul(x, cosine), vec_mul(y, sine)));
        vec_store_masked(head + half + i, mask, vec_fma(y, cosine, vec_mul(x, sine)));
    }
}

static void rotate_neighbours(float *head, const float *rotation, int32_t half)
{
    for (int32_t i = 0; i < half; i++, head += 2) {
        float cosine = rotation[i], sine = rotation[half + i], x = head[0], y = head[1];
        head[0] = x * cosine - y * sine;
        head[1] = fmaf(y, cosine, x * sine);
    }
}

static void rotate_heads(const struct workspace *workspace, int32_t rope, int32_t token, float *heads, int32_t n_heads,
                         int32_t head_dim)
{
    struct rope_table table = workspace->bound->program->rope[rope];
    const struct rotations *rotations = &workspace->rotations[rope];
    float *rotation = rotations->data + (int64_t)token * table.width;
    if (!rotations->is_filled)
        fill_rotation(workspace, table, workspace->step->position[token], rotation);
    for (int32_t i = 0; i < n_heads; i++)
        (table.is_interleaved ? rotate_neighbours : rotate_halves)(heads + i * head_dim + table.first, rotation,
                                                                   table.width / 2);
}

/* `count` elements, in parts as wide as the weight, or as `head_dim` if there is none. */
static void normalize_heads(const struct workspace *workspace, int32_t weight, float epsilon, float *heads,
                            int32_t count, int32_t head_dim)
{
    struct norm norm = {.weight = vector_of(workspace, weight), .epsilon = epsilon};
    int32_t width = weight ? count_of(workspace, weight) : head_dim;
    for (int32_t i = 0; i < count; i += width)
        normalize(&norm, heads + i, width, heads + i, CHUNK);
}

static void grow_queries(const struct store_kv_op *op, int32_t position, float *queries, int32_t count)
{
    int32_t n_periods = position / op->growth_period;
    vec factor = vec_set(fmaf(op->query_growth, portable_log((float)(1 + n_periods)), 1.0f));
    for (int32_t i = 0; i < count; i += CHUNK)
        vec_store(queries + i, vec_mul(vec_load(queries + i), factor));
}

static void store_key(const struct kv_cache *cache, char *page, int32_t offset, const float *key, int32_t head_dim)
{
    uint32_t words[MAX_HEAD_DIM];
    int32_t n_words = cache->format == FORMAT_FLOAT32 ? head_dim : head_dim / 2;
    for (int32_t i = 0; i < head_dim; i += CHUNK) {
        if (cache->format == FORMAT_FLOAT32)
            ivec_store(words + i, vec_to_bits(vec_load(key + i)));
        else
            ivec_store_halves(words + i / 2, vec_to_bfloat16(vec_flush_tiny(vec_load(key + i))));
    }
    for (int32_t i = 0; i < n_words; i++)
        memcpy(page + i * CACHE_LINE + offset * sizeof(uint32_t), &words[i], sizeof(uint32_t));
}

static void store_value(const struct kv_cache *cache, char *page, int32_t offset, const float *value, int32_t count)
{
    char *unit = page + cache->key_bytes + offset * cache->value_row_bytes;
    for (int32_t i = 0; i < count; i += 2 * CHUNK, unit += unit_bytes(cache->format)) {
        vec low = vec_load(value + i), high = i + CHUNK < count ? vec_load(value + i + CHUNK) : vec_set(0.0f);
        bool rounds = cache->format == FORMAT_BFLOAT16;
        unit_store(cache->format, unit, rounds ? vec_flush_tiny(low) : low, rounds ? vec_flush_tiny(high) : high);
    }
}

static void store_token(const struct workspace *workspace, const struct op *op, int32_t token)
{
    const struct store_kv_op *store = &op->store_kv;
    const struct step *step = workspace->step;
    const struct kv_cache *cache = &workspace->cache[store->cache];
    int32_t head_dim = cache->head_dim, n_kv_heads = store->has_only_queries ? 0 : cache->n_kv_heads;
    bool is_latent = workspace->bound->program->cache[store->cache].latent_dim > 0;
    float *queries = row_start(&workspace->value[op->input], token), *keys = queries + store->n_heads * head_dim;
    float *values = is_latent ? keys : keys + n_kv_heads * head_dim;

    if (store->query_norm) {
        normalize_heads(workspace, store->query_norm, store->epsilon, queries, store->n_heads * head_dim, head_dim);
        normalize_heads(workspace, store->key_norm, store->epsilon, keys, n_kv_heads * head_dim, head_dim);
    }
    if (store->normalizes_values)
        normalize_heads(workspace, 0, store->epsilon, values, n_kv_heads * head_dim, head_dim);
    if (store->rope)
        rotate_heads(workspace, store->rope, token, queries, store->n_heads + n_kv_heads, head_dim);
    if (store->query_growth > 0)
        grow_queries(store, step->position[token], queries, store->n_heads * head_dim);

    int32_t slot = (cache->window ? step->window_slot : step->kv_slot)[token];
    for (int32_t i = 0; slot >= 0 && i < n_kv_heads; i++) {
        char *page = kv_page(cache, slot / KV_BLOCK_TOKENS, i);
        if (cache->is_int8) {
            int8_page_store(cache, page, slot % KV_BLOCK_TOKENS, keys + i * head_dim, values + i * head_dim);
            continue;
        }
        store_key(cache, page, slot % KV_BLOCK_TOKENS, keys + i * head_dim, head_dim);
        store_value(cache, page, slot % KV_BLOCK_TOKENS, values + i * head_dim, cache->value_dim);
    }
}

void VARIANT(store_kv)(struct workspace *workspace, const struct op *op)
{
    for_each_row(workspace, op, store_token);
    workspace->rotations[op->store_kv.rope].is_filled = true;
}
