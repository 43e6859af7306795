/* Matmul with its epilogue. Threads divide rows and columns, never a sum.
 *
 * An item is a block of rows times a group of panels. The block's inputs stay in the second-level cache while the
 * weights stream past; where they would not fit, the item goes through them in slices, and the sums wait in scratch. */
#include <assert.h>

#include "kernels/cpu/ops.h"
#include "kernels/cpu/tile_dot.h"
#include "kernels/cpu/tile_int8.h"

enum {
    BLOCK_TILES = 10,
    GROUP_PANELS = 8,
    SLICE_BYTES = 384 * 1024,
    CHUNKS_AHEAD = 8, /* to fetch, when each weight is read only once */
    UNAIDED_ROWS = 4, /* up to which a single run comes faster if the processor is left to fetch it */
};

typedef float tile_sums[2 * TILE_CHUNK];
static_assert(sizeof(tile_sums[GROUP_PANELS][BLOCK_TILES]) <= SCRATCH_BYTES, "an item's sums fit the scratch");

struct job {
    const struct workspace *workspace;
    const struct linear_op *op;
    const char *input;
    int64_t input_chunk_bytes; /* of one tile */
    int32_t n_rows, n_tiles, n_chunks;
    int32_t n_blocks, n_groups, group_panels, slice_chunks;
};

#ifdef BFLOAT16_DOT

static void multiply(enum format format, int32_t n_rows, const struct product *product)
{
    assert(format == FORMAT_BFLOAT16);
    dot_tile(n_rows, 2, product);
}

static void round_tile(void *context, int32_t tile, int32_t thread)
{
    (void)thread;
    const struct job *job = context;
    const float *input = job->workspace->activation[job->op->input].data;
    int32_t n_rows = MIN(job->n_rows - tile * TILE_ROWS, TILE_ROWS);
    for (int32_t chunk = 0; chunk < job->n_chunks; chunk++) {
        int64_t first = ((int64_t)tile * job->n_chunks + chunk) * TILE_CHUNK;
        for (int64_t at = first; at < first + n_rows * CHUNK; at += CHUNK)
            store_rounded(job->workspace->rounded_input + at / 2, vec_load(input + at));
    }
}

static void prepare_input(struct job *job)
{
    pool_for(job->workspace->pool, job->n_tiles, round_tile, job);
    job->input = (const char *)job->workspace->rounded_input;
    job->input_chunk_bytes = TILE_CHUNK * sizeof(uint16_t);
}

#elif defined(INT8_DOT)

__attribute__((noinline)) static void multiply(enum format format, int32_t n_rows, const struct product *product)
{
    assert(format == FORMAT_INT8);
    int8_tile(n_rows, product);
}

static void quantize_tile(void *context, int32_t tile, int32_t thread)
{
    (void)thread;
    const struct job *job = context;
    const float *input = row_start(&job->workspace->activation[job->op->input], tile * TILE_ROWS);
    struct int8_group *group = (struct int8_group *)job->workspace->rounded_input + (int64_t)tile * job->n_chunks;
    int32_t n_rows = MIN(job->n_rows - tile * TILE_ROWS, TILE_ROWS);
    for (int32_t left = job->op->matrix->n_inputs; left > 0; left -= GROUP, input += 2 * TILE_CHUNK, group++)
        for (int32_t row = 0; row < n_rows; row++) {
            const float *low = input + row * CHUNK;
            quantize_group(vec_load(low), left > CHUNK ? vec_load(low + TILE_CHUNK) : vec_set(0.0f), group, row);
        }
}

static void prepare_input(struct job *job)
{
    pool_for(job->workspace->pool, job->n_tiles, quantize_tile, job);
    job->input = (const char *)job->workspace->rounded_input;
    job->input_chunk_bytes = sizeof(struct int8_group);
}

#else

__attribute__((noinline)) static void multiply(enum format format, int32_t n_rows, const struct product *product)
{
    if (format == FORMAT_FLOAT32)
        multiply_tile(n_rows, (struct product_form){FORMAT_FLOAT32, .n_streams = 2}, product);
    else
        multiply_tile(n_rows, (struct product_form){FORMAT_BFLOAT16, .n_streams = 2}, product);
}

