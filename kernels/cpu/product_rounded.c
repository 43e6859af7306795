/* A tile's product in the bfloat16 arithmetic of tile_dot.h, by FMAs. Its inputs are rounded, and stay floats. */
#include <assert.h>

#include "kernels/cpu/ops.h"
#include "kernels/cpu/tile.h"

static void multiply(enum format format, int32_t n_rows, const struct product *product)
{
    assert(format == FORMAT_BFLOAT16);
    multiply_tile(n_rows, (struct product_form){FORMAT_BFLOAT16, .n_streams = 2, .second_first = true}, product);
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
    .chunk_inputs = CHUNK,
    .chunk_bytes = TILE_CHUNK * sizeof(float),
};
