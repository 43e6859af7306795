#include "kernels/cuda/buffers.h"

#include <stdlib.h>

#include "kernels/cuda/batch.h"
#include "kernels/cuda/product/matmul.h"
#include "kernels/portable_math.h"

enum { ROW_ALIGNMENT = 256 };

static struct rows aligned_rows(int32_t width, bool is_bfloat16)
{
    struct rows rows = {NULL, 0, is_bfloat16};
    rows.stride = (int32_t)round_up(width, ROW_ALIGNMENT / (int64_t)rows_element_size(rows));
    return rows;
}

/* Sets `is_bfloat16` in the values that products read and nothing else does. */
static void mark_products_inputs(const struct program *program, struct rows *value)
{
    for (int32_t i = 1; i <= program->n_values; i++)
        value[i].is_bfloat16 = program->value[i].is_multiplied;
    for (const struct op *op = program->op; op < program->op + program->n_ops; op++)
        value[op->input].is_bfloat16 |= op->kind == OP_LINEAR;
    for (const struct op *op = program->op; op < program->op + program->n_ops; op++) {
        bool adds =
            op->kind == OP_LINEAR ? op->linear.epilogue == EPILOGUE_ADD : op->kind == OP_COMBINE && op->combine.adds;
        value[op->input].is_bfloat16 &= op->kind == OP_LINEAR;
        value[op->other].is_bfloat16 = false;
        value[op->output].is_bfloat16 &= !adds && op->kind != OP_ROUTE && op->output != program->logits;
    }
}

int32_t count_chosen_experts(const struct program *program, const struct op *end)
{
    int32_t count = 0;
    for (const struct op *op = program->op; op < end; op++)
        count += op->kind == OP_ROUTE ? program->value[op->output].width / 2 : 0;
    return count;
}

bool buffers_open(struct buffers *buffers, const struct backend_config *config, struct error *error)
{
    const struct program *program = config->program;
    *buffers = (struct buffers){
        .config = config,
        .value = calloc(1 + program->n_values, sizeof *buffers->value),
        .placement = calloc(1 + program->n_values, sizeof *buffers->placement),
        .rotations = calloc(1 + program->n_ropes, sizeof *buffers->rotations),
        .n_token_experts = count_chosen_experts(program, program->op + program->n_ops),
    };
    if (!buffers->value || !buffers->placement || !buffers->rotations)
        return fail_no_memory(error);
    if (config->precision == PRECISION_BFLOAT16)
        mark_products_inputs(program, buffers->value);
    for (int32_t i = 1; i <= program->n_values; i++)
        buffers->value[i] = aligned_rows(program->value[i].width, buffers->value[i].is_bfloat16);
    return true;
}

void buffers_close(struct buffers *buffers)
{
    for (int32_t i = 1; buffers->value && buffers->placement && i <= buffers->config->program->n_values; i++)
        if (buffers->placement[i].buffer == i)
            gpu_release(buffers->value[i].data);
    for (int32_t i = 1; buffers->rotations && i <= buffers->config->program->n_ropes; i++)
        gpu_release(buffers->rotations[i]);
    gpu_release(buffers->product);
    gpu_release(buffers->partial_values);
    gpu_release(buffers->partial_stats);
    gpu_release(buffers->grouping.n_runs);
    gpu_release(buffers->grouping.run);
    gpu_release(buffers->grouping.pair);
    gpu_release(buffers->hidden);
    gpu_release(buffers->experts);
    free(buffers->value);
    free(buffers->placement);
    free(buffers->rotations);
}

/* cuBLAS writes only float32, and scales nothing: with a factor, algorithms might round a sum differently. */
static bool needs_scratch(const struct buffers *buffers, const struct op *op)
{
    bool is_direct = op->linear.epilogue == EPILOGUE_STORE || is_accumulated(&op->linear);
    return !is_direct || buffers->value[op->output].is_bfloat16;
}

struct rows product_rows(const struct buffers *buffers, const struct op *op)
{
    if (!needs_scratch(buffers, op))
        return buffers->value[op->output];
    struct rows rows = aligned_rows(buffers->config->program->weight[op->linear.matrix].n_outputs, false);
    rows.data = buffers->product;
    return rows;
}

/* Without a GPU it only adds up. */
struct allocator {
    const struct gpu *gpu;
    size_t total;
    bool ok;
    struct error *error;
};

static void *take(struct allocator *allocator, size_t bytes)
{
    allocator->total += bytes;
    if (!allocator->gpu || !allocator->ok || bytes == 0)
        return NULL;
    struct error *error = allocator->error;
    void *data = gpu_allocate(allocator->gpu, bytes, "the activations (see --max-num-batched-tokens)", error);
    allocator->ok =
        data && cuda_ok(cudaMemsetAsync(data, 0, bytes, allocator->gpu->stream), "clearing the activations", error);
    return data;
}

static void lay_out_values(struct buffers *buffers, const struct step_limits *limits, struct allocator *allocator)
{
    const struct program *program = buffers->config->program;
    struct placement *placement = buffers->placement;
    for (int32_t i = 1; i <= program->n_values; i++)
        placement[i].bytes =
            rows_bytes(buffers->value[i], matmul_padded_rows(most_rows(limits, program->value[i].rows)));
    program_place_values(program, placement);
    for (int32_t i = 1; i <= program->n_values; i++) {
        int32_t owner = placement[i].buffer;
        buffers->value[i].data = owner == i ? take(allocator, placement[i].bytes) : buffers->value[owner].data;
    }
}

