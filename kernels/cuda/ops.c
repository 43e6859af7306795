/* The seam's ops, as launches. In the body of a pass, nothing here may depend on the step but through its bucket and
 * its kinds of attention. */
#include "kernels/cuda/state.h"

/* Whether this pass is the one that enqueues the op. */
static bool is_due(struct pass *pass, bool on_logit_rows)
{
    pass->in_head |= on_logit_rows;
    return pass->ok && pass->in_head == pass->wants_head;
}

static void check(struct pass *pass, cudaError_t status, const char *action)
{
    pass->ok = pass->ok && cuda_ok(status, action, pass->error);
}

void ops_embed(struct backend *backend, const struct embed_op *op)
{
    struct cuda_backend *cuda = cuda_backend_of(backend);
    if (!is_due(&cuda->pass, false))
        return;
    struct embed_args args = {
        .tokens = op->tokens->rows,
        .positions = op->positions ? op->positions->rows : (struct rows){0},
        .residual = cuda->buffers.activation[ACTIVATION_RESIDUAL],
        .token = cuda->batch.token,
        .position = cuda->batch.position,
        .n_rows = cuda->batch.bucket.n_rows,
        .width = cuda->config.shape.d_model,
    };
    check(&cuda->pass, launch_embed(&args, cuda->gpu.stream), "launching the embedding");
}

void ops_norm(struct backend *backend, const struct norm_op *op)
{
    struct cuda_backend *cuda = cuda_backend_of(backend);
    bool gathers = has_logit_rows(op->output);
    if (!is_due(&cuda->pass, gathers))
        return;
    struct norm_args args = {
        .input = cuda->buffers.activation[ACTIVATION_RESIDUAL],
        .output = cuda->buffers.activation[op->output],
        .input_row = gathers ? cuda->batch.logit_token : NULL,
        .weight = op->weight->values,
        .bias = vector_values(op->bias),
        .n_rows = gathers ? cuda->batch.n_logits : cuda->batch.bucket.n_rows,
        .width = cuda->config.shape.d_model,
        .subtract_mean = op->subtract_mean,
        .epsilon = op->epsilon,
    };
    check(&cuda->pass, launch_norm(&args, cuda->gpu.stream), "launching a norm");
}

/* Every kind of linear op that a model has, in the order of the back end's plans. */
static const struct linear_op planned_ops[N_MATMUL_SHAPES] = {
    {.input = ACTIVATION_NORMED, .output = ACTIVATION_QKV, .epilogue = EPILOGUE_STORE},
    {.input = ACTIVATION_ATTENDED, .output = ACTIVATION_RESIDUAL, .epilogue = EPILOGUE_ADD},
    {.input = ACTIVATION_NORMED, .output = ACTIVATION_HIDDEN, .epilogue = EPILOGUE_GELU},
    {.input = ACTIVATION_NORMED, .output = ACTIVATION_HIDDEN, .epilogue = EPILOGUE_SWIGLU},
    {.input = ACTIVATION_HIDDEN, .output = ACTIVATION_RESIDUAL, .epilogue = EPILOGUE_ADD},
    {.input = ACTIVATION_FINAL, .output = ACTIVATION_LOGITS, .epilogue = EPILOGUE_STORE},
};

static bool is_nonlinear(enum epilogue epilogue)
{
    return epilogue == EPILOGUE_GELU || epilogue == EPILOGUE_SWIGLU;
}

bool ops_plan_matmuls(struct cuda_backend *cuda, struct error *error)
{
    for (int i = 0; i < N_MATMUL_SHAPES; i++) {
        const struct linear_op *op = &planned_ops[i];
        int32_t width = activation_width(&cuda->config.shape, op->output);
        struct matmul_shape shape = {
            .input = cuda->buffers.activation[op->input],
            .output = is_nonlinear(op->epilogue) ? cuda->buffers.product : cuda->buffers.activation[op->output],
            .n_inputs = activation_width(&cuda->config.shape, op->input),
            .n_outputs = padded_outputs(op->epilogue == EPILOGUE_SWIGLU ? 2 * width : width),
            .max_rows = has_logit_rows(op->output) ? cuda->limits.max_logits : cuda->limits.max_tokens,
            .accumulates = op->epilogue == EPILOGUE_ADD,
        };
        if (!matmul_plan_make(&cuda->plan[i], &cuda->library, &shape, error))
            return false;
    }
    return true;
}

static const struct matmul_plan *find_plan(const struct cuda_backend *cuda, const struct linear_op *op)
{
    for (int i = 0; i < N_MATMUL_SHAPES; i++) {
        const struct linear_op *planned = &planned_ops[i];
        const struct matmul_shape *shape = &cuda->plan[i].shape;
        if (op->input == planned->input && op->output == planned->output && op->epilogue == planned->epilogue &&
            op->matrix->n_outputs == shape->n_outputs && op->matrix->rows.stride == shape->n_inputs)
            return &cuda->plan[i];
    }
    return NULL;
}

