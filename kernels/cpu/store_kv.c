/* QK-norm and RoPE in place, then the write to the cache. */
#include "kernels/cpu/normalize.h"
#include "kernels/cpu/ops.h"
#include "kernels/cpu/tile.h"

struct job {
    const struct workspace *workspace;
    const struct store_kv_op *op;
    int32_t item_rows;
};

static void fill_rotation(float *rotation, const struct vector *frequencies, int32_t half, int32_t position)
{
    for (int32_t i = 0; i < half; i++)
        portable_sincos((float)position * frequencies->values[i], &rotation[half + i], &rotation[i]);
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

static void store_token(const struct workspace *workspace, const struct store_kv_op *op, int32_t token)
{
    const struct model_shape *shape = &workspace->shape;
    int32_t head_dim = shape->head_dim;
    float *row = row_start(&workspace->activation[ACTIVATION_QKV], token);
    float *rotation = workspace->rotations + (int64_t)token * head_dim;
    if (op->rope_frequencies && !workspace->has_rotations)
        fill_rotation(rotation, op->rope_frequencies, head_dim / 2, workspace->step->position[token]);

    for (int32_t i = 0; i < shape->n_heads + shape->n_kv_heads; i++) {
        float *head = row + i * head_dim;
        struct norm_op norm = {.epsilon = op->epsilon, .weight = i < shape->n_heads ? op->query_norm : op->key_norm};
        if (norm.weight)
            normalize(&norm, head, head_dim, head, CHUNK);
        if (op->rope_frequencies)
            rotate(head, rotation, head_dim / 2);
    }

    int32_t slot = workspace->step->kv_slot[token];
    for (int32_t i = 0; slot >= 0 && i < shape->n_kv_heads; i++) {
        char *page = kv_page(&workspace->kv, slot / KV_BLOCK_TOKENS, op->layer, i);
        const float *key = row + (shape->n_heads + i) * head_dim;
        store_key(&workspace->kv, page, slot % KV_BLOCK_TOKENS, key, head_dim);
        store_value(&workspace->kv, page, slot % KV_BLOCK_TOKENS, key + shape->n_kv_heads * head_dim, head_dim);
    }
}

static void store_item(void *context, int32_t item, int32_t thread)
{
    (void)thread;
    const struct job *job = context;
    int32_t end = MIN((item + 1) * job->item_rows, job->workspace->n_rows);
    for (int32_t token = item * job->item_rows; token < end; token++)
        store_token(job->workspace, job->op, token);
}

void VARIANT(store_kv)(struct workspace *workspace, const struct store_kv_op *op)
{
    struct job job = {workspace, op, rows_in_an_item(workspace, workspace->n_rows)};
    pool_for(workspace->pool, divide_up(workspace->n_rows, job.item_rows), store_item, &job);
    workspace->has_rotations |= op->rope_frequencies != NULL;
}
