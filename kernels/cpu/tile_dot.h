/* A tile's product by AVX-512's bfloat16 dot product, which takes a pair of inputs at a time. Without that instruction
 * the same code runs on a twin made of FMAs, so that any machine can test it. */
#pragma once

#include "kernels/cpu/tile.h"

ALWAYS_INLINE vec vec_dot_pairs(vec sum, ivec a, ivec b)
{
#ifdef __AVX512BF16__
    return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
#else
    ivec high = ivec_set(0xffff0000);
    sum = vec_fma(vec_from_bits(ivec_and(a, high)), vec_from_bits(ivec_and(b, high)), sum);
    return vec_fma(vec_from_bits(ivec_shift_left(a, 16)), vec_from_bits(ivec_shift_left(b, 16)), sum);
#endif
}

ALWAYS_INLINE void dot_rows(int n_rows, int first_row, const struct product *product)
{
    struct registers in_use = {n_rows, 0, 2};
    vec sum[TILE_ROWS][2];
    sums_load(sum, in_use, product->sums + first_row * CHUNK, product->resume);
    const uint32_t *pairs = (const uint32_t *)product->rows + first_row * CHUNK_PAIRS;
    for (int32_t chunk = 0; chunk < product->n_chunks; chunk++, pairs += (TILE_ROWS - 1) * CHUNK_PAIRS) {
        int64_t offset = chunk * product->chunk_stride, ahead = chunk * product->ahead_chunk_stride;
#pragma GCC unroll 1
        for (const uint32_t *end = pairs + CHUNK_PAIRS; pairs < end; pairs++) {
            unit_prefetch(FORMAT_BFLOAT16, product->ahead[0] + ahead);
            unit_prefetch(FORMAT_BFLOAT16, product->ahead[1] + ahead);
            ivec left = ivec_load(product->columns[0] + offset), right = ivec_load(product->columns[1] + offset);
            UNROLL
            for (int row = 0; row < n_rows; row++) {
                ivec pair = ivec_set(pairs[row * CHUNK_PAIRS]);
                sum[row][0] = vec_dot_pairs(sum[row][0], pair, left);
                sum[row][1] = vec_dot_pairs(sum[row][1], pair, right);
            }
            offset += product->pair_stride;
            ahead += product->pair_stride;
        }
    }
    sums_store(sum, in_use, product->sums + first_row * CHUNK);
}

/* multiply_tile for a bfloat16 panel, two streams, and rows rounded to [chunk][TILE_ROWS][CHUNK_PAIRS] words. */
ALWAYS_INLINE void dot_tile(int32_t n_rows, const struct product *product)
{
    for (int first_row = 0; first_row < n_rows; first_row += REGISTER_ROWS)
        WITH_CONSTANT_ROWS(MIN(n_rows - first_row, REGISTER_ROWS), dot_rows, first_row, product)
}
