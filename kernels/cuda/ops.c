/* A program's ops, as launches. */
#include "kernels/cuda/layers/layers.h"
#include "kernels/cuda/state.h"

static bool launched(const struct pass *pass, cudaError_t status)
{
    return cuda_ok(status, "launching a kernel", pass->error);
}

static struct operands operands_of(const struct pass *pass, const struct op *op)
{
    return (struct operands){
        .input = pass->value[op->input],
        .other = pass->value[op->other],
        .output = pass->value[op->output],
        .input_width = width_of(pass, op->input),
        .other_width = width_of(pass, op->other),
        .width = width_of(pass, op->output),
        .n_rows = rows_in(pass, op->output),
    };
}

static bool launch_embed_op(struct pass *pass, const struct op *op)
{
    struct embed_args args = {
        .tokens = weight_of(pass, op->embed.tokens),
        .positions = weight_of(pass, op->embed.positions),
        .adapting = adapting_of(pass, op),
        .tokens_weight = op->embed.tokens,
        .positions_weight = op->embed.positions,
        .output = pass->value[op->output],
        .token = pass->batch->token,
        .position = pass->batch->position,
        .n_rows = rows_in(pass, op->output),
        .width = width_of(pass, op->output),
        .scale = op->embed.scale,
    };
    return launched(pass, launch_embed(&args, pass->stream));
}

/* An embedding whose table is the input. */
static bool launch_select_op(struct pass *pass, const struct op *op)
{
    struct embed_args args = {
        .tokens.rows = pass->value[op->input],
        .output = pass->value[op->output],
        .token = pass->batch->logit_token,
        .n_rows = rows_in(pass, op->output),
        .width = width_of(pass, op->output),
        .scale = 1,
    };
    return launched(pass, launch_embed(&args, pass->stream));
}

static int32_t count_of(const struct pass *pass, int32_t vector)
{
    return vector ? pass->program->weight[vector].n_outputs : 0;
}

static bool launch_norm_op(struct pass *pass, const struct op *op)
{
    int32_t width = width_of(pass, op->output), group_width = op->norm.group_width ? op->norm.group_width : width;
    struct norm_args args = {
        .input = pass->value[op->input],
        .output = pass->value[op->output],
        .weight = vector_of(pass, op->norm.weight),
        .bias = vector_of(pass, op->norm.bias),
        .n_rows = rows_in(pass, op->output),
        .n_groups = width / group_width,
        .group_width = group_width,
        .weight_step = count_of(pass, op->norm.weight) == group_width ? 0 : group_width,
        .subtract_mean = op->norm.subtract_mean,
        .epsilon = op->norm.epsilon,
    };
    return launched(pass, launch_norm(&args, pass->stream));
}

/* A norm over several heads is a launch of its own. That of one head is left to store_kv, through `of_head`. */
static bool launch_head_norm(const struct pass *pass, const struct op *op, int32_t weight, int32_t first_head,
                             const float **of_head)
{
    int32_t head_dim = pass->program->cache[op->store_kv.cache].head_dim;
    if (count_of(pass, weight) <= head_dim) {
        *of_head = vector_of(pass, weight);
        return true;
    }
    struct rows heads = pass->value[op->input];
    heads.data = (float *)heads.data + first_head * head_dim;
    struct norm_args args = {
        .input = heads,
        .output = heads,
        .weight = vector_of(pass, weight),
        .n_rows = rows_in(pass, op->input),
        .n_groups = 1,
        .group_width = count_of(pass, weight),
        .epsilon = op->store_kv.epsilon,
    };
    return launched(pass, launch_norm(&args, pass->stream));
}

static bool launch_store_kv_op(struct pass *pass, const struct op *op)
{
    const struct store_kv_op *store = &op->store_kv;
    const struct kv_cache *cache = &pass->cuda->pools.cache[store->cache];
    struct store_kv_args args = {
        .qkv = pass->value[op->input],
        .cache = *cache,
        .op = *store,
        .rope = store->rope ? pass->program->rope[store->rope] : (struct rope_table){0},
        .rotations = pass->cuda->buffers.rotations[store->rope],
        .slot = cache->shape.window ? pass->batch->window_slot : pass->batch->kv_slot,
        .position = pass->batch->position,
    };
    return launch_head_norm(pass, op, store->query_norm, 0, &args.query_norm) &&
           launch_head_norm(pass, op, store->key_norm, store->n_heads, &args.key_norm) &&
           launched(pass, launch_store_kv(&args, rows_in(pass, op->input), pass->stream));
}

