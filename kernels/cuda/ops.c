/* A program's ops, as launches. An op of the body may be captured in a graph, so nothing in its launch may depend on
 * the step but through its bucket and its kinds of attention. */
#include <stdlib.h>

#include "kernels/cuda/state.h"

struct pass {
    const struct cuda_backend *cuda;
    const struct bound_program *bound;
    const struct batch *batch;
    const struct rows *value;
    cudaStream_t stream;
    struct error *error;
};

static struct value value_of(const struct pass *pass, int32_t value)
{
    return pass->bound->program->value[value];
}

/* NULL for no weight. */
static const float *vector_of(const struct pass *pass, int32_t weight)
{
    return weight ? pass->bound->weight[weight].vector->values : NULL;
}

static struct rows matrix_of(const struct pass *pass, int32_t weight)
{
    return weight ? pass->bound->weight[weight].matrix->rows : (struct rows){0};
}

static int32_t rows_in(const struct pass *pass, int32_t value)
{
    return value_of(pass, value).rows == ROWS_OF_LOGITS ? pass->batch->n_logits : pass->batch->bucket.n_rows;
}

static bool launch_embed_op(const struct pass *pass, const struct op *op)
{
    struct embed_args args = {
        .tokens = matrix_of(pass, op->embed.tokens),
        .positions = matrix_of(pass, op->embed.positions),
        .output = pass->value[op->output],
        .token = pass->batch->token,
        .position = pass->batch->position,
        .n_rows = rows_in(pass, op->output),
        .width = value_of(pass, op->output).width,
        .scale = op->embed.scale,
    };
    return cuda_ok(launch_embed(&args, pass->stream), "launching the embedding", pass->error);
}

/* An embedding whose table is the input. */
static bool launch_select_op(const struct pass *pass, const struct op *op)
{
    struct embed_args args = {
        .tokens = pass->value[op->input],
        .output = pass->value[op->output],
        .token = pass->batch->logit_token,
        .n_rows = rows_in(pass, op->output),
        .width = value_of(pass, op->output).width,
        .scale = 1,
    };
    return cuda_ok(launch_embed(&args, pass->stream), "selecting the rows of logits", pass->error);
}

static bool launch_norm_op(const struct pass *pass, const struct op *op)
{
    struct norm_args args = {
        .input = pass->value[op->input],
        .output = pass->value[op->output],
        .weight = vector_of(pass, op->norm.weight),
        .bias = vector_of(pass, op->norm.bias),
        .n_rows = rows_in(pass, op->output),
        .width = value_of(pass, op->output).width,
        .subtract_mean = op->norm.subtract_mean,
        .epsilon = op->norm.epsilon,
    };
    return cuda_ok(launch_norm(&args, pass->stream), "launching a norm", pass->error);
}

/* `op` is of the compiled program. */
static struct matmul_shape matmul_shape_of(const struct cuda_backend *cuda, const struct op *op)
{
    const struct program *program = cuda->config.program;
    struct value output = program->value[op->output];
    return (struct matmul_shape){
        .input = cuda->buffers.value[op->input],
        .output = product_rows(&cuda->buffers, op),
        .n_inputs = program->value[op->input].width,
        .n_outputs = padded_outputs(program->weight[op->linear.matrix].n_outputs),
        .max_rows = most_rows(&cuda->limits, output.rows),
        .accumulates = is_accumulated(&op->linear),
    };
}

/* The strides and types of a shape's rows follow from its sizes, so ops with equal sizes share a plan. */
static const struct matmul_plan *find_plan(const struct cuda_backend *cuda, const struct matmul_shape *shape)
{
    for (const struct matmul_plan *plan = cuda->plan; plan < cuda->plan + cuda->n_plans; plan++)
        if (plan->shape.n_inputs == shape->n_inputs && plan->shape.n_outputs == shape->n_outputs &&
            plan->shape.max_rows == shape->max_rows && plan->shape.accumulates == shape->accumulates)
            return plan;
    return NULL;
}

bool ops_plan_matmuls(struct cuda_backend *cuda, struct error *error)
{
    const struct program *program = cuda->config.program;
    cuda->plan = calloc(1 + program->n_ops, sizeof *cuda->plan);
    bool ok = cuda->plan || fail_no_memory(error);
    for (const struct op *op = program->op; ok && op < program->op + program->n_ops; op++) {
        if (op->kind != OP_LINEAR)
            continue;
        struct matmul_shape shape = matmul_shape_of(cuda, op);
        if (!find_plan(cuda, &shape))
            ok = matmul_plan_make(&cuda->plan[cuda->n_plans++], &cuda->library, &shape, error);
    }
    return ok;
}

