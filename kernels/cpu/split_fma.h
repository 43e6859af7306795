/* Attention over one split, in float32 FMAs. */
#pragma once

#include "kernels/cpu/split.h"

ALWAYS_INLINE void store_query(struct query_tile *tile, int32_t row, int32_t chunk, vec query)
{
    vec_store(&tile->queries[chunk][row * CHUNK], vec_mul(query, vec_set(tile->scale)));
}

static void score_blocks(const struct split *split, int32_t block, const struct query_tile *tile, int32_t n_rows,
                         float *scores)
{
    struct product product = scores_product(split, block, tile, scores);
    if (split->cache->format == FORMAT_FLOAT32)
        multiply_tile(n_rows, (struct product_form){FORMAT_FLOAT32, .n_streams = 4}, &product);
    else
        multiply_tile(n_rows, (struct product_form){FORMAT_BFLOAT16, .n_streams = 4}, &product);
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

ALWAYS_INLINE void mix_key(vec sum[TILE_ROWS][2], struct registers in_use, enum format format, const float *weights,
                           const char *unit, const char *next_keys)
{
    if (in_use.first == 0)
        unit_prefetch(format, next_keys);
    vec values[2];
    UNROLL
    for (int half = in_use.first; half < in_use.end; half++)
        values[half] = unit_load(format, unit, half);
    sums_add(sum, in_use, weights, values);
}

ALWAYS_INLINE void mix_registers(struct registers in_use, enum format format, const struct mixing *mixing)
{
    vec sum[TILE_ROWS][2];
    sums_load(sum, in_use, mixing->sums, mixing->resume);
    int64_t stride = mixing->split->cache->value_row_bytes;
    for (uint32_t key = mixing->first_key, end = mixing->end_key; key < end;) {
        uint32_t block = key / CHUNK, count = MIN(end, (block + 1) * CHUNK) - key;
        const char *unit = values_at(mixing, key), *next_keys = keys_to_prefetch(mixing, key);
        const float *weights = mixing->weights + block * TILE_CHUNK + key % CHUNK;
        if (in_use.n_rows == UNROLLED_ROWS && count == CHUNK) {
            UNROLL
            for (int i = 0; i < CHUNK; i++, unit += stride, next_keys += stride)
                mix_key(sum, in_use, format, weights + i, unit, next_keys);
        } else {
#pragma GCC unroll 1
            for (const float *last = weights + count; weights < last; weights++, unit += stride, next_keys += stride)
                mix_key(sum, in_use, format, weights, unit, next_keys);
        }
        key += count;
    }
    sums_store(sum, in_use, mixing->sums);
}

ALWAYS_INLINE void mix_rows(int n_rows, enum format format, const struct mixing *mixing)
{
    if (n_rows <= WIDE_ROWS) {
        mix_registers((struct registers){n_rows, 0, 2}, format, mixing);
    } else {
        mix_registers((struct registers){n_rows, 0, 1}, format, mixing);
        mix_registers((struct registers){n_rows, 1, 2}, format, mixing);
    }
}

static void mix_values(const struct split *split, const float *weights, struct partial *latest, int32_t first_row,
                       int32_t end_row, int32_t first_key, int32_t end_key, bool resume)
{
    const struct kv_cache *cache = split->cache;
    struct mixing mixing = {split, .first_key = first_key, .end_key = end_key, .resume = resume};
    for (int32_t chunk = 0; chunk * CHUNK < split->value_dim; chunk += 2, mixing.offset += unit_bytes(cache->format))
        for (int32_t row = first_row; row < end_row; row += REGISTER_ROWS) {
            mixing.weights = weights + row * CHUNK;
            mixing.sums = (float *)latest->mixed + chunk * TILE_CHUNK + row * CHUNK;
            if (cache->format == FORMAT_FLOAT32) {
                WITH_CONSTANT_ROWS(MIN(end_row - row, REGISTER_ROWS), mix_rows, FORMAT_FLOAT32, &mixing)
            } else {
                WITH_CONSTANT_ROWS(MIN(end_row - row, REGISTER_ROWS), mix_rows, FORMAT_BFLOAT16, &mixing)
            }
        }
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
            mix_values(split, scores, latest, row, n_rows, key, end_key, key > start);
        key = end_key;
    }
}
