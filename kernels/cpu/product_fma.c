/* A tile's product in float32 FMAs, on float32 or bfloat16 weights. */
#include "kernels/cpu/ops.h"
#include "kernels/cpu/tile.h"

static void multiply(enum format format, int32_t n_rows, const struct product *product)
{
    if (format == FORMAT_FLOAT32)
        multiply_tile(n_rows, (struct product_form){FORMAT_FLOAT32, .n_streams = 2}, product);
    else
        multiply_tile(n_rows, (struct product_form){FORMAT_BFLOAT16, .n_streams = 2}, product);
}

const struct product_kernel VARIANT(product_fma) = {
    .multiply = multiply,
    .chunk_inputs = CHUNK,
    .chunk_bytes = TILE_CHUNK * sizeof(float),
};
