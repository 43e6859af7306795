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
#include "kernels/cpu/strips.h"
#include "kernels/cpu/tile.h"

enum {
    CHUNKS_AHEAD = 8,     /* to fetch, when each weight is read only once */
    UNPACKED_CHUNKS = 16, /* at a time, which leaves the first-level cache room for their inputs */
    UNAIDED_ROWS = 4,     /* up to which a single run comes faster if the processor is left to fetch it */
};

typedef float tile_sums[2 * TILE_CHUNK];

struct scratch {
    tile_sums sums[GROUP_PANELS][BLOCK_TILES];
    char unpacked[UNPACKED_CHUNKS][PLAIN_CHUNK_BYTES];
};
static_assert(sizeof(struct scratch) <= SCRATCH_BYTES, "an item fits the scratch");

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

static void multiply_weights(const struct matrix *matrix, int32_t n_rows, const struct product *product)
{
    if (product->unpacker)
        matrix->kernel->multiply_packed(n_rows, product);
    else
        matrix->kernel->multiply(matrix->format, n_rows, product);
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
    multiply_weights(matrix, n_rows, product);
    if (adapted)
        VARIANT(expand)(adapted, n_rows, matrix->gated, panel, product->sums);
    for (int32_t chunk = first; chunk < end; chunk++)
        finish_chunk(matmul, product->sums + (chunk - first) * TILE_CHUNK, tile, n_rows, chunk);
}

/* Some chunks of one panel, and the tiles of a block that are to meet them. */
struct slice {
    int32_t first_tile, n_tiles;
    int32_t panel, first_chunk, n_chunks;
    tile_sums *sums; /* [n_tiles] */
};

/* `product` has the weights. Several tiles each fetch their share of `next`, so that memory is busy all the while. */
static void multiply_tiles(const struct matmul *matmul, const struct slice *slice, struct product product,
                           const char *next)
{
    const struct matrix *matrix = matmul->matrix;
    product.n_chunks = slice->n_chunks;
    product.ahead_pair_stride = matrix->pair_stride;
    product.resume = slice->first_chunk > 0;
    bool last = slice->first_chunk + slice->n_chunks == matmul->n_chunks;
    for (int32_t i = 0; i < slice->n_tiles; i++) {
        int32_t tile = slice->first_tile + i, n_rows = rows_in_tile(matmul, tile);
        product.rows = factors_at(matmul, tile, slice->first_chunk);
        product.sums = slice->sums[last && !product.resume ? 0 : i];
        if (slice->n_tiles > 1) {
            product.ahead_chunk_stride = divide_up(matrix->chunk_stride, slice->n_tiles);
            product.ahead[0] = next + i * product.n_chunks * product.ahead_chunk_stride;
            product.ahead[1] = product.ahead[0] + MIN(product.ahead_chunk_stride / 2, unit_bytes(matrix->format));
        }
        if (last)
            finish_tile(matmul, &product, tile, n_rows, slice->panel);
        else
            multiply_weights(matrix, n_rows, &product);
    }
}

/* `next` is the weights that follow these. */
static void multiply_slice(const struct matmul *matmul, const struct slice *slice, const char *next)
{
    const struct matrix *matrix = matmul->matrix;
    int64_t unit = unit_bytes(matrix->format);
    const char *weights = matrix_unit(matrix, slice->panel, slice->first_chunk);
    bool unaided = matrix->pair_stride < matrix->chunk_stride && matmul->n_rows <= UNAIDED_ROWS;
    const char *ahead = weights + (unaided ? 0 : CHUNKS_AHEAD * matrix->chunk_stride);
    struct product product = {
        .columns = {weights, weights + unit},
        .pair_stride = matrix->pair_stride,
        .chunk_stride = matrix->chunk_stride,
        .scales = matrix->format == FORMAT_INT8 ? matrix_scales(matrix, slice->panel, slice->first_chunk) : NULL,
        .ahead = {ahead, ahead + unit},
        .ahead_chunk_stride = matrix->chunk_stride,
    };
    multiply_tiles(matmul, slice, product, next);
}