/* A graph's grids cannot follow the step, so they suit its usual work: blocks loop if there is more, and leave at once
 * if there is less. */
enum { USUAL_WIDE_SPANS = 8, USUAL_SPLITS = 16, NARROW_BLOCKS_PER_MULTIPROCESSOR = 32, MOST_MERGE_BLOCKS = 256 };

static bool launch_attend_op(struct pass *pass, const struct op *op)
{
    const struct cuda_backend *cuda = pass->cuda;
    const struct gpu *gpu = &cuda->gpu;
    const struct kv_cache *cache = &cuda->pools.cache[op->attend.cache];
    struct work_shape shape = work_shape_of(gpu, cache, &op->attend);
    struct attention_args args = {
        .qkv = pass->value[op->input],
        .output = pass->value[op->output],
        .cache = *cache,
        .work = batch_work(pass->batch, shape),
        .sinks = vector_of(pass, op->attend.sinks),
        .partial_values = cuda->buffers.partial_values,
        .partial_stats = cuda->buffers.partial_stats,
        .n_heads = op->attend.n_heads,
        .scale = op->attend.scale,
        .soft_cap = op->attend.soft_cap,
    };
    int32_t n_rows = pass->batch->bucket.n_rows;
    int32_t n_wide = (n_rows * shape.group / shape.wide_rows + USUAL_WIDE_SPANS) * shape.n_kv_heads;
    n_wide = MAX(n_wide, 2 * gpu->n_multiprocessors); /* a short turn has few rows and many items */
    int32_t n_splits = (int32_t)MIN(divide_up(cuda->limits.max_context, ATTENTION_SPLIT_KEYS), USUAL_SPLITS);
    int32_t n_narrow =
        MIN(n_rows * n_splits * shape.n_kv_heads, NARROW_BLOCKS_PER_MULTIPROCESSOR * gpu->n_multiprocessors);
    return (!(pass->batch->kind & STEP_HAS_WIDE_ATTENTION) ||
            launched(pass, launch_attention(&args, true, gpu->shared_bytes, n_wide, pass->stream))) &&
           launched(pass, launch_attention(&args, false, gpu->shared_bytes, n_narrow, pass->stream)) &&
           launched(pass, launch_attention_merge(&args, MIN(n_rows, MOST_MERGE_BLOCKS), pass->stream));
}

static bool launch_pointwise_op(struct pass *pass, const struct op *op)
{
    struct pointwise_args args = {operands_of(pass, op), op->pointwise, vector_of(pass, op->pointwise.factor)};
    return launched(pass, launch_pointwise(&args, pass->stream));
}

static bool launch_route_op(struct pass *pass, const struct op *op)
{
    const struct route_op *route = &op->route;
    struct routing routing = {
        .n_experts = width_of(pass, op->input),
        .n_chosen = width_of(pass, op->output) / 2,
        .n_groups = route->n_groups,
        .n_open_groups = route->n_open_groups,
        .is_sigmoid = route->is_sigmoid,
        .renormalizes = route->renormalizes,
        .correction = vector_of(pass, route->correction),
        .expert_scales = vector_of(pass, route->expert_scales),
        .scale = route->scale,
    };
    struct route_args args = {
        .operands = operands_of(pass, op),
        .routing = routing,
        .experts = pass->cuda->buffers.experts + count_chosen_experts(pass->program, op),
        .experts_stride = pass->cuda->buffers.n_token_experts,
    };
    return launched(pass, launch_route(&args, pass->stream));
}

static bool launch_combine_op(struct pass *pass, const struct op *op)
{
    return launched(pass, launch_combine(&(struct combine_args){operands_of(pass, op), op->combine}, pass->stream));
}

