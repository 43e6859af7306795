/* Matmul with its epilogue. Threads divide rows and columns, never a sum, and a `product_kernel` does the arithmetic.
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

#include "kernels/cpu/ops.h"
#include "kernels/cpu/tile.h"

enum {
    BLOCK_TILES = 10,
    GROUP_PANELS = 8,
    SLICE_BYTES = 384 * 1024,
    CHUNKS_AHEAD = 8, /* to fetch, when each weight is read only once */
    UNAIDED_ROWS = 4, /* up to which a single run comes faster if the processor is left to fetch it */
};

typedef float tile_sums[2 * TILE_CHUNK];
static_assert(sizeof(tile_sums[GROUP_PANELS][BLOCK_TILES]) <= SCRATCH_BYTES, "an item's sums fit the scratch");

struct matmul {
    const struct workspace *workspace;
    const struct product_kernel *kernel;
    const struct linear_op *op;
    const struct matrix *matrix;
    const float *bias; /* or NULL */
    const struct rows *input, *output;
    const char *factors; /* the input, as the kernel reads it */
    int32_t n_rows, n_tiles, n_chunks;
    int32_t n_blocks, n_groups, group_panels, slice_chunks;
};

static int32_t rows_in_tile(const struct matmul *matmul, int32_t tile)
{
    return MIN(matmul->n_rows - tile * TILE_ROWS, TILE_ROWS);
}

static void round_tile(void *context, int32_t tile, int32_t thread)
{
    (void)thread;
    const struct matmul *matmul = context;
    char *rounded = matmul->workspace->rounded_input + (int64_t)tile * matmul->n_chunks * matmul->kernel->chunk_bytes;
    matmul->kernel->round_tile(row_start(matmul->input, tile * TILE_ROWS), rows_in_tile(matmul, tile),
                               matmul->input->width, rounded);
}

/* portable_times_sigmoid of each lane. */
ALWAYS_INLINE vec times_sigmoid(vec x, vec gate)
{
    return vec_div(x, vec_add(vec_set(1.0f), vec_exp(vec_sub(vec_set(0.0f), gate))));
}

ALWAYS_INLINE vec gelu(vec x)
{
    return times_sigmoid(x, vec_mul(x, vec_fma(vec_mul(x, x), vec_set(GELU_CUBIC), vec_set(GELU_LINEAR))));
}

static vec load_bias(const struct matmul *matmul, int32_t part, int32_t chunk)
{
    if (!matmul->bias)
        return vec_set(0.0f);
    int32_t n_outputs = matmul->matrix->n_outputs;
    return vec_load_masked(matmul->bias + part * n_outputs + chunk * CHUNK, vmask_first(n_outputs - chunk * CHUNK));
}

/* Applies the epilogue to one chunk of a tile's outputs. */
static void finish_chunk(const struct matmul *matmul, const float *sums, int32_t tile, int32_t n_rows, int32_t chunk)
{
    const struct rows *output = matmul->output;
    float *to = output->data + tile * output->tile_stride + chunk * output->chunk_stride;
    int64_t stride = output->row_stride;
    enum epilogue epilogue = matmul->op->epilogue;
    vec scale = vec_set(matmul->op->scale);
    vec bias = load_bias(matmul, 0, chunk), up_bias = epilogue == EPILOGUE_SWIGLU ? load_bias(matmul, 1, chunk) : bias;
    for (int32_t row = 0; row < n_rows; row++, sums += CHUNK, to += stride) {
        vec y = vec_add(vec_load(sums), bias);
        if (epilogue == EPILOGUE_STORE)
            y = vec_mul(y, scale);
        else if (epilogue == EPILOGUE_ADD)
            y = vec_fma(y, scale, vec_load(to));
        else if (epilogue == EPILOGUE_GELU)
            y = gelu(y);
        else
            y = vec_mul(times_sigmoid(y, y), vec_add(vec_load(sums + TILE_CHUNK), up_bias));
        vec_store(to, y);
    }
}

/* The last slice of a tile's product, and its epilogue. */
static void finish_tile(const struct matmul *matmul, const struct product *product, int32_t tile, int32_t n_rows,
                        int32_t panel)
{
    const struct matrix *matrix = matmul->matrix;
    const struct rows *output = matmul->output;
    int32_t first = matrix->gated ? panel : 2 * panel;
    int32_t end = MIN(first + (matrix->gated ? 1 : 2), chunks_in(matrix->n_outputs));
    for (int32_t chunk = first; chunk < end; chunk++) {
        const float *to = output->data + tile * output->tile_stride + chunk * output->chunk_stride;
        for (int32_t row = 0; row < n_rows; row++)
            __builtin_prefetch(to + row * output->row_stride, 0, 2);
    }
    matmul->kernel->multiply(matrix->format, n_rows, product);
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
        product.rows = matmul->factors + ((int64_t)tile * matmul->n_chunks + first_chunk) * matmul->kernel->chunk_bytes;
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
            matmul->kernel->multiply(matrix->format, n_rows, &product);
    }
}

static void multiply_item(void *context, int32_t item, int32_t thread)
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

static void divide_work(struct matmul *matmul)
{
    int32_t n_panels = matmul->matrix->n_panels;
    matmul->n_blocks = divide_up(matmul->n_tiles, BLOCK_TILES);
    int64_t block_bytes =
        divide_up(matmul->n_rows, matmul->n_blocks) * matmul->n_chunks * matmul->kernel->chunk_bytes / TILE_ROWS;
    int32_t n_slices = divide_up(block_bytes, SLICE_BYTES);
    matmul->slice_chunks = divide_up(matmul->n_chunks, n_slices);
    /* Only slices need groups, to be used more than once while they are in the cache. */
    int32_t fair_share = matmul->n_blocks * n_panels / (8 * pool_size(matmul->workspace->pool));
    matmul->group_panels = n_slices > 1 ? MIN(MAX(fair_share, 1), GROUP_PANELS) : 1;
    matmul->n_groups = divide_up(n_panels, matmul->group_panels);
}

void VARIANT(linear)(struct workspace *workspace, const struct op *op)
{
    struct matmul matmul = {
        .workspace = workspace,
        .kernel = workspace->product,
        .op = &op->linear,
        .matrix = matrix_of(workspace, op->linear.matrix),
        .bias = vector_of(workspace, op->linear.bias),
        .input = &workspace->value[op->input],
        .output = &workspace->value[op->output],
        .n_rows = rows_in(workspace, op->output),
    };
    assert(matmul.matrix->n_inputs == matmul.input->width && matmul.matrix->n_outputs == matmul.output->width);
    assert(matmul.matrix->gated == (op->linear.epilogue == EPILOGUE_SWIGLU));
    if (matmul.n_rows == 0)
        return;
    matmul.n_tiles = divide_up(matmul.n_rows, TILE_ROWS);
    matmul.n_chunks = matrix_chunks(matmul.matrix);
    matmul.factors = (const char *)matmul.input->data;
    if (matmul.kernel->round_tile) {
        pool_for(workspace->pool, matmul.n_tiles, round_tile, &matmul);
        matmul.factors = workspace->rounded_input;
    }
    divide_work(&matmul);
    pool_for(workspace->pool, matmul.n_blocks * matmul.n_groups, multiply_item, &matmul);
}