/* The same for packed weights, a few chunks at a time. */
static void multiply_packed_slice(const struct matmul *matmul, struct slice slice, const char *next, char *plain)
{
    const struct matrix *matrix = matmul->matrix;
    struct unpacker unpacker = unpacker_at(matrix, slice.panel, slice.first_chunk);
    int32_t end = slice.first_chunk + slice.n_chunks;
    __builtin_prefetch(matrix->notes[MIN(slice.panel + 1, matrix->n_panels - 1)]);
    if (matmul->n_rows <= matrix->kernel->packed_rows) {
        multiply_tiles(matmul, &slice, (struct product){.unpacker = &unpacker}, next);
        return;
    }
    for (; slice.first_chunk < end; slice.first_chunk += UNPACKED_CHUNKS) {
        slice.n_chunks = MIN(UNPACKED_CHUNKS, end - slice.first_chunk);
        const char *ahead = (const char *)unpacker.packed + UNPACKED_CHUNKS * matrix->chunk_stride;
        struct product product = {
            .columns = {plain, plain + CACHE_LINE},
            .pair_stride = PLAIN_PAIR_BYTES,
            .chunk_stride = PLAIN_CHUNK_BYTES,
            .ahead = {ahead, ahead + CACHE_LINE},
            .ahead_chunk_stride = matrix->chunk_stride,
        };
        VARIANT(unpack)(&unpacker, slice.n_chunks, plain);
        multiply_tiles(matmul, &slice, product, unpacker.chunk < end ? (const char *)unpacker.packed : next);
    }
}

/* The same in strips, whose kernel takes all the tiles at once, so that it unpacks each weight only once. */
static void multiply_strips(const struct matmul *matmul, const struct slice *slice)
{
    const struct matrix *matrix = matmul->matrix;
    struct strip_product product = {
        .matrix = matrix,
        .panel = slice->panel,
        .first_input = slice->first_chunk * matrix->kernel->chunk_inputs,
        .end_input = MIN((slice->first_chunk + slice->n_chunks) * matrix->kernel->chunk_inputs, matrix->n_inputs),
        .rows = factors_at(matmul, slice->first_tile, slice->first_chunk),
        .tile_bytes = matmul->n_chunks * matrix->kernel->chunk_bytes,
        .n_rows = MIN(slice->n_tiles * TILE_ROWS, matmul->n_rows - slice->first_tile * TILE_ROWS),
        .sums = slice->sums[0],
    };
    matrix->kernel->multiply_strips(&product);
    int32_t first = matrix->gated ? slice->panel : 2 * slice->panel;
    int32_t end = MIN(first + (matrix->gated ? 1 : 2), chunks_in(matrix->n_outputs));
    for (int32_t i = 0; product.end_input == matrix->n_inputs && i < slice->n_tiles; i++) {
        int32_t tile = slice->first_tile + i, n_rows = rows_in_tile(matmul, tile);
        if (matmul->adapted)
            VARIANT(expand)(matmul->adapted + tile * TILE_ROWS, n_rows, matrix->gated, slice->panel, slice->sums[i]);
        for (int32_t chunk = first; chunk < end; chunk++)
            finish_chunk(matmul, slice->sums[i] + (chunk - first) * TILE_CHUNK, tile, n_rows, chunk);
    }
}

void VARIANT(matmul_item)(void *context, int32_t item, int32_t thread)
{
    const struct matmul *matmul = context;
    const struct matrix *matrix = matmul->matrix;
    struct scratch *scratch = thread_scratch(matmul->workspace, thread);
    int32_t block = item / matmul->n_groups;
    struct slice slice = {.first_tile = matmul->n_tiles * block / matmul->n_blocks};
    slice.n_tiles = matmul->n_tiles * (block + 1) / matmul->n_blocks - slice.first_tile;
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
            slice.panel = panel;
            slice.first_chunk = chunk;
            slice.n_chunks = MIN(matmul->slice_chunks, matmul->n_chunks - chunk);
            slice.sums = scratch->sums[panel - first_panel];
            if (matrix->strips)
                multiply_strips(matmul, &slice);
            else if (matrix->notes)
                multiply_packed_slice(matmul, slice, next, scratch->unpacked[0]);
            else
                multiply_slice(matmul, &slice, next);
        }
}
