/* The items of a matmul, with its epilogue. Threads divide rows and columns, never a sum, and a `product_kernel` does
 * the arithmetic.
 *
 * An item is a block of rows times a group of panels. The block's inputs stay in the second-level cache while the
 * weights stream past; where they would not fit, the item goes through them in slices, and the sums wait in scratch.
 *
 *                  inputs                    outputs
 *              slice 0  slice 1         panel 0  1 | 2  3 | ...
 *     tile 0  |        |        |             |  |  |  |  |
 *     tile 1  |     block 0     |    ->       |item0|item1|
 *     tile 2  |     block 1     |             | ... |     |
 *
 * A sum resumes from slice to slice in the order of the inputs, so how the work is cut changes no bit. */
#include <assert.h>

#include "kernels/cpu/activation.h"
#include "kernels/cpu/matmul.h"
#include "kernels/cpu/tile.h"

enum {
    CHUNKS_AHEAD = 8, /* to fetch, when each weight is read only once */
    UNAIDED_ROWS = 4, /* up to which a single run comes faster if the processor is left to fetch it */
};

typedef float tile_sums[2 * TILE_CHUNK];
static_assert(sizeof(tile_sums[GROUP_PANELS][BLOCK_TILES]) <= SCRATCH_BYTES, "an item's sums fit the scratch");

static vec load_bias(const struct matmul *matmul, int32_t part, int32_t chunk)
{
    if (!matmul->bias)
        return vec_set(0.0f);
    int32_t n_outputs = matmul->matrix->n_outputs;
    return vec_load_masked(matmul->bias + part * n_outputs + chunk * CHUNK, vmask_first(n_outputs - chunk * CHUNK));
}

/* `up` counts only in the gated ones. */
ALWAYS_INLINE vec nonlinear_epilogue(const struct linear_op *op, vec y, vec up)
{
    switch (op->epilogue) {
    case EPILOGUE_SWIGLU:
        return vec_mul(vec_times_sigmoid(y, y), up);
    case EPILOGUE_GEGLU:
        return vec_mul(vec_gelu(y), up);
    case EPILOGUE_CLAMPED_SWIGLU:
        y = vec_at_most(y, op->limit);
        up = vec_at_least(vec_at_most(up, op->limit), -op->limit);
        return vec_mul(vec_times_sigmoid(y, vec_mul(y, vec_set(op->alpha))), vec_add(up, vec_set(1.0f)));
    case EPILOGUE_SQUARED_RELU:
        y = vec_at_least(y, 0.0f);
        return vec_mul(y, y);
    case EPILOGUE_SOFT_CAP:
        return vec_soft_cap(y, op->limit);
    default:
        return vec_gelu(y);
    }
}

static float *output_at(const struct matmul *matmul, int32_t tile, int32_t row, int32_t chunk)
{
    const struct rows *output = matmul->output;
    float *start = matmul->scattered ? matmul->scattered[tile * TILE_ROWS + row]
                                     : output->data + tile * output->tile_stride + row * output->row_stride;
    return start + chunk * output->chunk_stride;
}

/* Applies the epilogue to one chunk of a tile's outputs. Every epilogue leaves the padding 0, but that of a segment
 * would fall on the next one. */
static void finish_chunk(const struct matmul *matmul, const float *sums, int32_t tile, int32_t n_rows, int32_t chunk)
{
    struct linear_op op = *matmul->op;
    bool is_gated = matmul->matrix->gated;
    int32_t n_columns = matmul->scattered ? matmul->matrix->n_outputs - chunk * CHUNK : CHUNK;
    vec scale = vec_set(op.scale);
    vec bias = load_bias(matmul, 0, chunk), up_bias = is_gated ? load_bias(matmul, 1, chunk) : bias;
    float *to[TILE_ROWS];
    for (int32_t row = 0; row < n_rows; row++)
        to[row] = output_at(matmul, tile, row, chunk);
    for (int32_t row = 0; row < n_rows; row++, sums += CHUNK) {
        vec y = vec_add(vec_load(sums), bias);
        if (op.epilogue == EPILOGUE_STORE)
            y = vec_mul(y, scale);
        else if (op.epilogue == EPILOGUE_ADD)
            y = vec_fma(y, scale, vec_load(to[row]));
        else
            y = nonlinear_epilogue(&op, y, is_gated ? vec_add(vec_load(sums + TILE_CHUNK), up_bias) : y);
        if (n_columns >= CHUNK)
            vec_store(to[row], y);
        else
            vec_store_masked(to[row], vmask_first(n_columns), y);
    }
}

