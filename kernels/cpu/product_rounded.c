/* A tile's product in the bfloat16 arithmetic of tile_dot.h, by FMAs. Its inputs are rounded, and stay floats. */
#include <assert.h>

#include "kernels/cpu/lossless_pairs.h"
#include "kernels/cpu/ops.h"
#include "kernels/cpu/tile.h"

static void multiply(enum format format, int32_t n_rows, const struct product *product)
{
    assert(format == FORMAT_BFLOAT16);
    multiply_tile(n_rows, (struct product_form){FORMAT_BFLOAT16, .n_streams = 2, .second_first = true}, product);
}

ALWAYS_INLINE void add_unit(vec sum[TILE_ROWS][2], int n_rows, int half, const void *factors, int pair, ivec unit)
{
    UNROLL
    for (int input = 1; input >= 0; input--) {
        vec column = vec_from_bits(input ? ivec_and(unit, ivec_set(0xffff0000)) : ivec_shift_left(unit, 16));
        sums_add(sum, (struct registers){n_rows, half, half + 1}, (const float *)factors + 2 * pair + input,
                 (vec[]){column, column});
    }
}

static void multiply_packed(int32_t n_rows, const struct product *product)
{
    multiply_packed_tile(n_rows, (struct packed_form){add_unit, TILE_CHUNK * sizeof(float)}, product);
}

static void round_tile(const float *tile, int32_t n_rows, int32_t n_inputs, void *rounded)
{
    for (int64_t first = 0; first < chunks_in(n_inputs) * TILE_CHUNK; first += TILE_CHUNK)
        for (int64_t at = first; at < first + n_rows * CHUNK; at += CHUNK)
            vec_store((float *)rounded + at, vec_round_factor(vec_load(tile + at)));
}

const struct product_kernel VARIANT(product_rounded) = {
    .multiply = multiply,
    .round_tile = round_tile,
    .multiply_packed = multiply_packed,
    .packed_rows = PACKED_ROWS,
    .chunk_inputs = CHUNK,
    .chunk_bytes = TILE_CHUNK * sizeof(float),
};