static bool launch_linear_op(const struct pass *pass, const struct op *op)
{
    const struct cuda_backend *cuda = pass->cuda;
    const struct linear_op *linear = &op->linear;
    struct matmul_shape shape = matmul_shape_of(cuda, &cuda->config.program->op[op - pass->bound->program->op]);
    struct bucket bucket = bucket_for(rows_in(pass, op->output));
    if (!matmul_enqueue(&cuda->library, &shape, &find_plan(cuda, &shape)->route[bucket.index],
                        matrix_of(pass, linear->matrix).data, bucket.n_rows, pass->error))
        return false;

    struct epilogue_args args = {
        .product = shape.output,
        .output = pass->value[op->output],
        .bias = vector_of(pass, linear->bias),
        .n_rows = bucket.n_rows,
        .width = padded_outputs(value_of(pass, op->output).width),
        .scale = linear->scale,
    };
    if (args.product.data == args.output.data && !args.bias && args.scale == 1)
        return true;
    enum epilogue what_is_left = shape.accumulates ? EPILOGUE_STORE : linear->epilogue;
    return cuda_ok(launch_epilogue(&args, what_is_left, pass->stream), "launching an epilogue", pass->error);
}

static bool launch_store_kv_op(const struct pass *pass, const struct op *op)
{
    const struct store_kv_op *store = &op->store_kv;
    struct cache_shape cache = pass->bound->program->cache[store->cache];
    struct store_kv_args args = {
        .qkv = pass->value[op->input],
        .cache = pass->cuda->cache[store->cache],
        .kv_slot = pass->batch->kv_slot,
        .rotations = pass->cuda->buffers.rotations[store->rope],
        .query_norm = vector_of(pass, store->query_norm),
        .key_norm = vector_of(pass, store->key_norm),
        .n_heads = store->n_heads,
        .n_kv_heads = cache.n_kv_heads,
        .head_dim = cache.head_dim,
        .epsilon = store->epsilon,
    };
    return cuda_ok(launch_store_kv(&args, rows_in(pass, op->input), pass->stream), "launching the KV write",
                   pass->error);
}

/* A graph's grids cannot follow the step, so they suit its usual work: blocks loop if there is more, and leave at once
 * if there is less. */
enum { USUAL_WIDE_SPANS = 8, USUAL_SPLITS = 16, NARROW_BLOCKS_PER_MULTIPROCESSOR = 32, MOST_MERGE_BLOCKS = 256 };

static bool launch_attend_op(const struct pass *pass, const struct op *op)
{
    const struct cuda_backend *cuda = pass->cuda;
    const struct batch *batch = pass->batch;
    struct cache_shape cache = pass->bound->program->cache[op->attend.cache];
    int32_t group = program_group_size(pass->bound->program, &op->attend);
    struct attention_args args = {
        .qkv = pass->value[op->input],
        .cache = cuda->cache[op->attend.cache],
        .output = pass->value[op->output],
        .work = batch_work(batch, group),
        .block_table = batch->block_table,
        .partial_values = cuda->buffers.partial_values,
        .partial_stats = cuda->buffers.partial_stats,
        .n_heads = op->attend.n_heads,
        .n_kv_heads = cache.n_kv_heads,
        .head_dim = cache.head_dim,
        .scale = op->attend.scale,
    };
    const char *action = "launching attention";
    int32_t n_rows = batch->bucket.n_rows;
    int32_t n_wide_items = n_rows * group / batch->wide_rows + USUAL_WIDE_SPANS;
    int32_t n_splits = (int32_t)MIN(divide_up(cuda->limits.max_context, ATTENTION_SPLIT_KEYS), USUAL_SPLITS);
    int32_t n_narrow_blocks =
        MIN(n_rows * n_splits * cache.n_kv_heads, NARROW_BLOCKS_PER_MULTIPROCESSOR * cuda->gpu.n_multiprocessors);
    if (batch->has_wide &&
        !cuda_ok(launch_wide_attention(&args, n_wide_items * cache.n_kv_heads, pass->stream), action, pass->error))
        return false;
    return !batch->has_narrow ||
           (cuda_ok(launch_narrow_attention(&args, n_narrow_blocks, pass->stream), action, pass->error) &&
            cuda_ok(launch_attention_merge(&args, MIN(n_rows, MOST_MERGE_BLOCKS), pass->stream), action, pass->error));
}

