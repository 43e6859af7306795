/* The inner loops of split_bfloat16.h, in FMAs. Queries and weights are rounded, and stay floats. */
#pragma once

#include "kernels/cpu/mix_fma.h"
#include "kernels/cpu/tile_dot.h"

ALWAYS_INLINE void store_query(struct query_tile *tile, int32_t row, int32_t chunk, vec query)
{
    vec_store(&tile->queries[chunk][row * CHUNK], vec_round_factor(query));
}

static void score_tile(int32_t n_rows, const struct product *product)
{
    multiply_tile(n_rows, (struct product_form){FORMAT_BFLOAT16, MAX_STREAMS, .second_first = true}, product);
}

/* Of two blocks. Returns them as pairs of bfloat16. No weight is a NaN whose low bits could carry into its sign. */
ALWAYS_INLINE ivec store_weights(float *at, vec first, vec second)
{
    uint32_t pairs[CHUNK];
    UNROLL
    for (int half = 0; half < 2; half++) {
        ivec bits = vec_to_bits(half ? second : first), odd = ivec_and(ivec_shift_right(bits, 16), ivec_set(1));
        ivec rounded = ivec_shift_right(ivec_add(ivec_add(bits, ivec_set(0x7fff)), odd), 16);
        ivec_store(at + half * TILE_CHUNK, ivec_shift_left(rounded, 16));
        ivec_store_halves(pairs + half * CHUNK_PAIRS, rounded);
    }
    return ivec_load(pairs);
}

static void mix_tile(int32_t n_rows, const struct mixing *mixing)
{
    WITH_CONSTANT_ROWS(n_rows, mix_rows, FORMAT_BFLOAT16, mixing)
}