static bool launch_join_op(struct pass *pass, const struct op *op)
{
    return launched(pass, launch_join(&(struct join_args){operands_of(pass, op), op->join.n_segments}, pass->stream));
}

static struct recurrence recurrence_of(const struct pass *pass, int32_t state)
{
    const struct batch *batch = pass->batch;
    const struct device_pools *pools = &pass->cuda->pools;
    return (struct recurrence){
        .n_spans = &batch->counts->n_spans,
        .span = batch->span,
        .span_of = batch->span_of,
        .position = batch->position,
        .states = pools->state[state],
        .slot_floats = (int32_t)(pools->room.state_bytes / (int64_t)sizeof(float)),
        .max_spans = MIN(batch->max_spans, batch->bucket.n_rows),
    };
}

static bool launch_conv_op(struct pass *pass, const struct op *op)
{
    struct conv_args args = {
        .operands = operands_of(pass, op),
        .recurrence = recurrence_of(pass, op->conv.state),
        .op = op->conv,
        .taps = vector_of(pass, op->conv.taps),
        .bias = vector_of(pass, op->conv.bias),
    };
    return launched(pass, launch_conv(&args, pass->stream));
}

static bool launch_scan_op(struct pass *pass, const struct op *op)
{
    struct scan_args args = {
        .operands = operands_of(pass, op),
        .recurrence = recurrence_of(pass, op->scan.state),
        .op = op->scan,
        .columns = scan_columns_of(&op->scan),
        .rates = vector_of(pass, op->scan.rates),
        .step_bias = vector_of(pass, op->scan.step_bias),
        .skip = vector_of(pass, op->scan.skip),
    };
    return launched(pass, launch_recurrent_scan(&args, pass->stream));
}

/* NULL for an op that this back end lacks. */
static bool (*const launchers[OP_KIND_COUNT])(struct pass *pass, const struct op *op) = {
    [OP_EMBED] = launch_embed_op,         [OP_NORM] = launch_norm_op,     [OP_LINEAR] = linear_launch,
    [OP_STORE_KV] = launch_store_kv_op,   [OP_ATTEND] = launch_attend_op, [OP_SELECT] = launch_select_op,
    [OP_POINTWISE] = launch_pointwise_op, [OP_ROUTE] = launch_route_op,   [OP_COMBINE] = launch_combine_op,
    [OP_JOIN] = launch_join_op,           [OP_CONV] = launch_conv_op,     [OP_SCAN] = launch_scan_op,
};

static bool check_op(const struct program *program, const struct op *op, struct error *error)
{
    if (op->kind >= OP_KIND_COUNT || !launchers[op->kind])
        return fail_as(error, ERROR_INVALID, "the CUDA back end has no such op");
    return op->kind != OP_ROUTE || !program->value[op->output].is_multiplied ||
           fail_as(error, ERROR_INVALID, "the CUDA back end cannot multiply routes");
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
    struct rope_table table = pass->program->rope[rope];
    struct rope_args args = {
        .rotations = pass->cuda->buffers.rotations[rope],
        .frequencies = vector_of(pass, table.frequencies),
        .position = pass->batch->position,
        .n_rows = pass->batch->bucket.n_rows,
        .n_pairs = table.width / 2,
        .amplitude = table.amplitude != 0 ? table.amplitude : 1,
    };
    return launched(pass, launch_rope(&args, pass->stream));
}

bool ops_launch(const struct cuda_backend *cuda, int32_t first, int32_t end, struct error *error)
{
    struct pass pass = {
        .cuda = cuda,
        .program = cuda->bound->program,
        .batch = &cuda->batch,
        .value = cuda->buffers.value,
        .stream = cuda->gpu.stream,
        .error = error,
    };
    const struct op *ops = pass.program->op;
    for (int32_t i = first; i < end; i++) {
        if (ops[i].output == pass.grouped.routes)
            pass.grouped.routes = 0;
        if (rows_in(&pass, ops[i].output) > 0 &&
            !(launch_rotations(&pass, &ops[first], &ops[i]) && launchers[ops[i].kind](&pass, &ops[i])))
            return program_fail_at(pass.program, i, error);
    }
    return true;
}