/* NULL for an op that this back end lacks. */
static bool (*const launchers[OP_KIND_COUNT])(const struct pass *pass, const struct op *op) = {
    [OP_EMBED] = launch_embed_op,       [OP_NORM] = launch_norm_op,     [OP_LINEAR] = launch_linear_op,
    [OP_STORE_KV] = launch_store_kv_op, [OP_ATTEND] = launch_attend_op, [OP_SELECT] = launch_select_op,
};

enum { CUDA_MAX_HEAD_DIM = 256 };

static const char *store_kv_lacks(const struct program *program, const struct store_kv_op *op)
{
    struct cache_shape cache = program->cache[op->cache];
    struct rope_table rope = op->rope ? program->rope[op->rope] : (struct rope_table){.width = cache.head_dim};
    if (cache.latent_dim || cache.head_dim > CUDA_MAX_HEAD_DIM)
        return "latent attention, or heads of more than 256";
    if (rope.width != cache.head_dim || rope.is_interleaved || rope.amplitude != 0 || op->query_growth != 0)
        return "partial, interleaved or amplified RoPE, or queries that grow with the position";
    if (op->has_only_queries || op->normalizes_values ||
        (op->query_norm && program->weight[op->query_norm].n_outputs != cache.head_dim))
        return "shared KV, or norms over values or over all heads";
    return NULL;
}

/* A setting that no kernel has, or NULL. */
static const char *op_lacks(const struct program *program, const struct op *op)
{
    switch (op->kind) {
    case OP_NORM:
        return op->norm.group_width ? "norms in groups" : NULL;
    case OP_LINEAR:
        return op->linear.n_stacked                    ? "stacks of matrices"
               : op->linear.epilogue > EPILOGUE_SWIGLU ? "GeGLU, clamped SwiGLU, squared ReLU or soft caps"
                                                       : NULL;
    case OP_STORE_KV:
        return store_kv_lacks(program, &op->store_kv);
    case OP_ATTEND:
        return op->attend.sinks || op->attend.soft_cap != 0 ? "sinks or soft caps" : NULL;
    default:
        return NULL;
    }
}

static bool check_op(const struct program *program, const struct op *op, struct error *error)
{
    int32_t width = program->value[op->output].width;
    if (op->kind >= OP_KIND_COUNT || !launchers[op->kind])
        return fail_as(error, ERROR_INVALID, "the CUDA back end has no such op");
    const char *lacking = op_lacks(program, op);
    if (lacking)
        return fail_as(error, ERROR_INVALID, "the CUDA back end has no %s", lacking);
    if (op->kind == OP_NORM && width > NORM_MAX_WIDTH)
        return fail_as(error, ERROR_INVALID, "a hidden size of %d is more than the %d that CUDA kernels take", width,
                       NORM_MAX_WIDTH);
    return true;
}

bool ops_check(const struct program *program, struct error *error)
{
    for (int32_t i = 0; i < program->n_ops; i++)
        if (!check_op(program, &program->op[i], error))
            return program_fail_at(program, i, error);
    return true;
}

/* A RoPE table's rotations are filled by the first op of the range that uses it. */
static bool launch_rotations(const struct pass *pass, const struct op *first, const struct op *op)
{
    int32_t rope = op->kind == OP_STORE_KV ? op->store_kv.rope : 0;
    for (const struct op *earlier = first; rope && earlier < op; earlier++)
        if (earlier->kind == OP_STORE_KV && earlier->store_kv.rope == rope)
            return true;
    if (!rope)
        return true;
    struct rope_table table = pass->bound->program->rope[rope];
    struct rope_args args = {
        .rotations = pass->cuda->buffers.rotations[rope],
        .frequencies = vector_of(pass, table.frequencies),
        .position = pass->batch->position,
        .n_rows = pass->batch->bucket.n_rows,
        .n_pairs = table.width / 2,
    };
    return cuda_ok(launch_rope(&args, pass->stream), "launching RoPE", pass->error);
}

bool ops_launch(const struct cuda_backend *cuda, const struct bound_program *bound, int32_t first, int32_t end,
                struct error *error)
{
    struct pass pass = {
        .cuda = cuda,
        .bound = bound,
        .batch = &cuda->batch,
        .value = cuda->buffers.value,
        .stream = cuda->gpu.stream,
        .error = error,
    };
    const struct op *ops = bound->program->op;
    for (int32_t i = first; i < end; i++)
        if (!launch_rotations(&pass, &ops[first], &ops[i]) || !launchers[ops[i].kind](&pass, &ops[i]))
            return false;
    return true;
}
