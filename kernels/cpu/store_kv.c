/* QK-norm and RoPE in place, then the write to the cache. The first op of a step to use a RoPE table also fills its
 * rotations, each thread those of its own tokens. */
#include "kernels/cpu/normalize.h"
#include "kernels/cpu/ops.h"
#include "kernels/cpu/tile.h"

struct kv_write {
    const struct step *step;
    const struct rows *qkv;
    const struct kv_cache *cache;
    int32_t n_heads;
    struct norm query_norm, key_norm; /* their weights may be NULL */
    float *rotations;                 /* or NULL */
    const float *frequencies;         /* to fill them from, or NULL if they are filled */
    int32_t item_rows;
};

static void fill_rotation(float *rotation, const float *frequencies, int32_t half, int32_t position)
{
    for (int32_t i = 0; i < half; i++)
        portable_sincos((float)position * frequencies[i], &rotation[half + i], &rotation[i]);
}

static void rotate(float *head, const float *rotation, int32_t half)
{
    for (int32_t i = 0; i < half; i += CHUNK) {
        vmask mask = vmask_first(half - i);
        vec cosine = vec_load_masked(rotation + i, mask), sine = vec_load_masked(rotation + half + i, mask);
        vec x = vec_load_masked(head + i, mask), y = vec_load_masked(head + half + i, mask);
        vec_store_masked(head + i, mask, vec_sub(vec_mul(x, cosine), vec_mul(y, sine)));
        vec_store_masked(head + half + i, mask, vec_fma(y, cosine, vec_mul(x, sine)));
    }
}

static void store_key(const struct kv_cache *cache, char *page, int32_t offset, const float *key, int32_t head_dim)
{
    uint32_t words[MAX_HEAD_DIM];
    int32_t n_words = cache->format == FORMAT_FLOAT32 ? head_dim : head_dim / 2;
    for (int32_t i = 0; i < head_dim; i += CHUNK) {
        if (cache->format == FORMAT_FLOAT32)
            ivec_store(words + i, vec_to_bits(vec_load(key + i)));
        else
            ivec_store_halves(words + i / 2, vec_to_bfloat16(vec_load(key + i)));
    }
    for (int32_t i = 0; i < n_words; i++)
        memcpy(page + i * CACHE_LINE + offset * sizeof(uint32_t), &words[i], sizeof(uint32_t));
}

static void store_value(const struct kv_cache *cache, char *page, int32_t offset, const float *value, int32_t head_dim)
{
    char *unit = page + cache->key_bytes + offset * cache->value_row_bytes;
    for (int32_t i = 0; i < head_dim; i += 2 * CHUNK, unit += unit_bytes(cache->format))
        unit_store(cache->format, unit, vec_load(value + i),
                   i + CHUNK < head_dim ? vec_load(value + i + CHUNK) : vec_set(0.0f));
}

static void store_token(const struct kv_write *write, int32_t token)
{
    const struct kv_cache *cache = write->cache;
    int32_t head_dim = cache->head_dim;
    float *row = row_start(write->qkv, token);
    float *rotation = write->rotations ? write->rotations + (int64_t)token * head_dim : NULL;
    if (rotation && write->frequencies)
        fill_rotation(rotation, write->frequencies, head_dim / 2, write->step->position[token]);

    for (int32_t i = 0; i < write->n_heads + cache->n_kv_heads; i++) {
        float *head = row + i * head_dim;
        const struct norm *norm = i < write->n_heads ? &write->query_norm : &write->key_norm;
        if (norm->weight)
            normalize(norm, head, head_dim, head, CHUNK);
        if (rotation)
            rotate(head, rotation, head_dim / 2);
    }

    int32_t slot = write->step->kv_slot[token];
    for (int32_t i = 0; slot >= 0 && i < cache->n_kv_heads; i++) {
        char *page = kv_page(cache, slot / KV_BLOCK_TOKENS, i);
        const float *key = row + (write->n_heads + i) * head_dim;
        store_key(cache, page, slot % KV_BLOCK_TOKENS, key, head_dim);
        store_value(cache, page, slot % KV_BLOCK_TOKENS, key + cache->n_kv_heads * head_dim, head_dim);
    }
}

static void store_item(void *context, int32_t item, int32_t thread)
{
    (void)thread;
    const struct kv_write *write = context;
    int32_t end = MIN((item + 1) * write->item_rows, write->step->n_tokens);
    for (int32_t token = item * write->item_rows; token < end; token++)
        store_token(write, token);
}

void VARIANT(store_kv)(struct workspace *workspace, const struct op *op)
{
    const struct store_kv_op *settings = &op->store_kv;
    struct kv_write write = {
        .step = workspace->step,
        .qkv = &workspace->value[op->input],
        .cache = &workspace->cache[settings->cache],
        .n_heads = settings->n_heads,
        .query_norm = {.weight = vector_of(workspace, settings->query_norm), .epsilon = settings->epsilon},
        .key_norm = {.weight = vector_of(workspace, settings->key_norm), .epsilon = settings->epsilon},
        .item_rows = rows_in_an_item(workspace, workspace->step->n_tokens),
    };
    if (settings->rope) {
        struct rotations *rotations = &workspace->rotations[settings->rope];
        write.rotations = rotations->data;
        if (!rotations->is_filled)
            write.frequencies = vector_of(workspace, workspace->bound->program->rope[settings->rope].frequencies);
        rotations->is_filled = true;
    }
    pool_for(workspace->pool, divide_up(write.step->n_tokens, write.item_rows), store_item, &write);
}