static void prepare_input(struct job *job)
{
    job->input = (const char *)job->workspace->activation[job->op->input].data;
    job->input_chunk_bytes = TILE_CHUNK * sizeof(float);
}

#endif

/* portable_times_sigmoid of each lane. */
ALWAYS_INLINE vec times_sigmoid(vec x, vec gate)
{
    return vec_div(x, vec_add(vec_set(1.0f), vec_exp(vec_sub(vec_set(0.0f), gate))));
}

ALWAYS_INLINE vec gelu(vec x)
{
    return times_sigmoid(x, vec_mul(x, vec_fma(vec_mul(x, x), vec_set(GELU_CUBIC), vec_set(GELU_LINEAR))));
}

static vec load_bias(const struct linear_op *op, int32_t part, int32_t chunk)
{
    if (!op->bias)
        return vec_set(0.0f);
    int32_t n_outputs = op->matrix->n_outputs;
    return vec_load_masked(op->bias->values + part * n_outputs + chunk * CHUNK, vmask_first(n_outputs - chunk * CHUNK));
}

/* Applies the epilogue to one chunk of a tile's outputs. */
static void finish_chunk(const struct job *job, const float *sums, int32_t tile, int32_t n_rows, int32_t chunk)
{
    const struct linear_op *op = job->op;
    const struct rows *output = &job->workspace->activation[op->output];
    float *to = output->data + tile * output->tile_stride + chunk * output->chunk_stride;
    int64_t stride = output->row_stride;
    enum epilogue epilogue = op->epilogue;
    vec bias = load_bias(op, 0, chunk), up_bias = epilogue == EPILOGUE_SWIGLU ? load_bias(op, 1, chunk) : bias;
    for (int32_t row = 0; row < n_rows; row++, sums += CHUNK, to += stride) {
        vec y = vec_add(vec_load(sums), bias);
        if (epilogue == EPILOGUE_ADD)
            y = vec_add(vec_load(to), y);
        else if (epilogue == EPILOGUE_GELU)
            y = gelu(y);
        else if (epilogue == EPILOGUE_SWIGLU)
            y = vec_mul(times_sigmoid(y, y), vec_add(vec_load(sums + TILE_CHUNK), up_bias));
        vec_store(to, y);
    }
}

/* The last slice of a tile's product, and its epilogue. */
static void finish_tile(const struct job *job, const struct product *product, int32_t tile, int32_t n_rows,
                        int32_t panel)
{
    const struct matrix *matrix = job->op->matrix;
    const struct rows *output = &job->workspace->activation[job->op->output];
    int32_t first = matrix->gated ? panel : 2 * panel;
    int32_t end = MIN(first + (matrix->gated ? 1 : 2), chunks_in(matrix->n_outputs));
    for (int32_t chunk = first; chunk < end; chunk++) {
        const float *to = output->data + tile * output->tile_stride + chunk * output->chunk_stride;
        for (int32_t row = 0; row < n_rows; row++)
            __builtin_prefetch(to + row * output->row_stride, 0, 2);
    }
    multiply(matrix->format, n_rows, product);
    for (int32_t chunk = first; chunk < end; chunk++)
        finish_chunk(job, product->sums + (chunk - first) * TILE_CHUNK, tile, n_rows, chunk);
}

