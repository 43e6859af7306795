/* A tile's product by bfloat16 dot products, which round the inputs too. */
#include <assert.h>

#include "kernels/cpu/ops.h"
#include "kernels/cpu/tile_dot.h"

static void multiply(enum format format, int32_t n_rows, const struct product *product)
{
    assert(format == FORMAT_BFLOAT16);
    dot_tile(n_rows, 2, product);
}

static void round_tile(const float *tile, int32_t n_rows, int32_t n_inputs, void *rounded)
{
    for (int64_t first = 0; first < chunks_in(n_inputs) * TILE_CHUNK; first += TILE_CHUNK)
        for (int64_t at = first; at < first + n_rows * CHUNK; at += CHUNK)
            store_rounded((uint16_t *)rounded + at, vec_flush_tiny(vec_load(tile + at)));
}

const struct product_kernel VARIANT(product_dot) = {
    .multiply = multiply,
    .round_tile = round_tile,
    .chunk_inputs = CHUNK,
    .chunk_bytes = TILE_CHUNK * sizeof(uint16_t),
};