/* The last slice of a tile's product, and its epilogue. */
static void finish_tile(const struct matmul *matmul, const struct product *product, int32_t tile, int32_t n_rows,
                        int32_t panel)
{
    const struct matrix *matrix = matmul->matrix;
    int32_t first = matrix->gated ? panel : 2 * panel;
    int32_t end = MIN(first + (matrix->gated ? 1 : 2), chunks_in(matrix->n_outputs));
    for (int32_t chunk = first; chunk < end; chunk++)
        for (int32_t row = 0; row < n_rows; row++)
            __builtin_prefetch(output_at(matmul, tile, row, chunk), 0, 2);
    const struct adapted_row *adapted = matmul->adapted ? matmul->adapted + tile * TILE_ROWS : NULL;
    if (adapted)
        expand_prefetch(adapted, n_rows, matrix->gated, panel);
    matrix->kernel->multiply(matrix->format, n_rows, product);
    if (adapted)
        VARIANT(expand)(adapted, n_rows, matrix->gated, panel, product->sums);
    for (int32_t chunk = first; chunk < end; chunk++)
        finish_chunk(matmul, product->sums + (chunk - first) * TILE_CHUNK, tile, n_rows, chunk);
}

/* One slice of one panel, against every tile of a block. `next` is the weights that follow these. */
static void multiply_slice(const struct matmul *matmul, int32_t block, int32_t panel, int32_t first_chunk,
                           const char *next, tile_sums *sums)
{
    const struct matrix *matrix = matmul->matrix;
    int32_t first_tile = matmul->n_tiles * block / matmul->n_blocks;
    int32_t n_tiles = matmul->n_tiles * (block + 1) / matmul->n_blocks - first_tile;
    int64_t unit = unit_bytes(matrix->format);
    const char *weights = matrix_unit(matrix, panel, first_chunk);
    bool unaided = matrix->pair_stride < matrix->chunk_stride && matmul->n_rows <= UNAIDED_ROWS;
    const char *ahead = weights + (unaided ? 0 : CHUNKS_AHEAD * matrix->chunk_stride);
    struct product product = {
        .n_chunks = MIN(matmul->slice_chunks, matmul->n_chunks - first_chunk),
        .columns = {weights, weights + unit},
        .pair_stride = matrix->pair_stride,
        .chunk_stride = matrix->chunk_stride,
        .scales = matrix->format == FORMAT_INT8 ? matrix_scales(matrix, panel, first_chunk) : NULL,
        .resume = first_chunk > 0,
        .ahead = {ahead, ahead + unit},
        .ahead_chunk_stride = matrix->chunk_stride,
    };
    bool last = first_chunk + product.n_chunks == matmul->n_chunks;
    for (int32_t i = 0; i < n_tiles; i++) {
        int32_t tile = first_tile + i, n_rows = rows_in_tile(matmul, tile);
        product.rows = factors_at(matmul, tile, first_chunk);
        product.sums = sums[last && !product.resume ? 0 : i];
        if (n_tiles > 1) {
            /* Each tile fetches its share of the next weights, so that memory is busy all the while. */
            product.ahead_chunk_stride = divide_up(matrix->chunk_stride, n_tiles);
            product.ahead[0] = next + i * product.n_chunks * product.ahead_chunk_stride;
            product.ahead[1] = product.ahead[0] + MIN(product.ahead_chunk_stride / 2, unit);
        }
        if (last)
            finish_tile(matmul, &product, tile, n_rows, panel);
        else
            matrix->kernel->multiply(matrix->format, n_rows, &product);
    }
}

void VARIANT(matmul_item)(void *context, int32_t item, int32_t thread)
{
    const struct matmul *matmul = context;
    const struct matrix *matrix = matmul->matrix;
    tile_sums(*sums)[BLOCK_TILES] = thread_scratch(matmul->workspace, thread);
    int32_t first_panel = item % matmul->n_groups * matmul->group_panels;
    int32_t end_panel = MIN(first_panel + matmul->group_panels, matrix->n_panels);
    for (int32_t chunk = 0; chunk < matmul->n_chunks; chunk += matmul->slice_chunks)
        for (int32_t panel = first_panel; panel < end_panel; panel++) {
            int32_t next_panel = panel + 1, next_chunk = chunk;
            if (next_panel == end_panel) {
                bool more = chunk + matmul->slice_chunks < matmul->n_chunks;
                next_panel = more ? first_panel : end_panel % matrix->n_panels;
                next_chunk = more ? chunk + matmul->slice_chunks : 0;
            }
            const char *next = matrix_unit(matrix, next_panel, next_chunk);
            multiply_slice(matmul, item / matmul->n_groups, panel, chunk, next, sums[panel - first_panel]);
        }
}