/* In bfloat16 any matrix may be an integer one, if only after a reload. */
static size_t rounded_input_bytes(const struct backend_config *config, const struct step_limits *limits,
                                  const struct op *op)
{
    const struct program *program = config->program;
    if (op->kind != OP_LINEAR || (config->precision == PRECISION_FLOAT32 && config->quantization == QUANTIZATION_NONE))
        return 0;
    size_t n_pairs = (size_t)most_rows(limits, program->value[op->output].rows) *
                     (op->linear.n_stacked ? program_segments(program, op) : 1);
    return n_pairs * divide_up(program->weight[op->linear.matrix].n_inputs, ROUNDED_GROUP) * BYTE_GROUP_BYTES;
}

/* Each is as large as the op that needs most of it wants. */
static void lay_out_scratch(struct buffers *buffers, const struct step_limits *limits, struct allocator *allocator)
{
    const struct program *program = buffers->config->program;
    size_t product_bytes = 0, attended_width = 0, n_heads = 0;
    int64_t n_pairs = 0, n_runs = 0;
    for (const struct op *op = program->op; op < program->op + program->n_ops; op++) {
        struct value output = program->value[op->output];
        product_bytes = MAX(product_bytes, rounded_input_bytes(buffers->config, limits, op));
        if (may_use_cublas(buffers, op) && needs_scratch(buffers, op)) {
            int32_t n_rows = matmul_padded_rows(most_rows(limits, output.rows));
            product_bytes = MAX(product_bytes, rows_bytes(product_rows(buffers, op), n_rows));
        } else if (op->kind == OP_LINEAR && op->other) {
            int64_t count = (int64_t)most_rows(limits, output.rows) * program_segments(program, op);
            n_pairs = MAX(n_pairs, count);
            n_runs = MAX(n_runs, most_pair_runs(count, op->linear.n_stacked, PRODUCT_LEAST_HEIGHT));
        } else if (op->kind == OP_ATTEND) {
            attended_width = MAX(attended_width, (size_t)output.width);
            n_heads = MAX(n_heads, (size_t)op->attend.n_heads);
        }
    }
    buffers->product = take(allocator, product_bytes);
    size_t n_partials = batch_max_partials(program, limits);
    buffers->partial_values = take(allocator, n_partials * attended_width * sizeof(float));
    buffers->partial_stats = take(allocator, n_partials * n_heads * 2 * sizeof(float));
    buffers->grouping.n_runs = take(allocator, n_runs ? sizeof(int32_t) : 0);
    buffers->grouping.run = take(allocator, n_runs * sizeof(struct pair_run));
    buffers->grouping.pair = take(allocator, n_pairs * sizeof(int32_t));
    size_t n_rows = bucket_for(limits->max_tokens).n_rows;
    buffers->experts = take(allocator, n_rows * buffers->n_token_experts * sizeof *buffers->experts);
    for (int32_t i = 1; i <= program->n_ropes; i++)
        buffers->rotations[i] = take(allocator, n_rows * program->rope[i].width * sizeof(float));
}

static void lay_out_hidden(struct buffers *buffers, const struct step_limits *limits, struct allocator *allocator)
{
    const struct program *program = buffers->config->program;
    size_t n_segments = 1, n_rows = bucket_for(MAX(limits->max_tokens, limits->max_logits)).n_rows;
    for (const struct op *op = program->op; op < program->op + program->n_ops; op++)
        if (op->kind == OP_LINEAR)
            n_segments = MAX(n_segments, (size_t)program_segments(program, op));
    buffers->hidden =
        take(allocator, n_rows * n_segments * hidden_stride_for(buffers->config->adapters) * sizeof(float));
}

size_t buffers_device_bytes(struct buffers *buffers, const struct step_limits *limits)
{
    struct allocator adder = {0};
    lay_out_values(buffers, limits, &adder);
    lay_out_scratch(buffers, limits, &adder);
    lay_out_hidden(buffers, limits, &adder);
    return adder.total;
}

bool buffers_allocate(struct buffers *buffers, const struct gpu *gpu, const struct step_limits *limits,
                      struct error *error)
{
    struct allocator allocator = {.gpu = gpu, .ok = true, .error = error};
    lay_out_values(buffers, limits, &allocator);
    lay_out_scratch(buffers, limits, &allocator);
    lay_out_hidden(buffers, limits, &allocator);
    return allocator.ok;
}

bool download_rows(const struct gpu *gpu, struct rows from, int32_t n_rows, int32_t width, float *to,
                   struct error *error)
{
    if (n_rows == 0)
        return true;
    void *copy = malloc(rows_bytes(from, n_rows));
    bool ok = copy ? gpu_download(gpu, copy, from.data, rows_bytes(from, n_rows), error) : fail_no_memory(error);
    for (int64_t row = 0; ok && row < n_rows; row++)
        for (int64_t at = row * from.stride; at < row * from.stride + width; at++)
            *to++ = from.is_bfloat16 ? bfloat16_to_float(((uint16_t *)copy)[at]) : ((float *)copy)[at];
    free(copy);
    return ok;
}
