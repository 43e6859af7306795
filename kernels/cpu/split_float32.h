/* Attention over one split of a float32 cache. */
#pragma once

#include "kernels/cpu/mix_fma.h"

ALWAYS_INLINE void store_query(struct query_tile *tile, int32_t row, int32_t chunk, vec query)
{
    vec_store(&tile->queries[chunk][row * CHUNK], vec_mul(query, vec_set(tile->scale)));
}

static void score_blocks(const struct split *split, int32_t block, const struct query_tile *tile, int32_t n_rows,
                         float *scores)
{
    struct product product = scores_product(split, block, tile, scores);
    multiply_tile(n_rows, (struct product_form){FORMAT_FLOAT32, .n_streams = MAX_STREAMS}, &product);
}

/* Turns one query's first `n_keys` scores into weights. The rest may come from unwritten slots, and are dropped. */
static void weigh_scores(float *scores, int32_t n_keys, float *largest, float *weight)
{
    float *last = scores + (chunks_in(n_keys) - 1) * TILE_CHUNK;
    vec best = vec_select(vmask_first((n_keys - 1) % CHUNK + 1), vec_load(last), vec_set(-INFINITY));
    vec_store(last, best);
    for (const float *at = scores; at < last; at += TILE_CHUNK)
        best = vec_max(best, vec_load(at));
    *largest = vec_largest(best);

    vec shift = vec_set(*largest), sum = vec_set(0.0f);
    for (float *at = scores; at <= last; at += TILE_CHUNK) {
        vec weights = vec_exp_bounded(vec_sub(vec_load(at), shift));
        vec_store(at, weights);
        sum = vec_add(sum, weights);
    }
    *weight = vec_sum(sum);
}

static void mix_tile(int32_t n_rows, const struct mixing *mixing)
{
    WITH_CONSTANT_ROWS(n_rows, mix_rows, FORMAT_FLOAT32, mixing)
}

/* Fills `latest` for the rows from `first_row`, each of which sees at least one key of the split. */
static void attend_split(const struct split *split, const struct query_tile *tile, int32_t first_row, int32_t n_rows,
                         float *scores, struct partial *latest)
{
    int32_t start = keys_hidden(split, tile, first_row) / CHUNK * CHUNK, most_keys = keys_seen(split, tile, n_rows - 1);
    for (int32_t block = start / CHUNK / 2 * 2; block < chunks_in(most_keys); block += 2)
        score_blocks(split, block, tile, n_rows, scores + block * TILE_CHUNK);
    for (int32_t row = first_row; row < n_rows; row++) {
        float *own = scores + row * CHUNK;
        int32_t end_key = keys_seen(split, tile, row);
        cap_and_hide(own, start, keys_hidden(split, tile, row), end_key, tile->soft_cap);
        weigh_scores(own + start / CHUNK * TILE_CHUNK, end_key - start, &latest->largest[row], &latest->weight[row]);
    }

    /* Rows drop out as their keys end. A weight of 0 would not do instead: the value might be infinite. */
    for (int32_t row = first_row, key = start; key < most_keys; row++) {
        int32_t end_key = keys_seen(split, tile, row);
        if (end_key > key)
            mix_values(mix_tile, (struct mixing){split, .first_key = key, .end_key = end_key, .resume = key > start},
                       scores, latest, row, n_rows);
        key = end_key;
    }
}
