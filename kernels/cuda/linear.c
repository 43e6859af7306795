/* The linear op. One bfloat16 matrix goes to cuBLAS, if that has been seen to keep a row's bits at every batch size.
 * Everything else goes to our own products. The choice never depends on the step. */
#include <stdlib.h>

#include "kernels/cuda/state.h"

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

bool linear_plan_matmuls(struct cuda_backend *cuda, struct error *error)
{
    const struct program *program = cuda->config.program;
    cuda->plan = calloc(1 + program->n_ops, sizeof *cuda->plan);
    bool ok = cuda->plan || fail_no_memory(error);
    for (const struct op *op = program->op; ok && op < program->op + program->n_ops; op++) {
        if (!may_use_cublas(&cuda->buffers, op))
            continue;
        struct matmul_shape shape = matmul_shape_of(cuda, op);
        if (!find_plan(cuda, &shape))
            ok = matmul_plan_make(&cuda->plan[cuda->n_plans++], &cuda->library, &shape, error);
    }
    return ok;
}

static bool launch_cublas(const struct pass *pass, const struct op *op, const struct matmul_shape *shape,
                          const struct matmul_plan *plan)
{
    struct bucket bucket = bucket_for(rows_in(pass, op->output));
    if (!matmul_enqueue(&pass->cuda->library, shape, &plan->algorithm[bucket.index],
                        weight_of(pass, op->linear.matrix).rows.data, bucket.n_rows, pass->error))
        return false;

    struct epilogue_args args = {
        .product = shape->output,
        .output = pass->value[op->output],
        .bias = vector_of(pass, op->linear.bias),
        .adapting = adapting_of(pass, op),
        .op = op->linear,
        .is_gated = epilogue_is_gated(op->linear.epilogue),
        .n_rows = bucket.n_rows,
        .width = padded_outputs(width_of(pass, op->output)),
    };
    if (shape->accumulates)
        args.op.epilogue = EPILOGUE_STORE;
    if (args.product.data == args.output.data && !args.bias && args.op.scale == 1 && !args.adapting.adapter)
        return true;
    return cuda_ok(launch_epilogue(&args, pass->stream), "launching an epilogue", pass->error);
}

static struct product_args product_args_of(const struct pass *pass, const struct op *op)
{
    const struct linear_op *linear = &op->linear;
    const struct device_weight *table = pass->cuda->weights.device;
    const struct step_counts *counts = pass->batch->counts;
    int32_t n_segments = linear->n_stacked ? program_segments(pass->program, op) : 1;
    int32_t n_inputs = pass->program->weight[linear->matrix].n_inputs;
    return (struct product_args){
        .input = pass->value[op->input],
        .output = pass->value[op->output],
        .matrix = table + linear->matrix,
        .bias = linear->bias ? table + linear->bias : NULL,
        .n_used_rows = pass->program->value[op->output].rows == ROWS_OF_LOGITS ? &counts->n_logits : &counts->n_tokens,
        .routes = pass->value[op->other],
        .grouping = pass->cuda->buffers.grouping,
        .rounded = pass->cuda->buffers.product,
        .adapting = adapting_of(pass, op),
        .op = *linear,
        .is_gated = epilogue_is_gated(linear->epilogue),
        .n_rows = rows_in(pass, op->output),
        .n_segments = n_segments,
        .n_matrices = MAX(linear->n_stacked, 1),
        .n_inputs = n_inputs,
        .n_outputs = padded_outputs(width_of(pass, op->output) / n_segments),
        .input_step = n_inputs == width_of(pass, op->input) ? 0 : n_inputs,
    };
}

/* Which classes an op's matrices have. */
struct classes {
    bool has[WEIGHTS_NIBBLES + 1];
};

static struct classes classes_of(const struct pass *pass, const struct linear_op *op)
{
    struct classes classes = {0};
    for (int32_t i = 0; i < MAX(op->n_stacked, 1); i++)
        classes.has[weight_of(pass, op->matrix + i).weight_class] = true;
    return classes;
}

static bool launch_own_product(struct pass *pass, const struct op *op, struct product_args args,
                               const struct product_kernel *kernels)
{
    const struct product_kernel *kernel = product_choose(kernels, &args, &pass->cuda->gpu);
    struct grouped wanted = {.routes = op->other, .n_matrices = args.n_matrices, .height = kernel->height};
    if (op->other && memcmp(&pass->grouped, &wanted, sizeof wanted) != 0) {
        pass->grouped = wanted;
        if (!cuda_ok(launch_grouping(&args, kernel->height, pass->stream), "sorting routes", pass->error))
            return false;
    }
    return cuda_ok(launch_product(kernel, &args, pass->stream), "multiplying", pass->error);
}

bool linear_launch(struct pass *pass, const struct op *op)
{
    const struct cuda_backend *cuda = pass->cuda;
    const struct op *compiled = &cuda->config.program->op[op - pass->program->op];
    struct product_args args = product_args_of(pass, op);
    if (args.adapting.adapter && !cuda_ok(launch_shrinking(&args, pass->stream), "applying adapters", pass->error))
        return false;
    struct classes classes = classes_of(pass, &op->linear);
    if ((classes.has[WEIGHTS_INTEGER] || classes.has[WEIGHTS_NIBBLES]) &&
        !(cuda_ok(launch_round_inputs(&args, pass->stream), "rounding inputs", pass->error) &&
          launch_own_product(pass, op, args, classes.has[WEIGHTS_INTEGER] ? integer_products : nibble_products)))
        return false;
    if (classes.has[WEIGHTS_DECODED])
        return launch_own_product(pass, op, args, args.input.is_bfloat16 ? decoding_mma_products : fma_products);
    if (!classes.has[WEIGHTS_PLAIN])
        return true;
    if (!may_use_cublas(&cuda->buffers, compiled))
        return launch_own_product(pass, op, args, args.input.is_bfloat16 ? mma_products : fma_products);
    struct matmul_shape shape = matmul_shape_of(cuda, compiled);
    const struct matmul_plan *plan = find_plan(cuda, &shape);
    return plan->is_safe ? launch_cublas(pass, op, &shape, plan) : launch_own_product(pass, op, args, mma_products);
}
