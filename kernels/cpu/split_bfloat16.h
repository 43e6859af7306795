/* Attention over one split of a bfloat16 cache, in the arithmetic of tile_dot.h. Queries and weights are rounded to
 * bfloat16, the queries unscaled, as the scale need not be a power of two.
 *
 * Values are mixed two keys at a time, an even position with the next. A query that sees only the first of a pair gets
 * zeros for the second, so its bits do not depend on what follows it. */
#pragma once

#ifdef BFLOAT16_DOT
#include "kernels/cpu/pairs_dot.h"
#else
#include "kernels/cpu/pairs_fma.h"
#endif

enum { PAIR_OF_BLOCKS = 2 * KV_BLOCK_TOKENS };

#define LOWEST_SCORE (-33.0f) /* below the largest; its weight is just above LEAST_FACTOR */

/* 2 to the power of x * factor, within a twentieth of bfloat16's rounding. x is from `lowest` to 0, or NaN. */
ALWAYS_INLINE vec rough_power(vec x, vec factor)
{
    vec rounded = vec_fma(x, factor, vec_set(EXP_ROUNDER));
    vec fraction = vec_fma(x, factor, vec_sub(vec_set(EXP_ROUNDER), rounded));
    vec sum = vec_fma(vec_set(0.05500893f), fraction, vec_set(0.24221096f));
    sum = vec_fma(vec_fma(sum, fraction, vec_set(0.69328293f)), fraction, vec_set(1.0f));
    return vec_mul(sum, vec_from_bits(ivec_shift_left(vec_to_bits(rounded), 23)));
}

/* Turns one query's first `n_keys` scores into rounded weights. The
 * rest may come from unwritten slots, and get a weight too small to change the sum. The first `n_hidden` get none. */
static void weigh_scores(float *scores, int32_t n_hidden, int32_t n_keys, float scale, float *largest, float *weight)
{
    float *last = scores + (n_keys - 1) / PAIR_OF_BLOCKS * 2 * TILE_CHUNK;
    int32_t n_in_last = (n_keys - 1) % PAIR_OF_BLOCKS + 1;
    vec best[2];
    UNROLL
    for (int half = 0; half < 2; half++) {
        float *at = last + half * TILE_CHUNK;
        best[half] = vec_select(vmask_first(n_in_last - half * CHUNK), vec_load(at), vec_set(-INFINITY));
        vec_store(at, best[half]);
    }
    for (const float *at = scores; at < last; at += 2 * TILE_CHUNK) {
        best[0] = vec_max(best[0], vec_load(at));
        best[1] = vec_max(best[1], vec_load(at + TILE_CHUNK));
    }
    float top = vec_largest(vec_max(best[0], best[1]));
    *largest = top * scale;

    vec shift = vec_set(top), lowest = vec_set(LOWEST_SCORE / scale), factor = vec_set(scale * EXP_LOG2_E);
    vec sum = vec_set(0.0f);
    ivec ones = ivec_set(0x3f803f80);
    for (float *at = scores; at <= last; at += 2 * TILE_CHUNK, n_hidden -= PAIR_OF_BLOCKS) {
        vec first = rough_power(vec_max(lowest, vec_sub(vec_load(at), shift)), factor);
        vec second = rough_power(vec_max(lowest, vec_sub(vec_load(at + TILE_CHUNK), shift)), factor);
        if (n_hidden > 0) {
            first = vec_select(vmask_first(n_hidden), vec_set(0.0f), first);
            second = vec_select(vmask_first(n_hidden - CHUNK), vec_set(0.0f), second);
        }
        sum = vec_dot_pairs(sum, store_weights(at, first, second), ones);
    }
    *weight = vec_sum(sum);
}

/* Fills `latest` for the rows from `first_row`, each of which sees at least one key of the split. */
static void attend_split(const struct split *split, const struct query_tile *tile, int32_t first_row, int32_t n_rows,
                         float *scores, struct partial *latest)
{
    int32_t start = keys_hidden(split, tile, first_row) / CHUNK * CHUNK;
    int32_t first_scored = start / PAIR_OF_BLOCKS * PAIR_OF_BLOCKS;
    for (int32_t block = first_scored / CHUNK; block < chunks_in(keys_seen(split, tile, n_rows - 1)); block += 2) {
        struct product product = scores_product(split, block, tile, scores + block * TILE_CHUNK);
        score_tile(n_rows, &product);
    }
    for (int32_t row = first_row; row < n_rows; row++) {
        float *own = scores + row * CHUNK;
        int32_t n_hidden = keys_hidden(split, tile, row), end_key = keys_seen(split, tile, row);
        cap_and_hide(own, first_scored, n_hidden, end_key, tile->soft_cap / tile->scale);
        weigh_scores(own + first_scored / CHUNK * TILE_CHUNK, n_hidden - first_scored, end_key - first_scored,
                     tile->scale, &latest->largest[row], &latest->weight[row]);
    }

    /* Rows drop out as their keys end. A weight of 0 would not do instead: the value might be infinite. */
    for (int32_t row = first_row, end_row = row, key = start; row < n_rows; row = end_row) {
        int32_t end_key = keys_seen(split, tile, row), end_of_pairs = end_key / 2 * 2;
        while (end_row < n_rows && keys_seen(split, tile, end_row) == end_key)
            end_row++;
        if (end_of_pairs > key)
            mix_values(mix_tile,
                       (struct mixing){split, .first_key = key, .end_key = end_of_pairs, .resume = key > start}, scores,
                       latest, row, n_rows);
        if (end_key > end_of_pairs)
            mix_values(
                mix_tile,
                (struct mixing){split, .first_key = end_of_pairs, .end_key = end_key, .resume = end_of_pairs > start},
                scores, latest, row, end_row);
        key = end_of_pairs;
    }
}
