/* A tile's product by bfloat16 dot products, which round the inputs too. */
#include <assert.h>

#include "kernels/cpu/lossless_pairs.h"
#include "kernels/cpu/ops.h"
#include "kernels/cpu/tile_dot.h"

static void multiply(enum format format, int32_t n_rows, const struct product *product)
{
    assert(format == FORMAT_BFLOAT16);
    dot_tile(n_rows, 2, product);
}

ALWAYS_INLINE void add_unit(vec sum[TILE_ROWS][2], int n_rows, int half, const void *factors, int pair, ivec unit)
{
    UNROLL
    for (int row = 0; row < n_rows; row++) {
        uint32_t word;
        memcpy(&word, (const uint32_t *)factors + row * CHUNK_PAIRS + pair, sizeof word);
        sum[row][half] = vec_dot_pairs(sum[row][half], ivec_set(word), unit);
    }
}

static void multiply_packed(int32_t n_rows, const struct product *product)
{
    multiply_packed_tile(n_rows, (struct packed_form){add_unit, TILE_CHUNK * sizeof(uint16_t)}, product);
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
    .multiply_packed = multiply_packed,
    .packed_rows = PACKED_ROWS,
    .chunk_inputs = CHUNK,
    .chunk_bytes = TILE_CHUNK * sizeof(uint16_t),
};
