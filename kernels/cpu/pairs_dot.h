/* The inner loops of split_bfloat16.h, by dot products. Queries and weights lie as pairs of bfloat16. */
#pragma once

#include "kernels/cpu/split.h"
#include "kernels/cpu/tile_dot.h"

ALWAYS_INLINE void store_query(struct query_tile *tile, int32_t row, int32_t chunk, vec query)
{
    store_rounded((float *)tile->queries + (chunk * TILE_ROWS + row) * CHUNK_PAIRS, vec_flush_tiny(query));
}

static void score_tile(int32_t n_rows, const struct product *product)
{
    dot_tile(n_rows, MAX_STREAMS, product);
}

/* Those of two blocks take the place of the first's. Returns them. */
ALWAYS_INLINE ivec store_weights(float *at, vec first, vec second)
{
    ivec weights = round_two(first, second);
    ivec_store(at, weights);
    return weights;
}

/* A unit of values pairs two dimensions of one key, where the instruction wants one dimension of two keys. */
ALWAYS_INLINE void mix_pair(vec sum[TILE_ROWS][2], int n_rows, const uint32_t *weights, ivec even, ivec odd)
{
    ivec columns[2] = {ivec_or(ivec_and(even, ivec_set(0xffff)), ivec_shift_left(odd, 16)),
                       ivec_or(ivec_shift_right(even, 16), ivec_and(odd, ivec_set(0xffff0000)))};
    dots_add(sum, n_rows, weights, CHUNK, columns);
}

/* The keys are whole pairs, or one key alone. */
ALWAYS_INLINE void mix_rows(int n_rows, const struct mixing *mixing)
{
    struct registers in_use = {n_rows, 0, 2};
    vec sum[TILE_ROWS][2];
    sums_load(sum, in_use, mixing->sums, mixing->resume);
    int64_t stride = mixing->split->cache->value_row_bytes;
    for (uint32_t key = mixing->first_key, end = mixing->end_key; key < end;) {
        uint32_t block = key / CHUNK, count = MIN(end, (block + 1) * CHUNK) - key;
        const char *unit = values_at(mixing, key), *next_keys = keys_to_prefetch(mixing, key);
        const uint32_t *weights =
            (const uint32_t *)mixing->weights + block / 2 * 2 * TILE_CHUNK + key % (2 * CHUNK) / 2;
#pragma GCC unroll 1
        for (const uint32_t *last = weights + count / 2; weights < last; weights++) {
            unit_prefetch(FORMAT_BFLOAT16, next_keys);
            unit_prefetch(FORMAT_BFLOAT16, next_keys + stride);
            mix_pair(sum, n_rows, weights, ivec_load(unit), ivec_load(unit + stride));
            unit += 2 * stride;
            next_keys += 2 * stride;
        }
        if (count % 2)
            mix_pair(sum, n_rows, weights, ivec_load(unit), ivec_set(0));
        key += count;
    }
    sums_store(sum, in_use, mixing->sums);
}

static void mix_tile(int32_t n_rows, const struct mixing *mixing)
{
    WITH_CONSTANT_ROWS(n_rows, mix_rows, mixing)
}