void ops_linear(struct backend *backend, const struct linear_op *op)
{
    struct cuda_backend *cuda = cuda_backend_of(backend);
    struct pass *pass = &cuda->pass;
    if (!is_due(pass, has_logit_rows(op->output)))
        return;
    const struct matmul_plan *plan = find_plan(cuda, op);
    if (!plan) {
        pass->ok = fail_as(pass->error, ERROR_INVALID, "the CUDA back end has no plan for this %d by %d matmul",
                           op->matrix->n_outputs, op->matrix->rows.stride);
        return;
    }
    struct bucket bucket = has_logit_rows(op->output) ? bucket_for(cuda->batch.n_logits) : cuda->batch.bucket;
    pass->ok = matmul_enqueue(&cuda->library, &plan->shape, &plan->route[bucket.index], op->matrix->rows.data,
                              bucket.n_rows, pass->error);
    struct epilogue_args args = {
        .product = plan->shape.output,
        .output = cuda->buffers.activation[op->output],
        .bias = vector_values(op->bias),
        .n_rows = bucket.n_rows,
        .width = padded_outputs(activation_width(&cuda->config.shape, op->output)),
    };
    if (pass->ok && (op->bias || is_nonlinear(op->epilogue)))
        check(pass, launch_epilogue(&args, op->epilogue, cuda->gpu.stream), "launching an epilogue");
}

static struct rows cache_of(const struct cuda_backend *cuda, int32_t layer)
{
    return rows_from(cuda->cache, layer * cuda->layer_rows);
}

void ops_store_kv(struct backend *backend, const struct store_kv_op *op)
{
    struct cuda_backend *cuda = cuda_backend_of(backend);
    const struct model_shape *shape = &cuda->config.shape;
    struct pass *pass = &cuda->pass;
    if (!is_due(pass, false))
        return;
    int32_t n_rows = cuda->batch.bucket.n_rows;
    if (op->rope_frequencies && op->rope_frequencies != pass->turned_by) {
        struct rope_args rope = {cuda->buffers.turns.data, op->rope_frequencies->values, cuda->batch.position, n_rows,
                                 shape->head_dim / 2};
        check(pass, launch_rope(&rope, cuda->gpu.stream), "launching RoPE");
        pass->turned_by = op->rope_frequencies;
    }
    struct store_kv_args args = {
        .qkv = cuda->buffers.activation[ACTIVATION_QKV],
        .cache = cache_of(cuda, op->layer),
        .kv_slot = cuda->batch.kv_slot,
        .turns = op->rope_frequencies ? cuda->buffers.turns.data : NULL,
        .query_norm = vector_values(op->query_norm),
        .key_norm = vector_values(op->key_norm),
        .n_heads = shape->n_heads,
        .n_kv_heads = shape->n_kv_heads,
        .head_dim = shape->head_dim,
        .epsilon = op->epsilon,
    };
    check(pass, launch_store_kv(&args, n_rows, cuda->gpu.stream), "launching the KV write");
}

/* A graph's grids cannot follow the step, so they suit its usual work: blocks loop if there is more, and leave at once
 * if there is less. */
enum { USUAL_WIDE_SPANS = 8, USUAL_SPLITS = 16, NARROW_BLOCKS_PER_MULTIPROCESSOR = 32, MOST_MERGE_BLOCKS = 256 };

void ops_attend(struct backend *backend, const struct attend_op *op)
{
    struct cuda_backend *cuda = cuda_backend_of(backend);
    const struct model_shape *shape = &cuda->config.shape;
    const struct batch *batch = &cuda->batch;
    if (!is_due(&cuda->pass, false))
        return;
    struct attention_args args = {
        .qkv = cuda->buffers.activation[ACTIVATION_QKV],
        .cache = cache_of(cuda, op->layer),
        .output = cuda->buffers.activation[ACTIVATION_ATTENDED],
        .work = batch->work,
        .block_table = batch->block_table,
        .partial_values = cuda->buffers.partial_values.data,
        .partial_stats = cuda->buffers.partial_stats.data,
        .n_heads = shape->n_heads,
        .n_kv_heads = shape->n_kv_heads,
        .head_dim = shape->head_dim,
        .scale = op->scale,
    };
    const char *action = "launching attention";
    cudaStream_t stream = cuda->gpu.stream;
    int32_t n_rows = batch->bucket.n_rows;
    if (batch->has_wide) {
        int32_t n_items = n_rows * batch->group / batch->wide_rows + USUAL_WIDE_SPANS;
        check(&cuda->pass, launch_wide_attention(&args, n_items * shape->n_kv_heads, stream), action);
    }
    if (batch->has_narrow) {
        int32_t n_splits = (int32_t)MIN(divide_up(cuda->limits.max_context, ATTENTION_SPLIT_KEYS), USUAL_SPLITS);
        int32_t n_blocks =
            MIN(n_rows * n_splits * shape->n_kv_heads, NARROW_BLOCKS_PER_MULTIPROCESSOR * cuda->gpu.n_multiprocessors);
        check(&cuda->pass, launch_narrow_attention(&args, n_blocks, stream), action);
        check(&cuda->pass, launch_attention_merge(&args, MIN(n_rows, MOST_MERGE_BLOCKS), stream), action);
    }
}
