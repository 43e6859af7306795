/* bfloat16 arithmetic, as AVX-512's dot product defines it. Both factors are bfloat16, so their product is exact in
 * float32. Inputs go in pairs, and the second of a pair is added first. Plain FMAs in that order give the same bits,
 * and that is how every other instruction set computes.
 *
 * This is a tile's product by the instruction itself. Without it the same code runs on a twin made of FMAs, so that any
 * machine can test it. */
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

/* Stores a chunk as CHUNK_PAIRS words of bfloat16. */
ALWAYS_INLINE void store_rounded(void *to, vec chunk)
{
#ifdef __AVX512BF16__
    _mm256_storeu_si256(to, (__m256i)_mm512_cvtneps_pbh(chunk));
#else
    ivec_store_halves(to, vec_to_bfloat16(chunk));
#endif
}

/* Two chunks in bfloat16, one after the other. */
ALWAYS_INLINE ivec round_two(vec first, vec second)
{
#ifdef __AVX512BF16__
    return (ivec)_mm512_cvtne2ps_pbh(second, first);
#else
    uint32_t words[CHUNK];
    store_rounded(words, first);
    store_rounded(words + CHUNK_PAIRS, second);
    return ivec_load(words);
#endif
}

/* Two links of every chain: row r's factors are `pairs[r * row_stride]`. */
ALWAYS_INLINE void dots_add(vec sum[TILE_ROWS][2], int n_rows, const uint32_t *pairs, int row_stride,
                            const ivec columns[2])
{
    UNROLL
    for (int row = 0; row < n_rows; row++) {
        uint32_t word; /* it may lie where floats did */
        memcpy(&word, pairs + row * row_stride, sizeof word);
        sum[row][0] = vec_dot_pairs(sum[row][0], ivec_set(word), columns[0]);
        sum[row][1] = vec_dot_pairs(sum[row][1], ivec_set(word), columns[1]);
    }
}

ALWAYS_INLINE void dot_rows(int n_rows, int first_row, int n_streams, const struct product *product)
{
    struct registers in_use = {n_rows, 0, 2};
    vec sum[TILE_ROWS][2];
    sums_load(sum, in_use, product->sums + first_row * CHUNK, product->resume);
    const uint32_t *pairs = (const uint32_t *)product->rows + first_row * CHUNK_PAIRS;
    for (int32_t chunk = 0; chunk < product->n_chunks; chunk++, pairs += (TILE_ROWS - 1) * CHUNK_PAIRS) {
        int64_t offset = chunk * product->chunk_stride, ahead = chunk * product->ahead_chunk_stride;
#pragma GCC unroll 1
        for (const uint32_t *end = pairs + CHUNK_PAIRS; pairs < end; pairs++) {
            UNROLL
            for (int stream = 0; stream < n_streams; stream++)
                unit_prefetch(FORMAT_BFLOAT16, product->ahead[stream] + ahead);
            ivec columns[2] = {ivec_load(product->columns[0] + offset), ivec_load(product->columns[1] + offset)};
            dots_add(sum, n_rows, pairs, CHUNK_PAIRS, columns);
            offset += product->pair_stride;
            ahead += product->ahead_pair_stride;
        }
    }
    sums_store(sum, in_use, product->sums + first_row * CHUNK);
}

/* multiply_tile for bfloat16 columns, and rows rounded to [chunk][TILE_ROWS][CHUNK_PAIRS] words. */
ALWAYS_INLINE void dot_tile(int32_t n_rows, int n_streams, const struct product *product)
{
    for (int first_row = 0; first_row < n_rows; first_row += REGISTER_ROWS)
        WITH_CONSTANT_ROWS(MIN(n_rows - first_row, REGISTER_ROWS), dot_rows, first_row, n_streams, product)
}