/* One slice of one panel, against every tile of a block. `next` is the weights that follow these. */
static void multiply_slice(const struct job *job, int32_t block, int32_t panel, int32_t first_chunk, const char *next,
                           tile_sums *sums)
{
    const struct matrix *matrix = job->op->matrix;
    int32_t first_tile = job->n_tiles * block / job->n_blocks;
    int32_t n_tiles = job->n_tiles * (block + 1) / job->n_blocks - first_tile;
    int64_t unit = unit_bytes(matrix->format);
    const char *weights = matrix_unit(matrix, panel, first_chunk);
    bool unaided = matrix->pair_stride < matrix->chunk_stride && job->n_rows <= UNAIDED_ROWS;
    const char *ahead = weights + (unaided ? 0 : CHUNKS_AHEAD * matrix->chunk_stride);
    struct product product = {
        .n_chunks = MIN(job->slice_chunks, job->n_chunks - first_chunk),
        .columns = {weights, weights + unit},
        .pair_stride = matrix->pair_stride,
        .chunk_stride = matrix->chunk_stride,
        .scales = matrix->format == FORMAT_INT8 ? matrix_scales(matrix, panel, first_chunk) : NULL,
        .resume = first_chunk > 0,
        .ahead = {ahead, ahead + unit},
        .ahead_chunk_stride = matrix->chunk_stride,
    };
    bool last = first_chunk + product.n_chunks == job->n_chunks;
    for (int32_t i = 0; i < n_tiles; i++) {
        int32_t tile = first_tile + i, n_rows = MIN(job->n_rows - tile * TILE_ROWS, TILE_ROWS);
        product.rows = job->input + ((int64_t)tile * job->n_chunks + first_chunk) * job->input_chunk_bytes;
        product.sums = sums[last && !product.resume ? 0 : i];
        if (n_tiles > 1) {
            /* Each tile fetches its share of the next weights, so that memory is busy all the while. */
            product.ahead_chunk_stride = divide_up(matrix->chunk_stride, n_tiles);
            product.ahead[0] = next + i * product.n_chunks * product.ahead_chunk_stride;
            product.ahead[1] = product.ahead[0] + MIN(product.ahead_chunk_stride / 2, unit);
        }
        if (last)
            finish_tile(job, &product, tile, n_rows, panel);
        else
            multiply(matrix->format, n_rows, &product);
    }
}

static void multiply_item(void *context, int32_t item, int32_t thread)
{
    const struct job *job = context;
    const struct matrix *matrix = job->op->matrix;
    tile_sums(*sums)[BLOCK_TILES] = thread_scratch(job->workspace, thread);
    int32_t first_panel = item % job->n_groups * job->group_panels;
    int32_t end_panel = MIN(first_panel + job->group_panels, matrix->n_panels);
    for (int32_t chunk = 0; chunk < job->n_chunks; chunk += job->slice_chunks)
        for (int32_t panel = first_panel; panel < end_panel; panel++) {
            int32_t next_panel = panel + 1, next_chunk = chunk;
            if (next_panel == end_panel) {
                bool more = chunk + job->slice_chunks < job->n_chunks;
                next_panel = more ? first_panel : end_panel % matrix->n_panels;
                next_chunk = more ? chunk + job->slice_chunks : 0;
            }
            const char *next = matrix_unit(matrix, next_panel, next_chunk);
            multiply_slice(job, item / job->n_groups, panel, chunk, next, sums[panel - first_panel]);
        }
}

static void divide_work(struct job *job)
{
    int32_t n_panels = job->op->matrix->n_panels;
    job->n_blocks = divide_up(job->n_tiles, BLOCK_TILES);
    int64_t block_bytes = divide_up(job->n_rows, job->n_blocks) * job->n_chunks * job->input_chunk_bytes / TILE_ROWS;
    int32_t n_slices = divide_up(block_bytes, SLICE_BYTES);
    job->slice_chunks = divide_up(job->n_chunks, n_slices);
    /* Only slices need groups, to be used more than once while they are in the cache. */
    int32_t fair_share = job->n_blocks * n_panels / (8 * pool_size(job->workspace->pool));
    job->group_panels = n_slices > 1 ? MIN(MAX(fair_share, 1), GROUP_PANELS) : 1;
    job->n_groups = divide_up(n_panels, job->group_panels);
}

linear_fn VARIANT(linear); /* tests build further variants */

void VARIANT(linear)(struct workspace *workspace, const struct linear_op *op)
{
    assert(workspace->activation[op->input].chunk_stride == TILE_CHUNK);
    assert(op->matrix->n_inputs == activation_width(&workspace->shape, op->input));
    assert(op->matrix->n_outputs == activation_width(&workspace->shape, op->output));
    assert(op->matrix->gated == (op->epilogue == EPILOGUE_SWIGLU));
    struct job job = {.workspace = workspace, .op = op, .n_chunks = matrix_chunks(op->matrix)};
    job.n_rows = op->input == ACTIVATION_FINAL ? workspace->step->n_logits : workspace->n_rows;
    if (job.n_rows == 0)
        return;
    job.n_tiles = divide_up(job.n_rows, TILE_ROWS);
    prepare_input(&job);
    divide_work(&job);
    pool_for(workspace->pool, job.n_blocks * job.n_groups, multiply_item, &job);
}
