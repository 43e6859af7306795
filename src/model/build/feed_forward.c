/* MLPs, and mixtures of them. */
#include <stdio.h>

#include "model/build/emit.h"

static const enum epilogue epilogue_for[] = {
    [MLP_GELU] = EPILOGUE_GELU,
    [MLP_SWIGLU] = EPILOGUE_SWIGLU,
    [MLP_GEGLU] = EPILOGUE_GEGLU,
    [MLP_CLAMPED_SWIGLU] = EPILOGUE_CLAMPED_SWIGLU,
    [MLP_SQUARED_RELU] = EPILOGUE_SQUARED_RELU,
};

static int32_t build_hidden_units(struct builder *builder, const struct mlp_spec *spec, int32_t input)
{
    enum epilogue epilogue = epilogue_for[spec->activation];
    struct parts parts = {{spec->width, epilogue_is_gated(epilogue) ? spec->width : 0}};
    struct projection up = projection_of(&spec->up, parts, epilogue);
    struct op op = linear_op_for(builder, input, &up);
    op.linear.limit = spec->limit;
    op.linear.alpha = spec->alpha;
    return emit_linear(builder, op);
}

void build_mlp(struct builder *builder, const struct mlp_spec *spec, int32_t input, struct sum *sum)
{
    add_product(builder, sum, build_hidden_units(builder, spec, input), &spec->down);
}

static int32_t build_routes(struct builder *builder, const struct experts_spec *experts, int32_t input)
{
    const struct router_spec *spec = &experts->router;
    int32_t n_experts = experts->n_experts;
    if (spec->norm.name)
        input = normalize(builder, builder->residual, &spec->norm);
    struct projection projection = projection_of(&spec->linear, (struct parts){{n_experts}}, EPILOGUE_STORE);
    projection.is_precise = true;
    struct op logits = linear_op_for(builder, input, &projection);
    logits.linear.scale = spec->logit_scale > 0 ? spec->logit_scale : 1;

    struct op op = {.kind = OP_ROUTE, .input = emit_linear(builder, logits)};
    op.route = (struct route_op){
        .is_sigmoid = spec->is_sigmoid,
        .n_groups = spec->n_groups,
        .n_open_groups = spec->n_open_groups,
        .renormalizes = spec->renormalizes,
        .scale = spec->scale > 0 ? spec->scale : 1,
    };
    op.route.correction = add_parameter(builder, spec->correction, NULL, n_experts, TRANSFORM_NONE);
    op.route.expert_scales = add_parameter(builder, spec->expert_scales, NULL, n_experts, TRANSFORM_NONE);
    return emit(builder, op, 2 * experts->n_chosen);
}

/* The matrices of one of the experts' two products, or their biases. */
struct stack {
    const struct experts_spec *spec;
    const struct linear_spec *modules; /* within each expert's own, where it has one */
    const char *tensor;                /* that holds them all otherwise */
    int32_t n_outputs, n_inputs;       /* a gate and its up count as one; a bias has one input */
    bool is_gated;
};

static struct weight_source stacked_source(const struct stack *stack, int32_t expert)
{
    const struct stacked_spec *stacked = &stack->spec->stacked;
    struct weight_source source = {
        .n_parts = stack->is_gated ? 2 : 1,
        .is_input_major = stacked->is_input_major && stack->n_inputs > 1,
        .is_gated = stack->is_gated,
    };
    for (int32_t i = 0, count = stack->n_outputs; i < source.n_parts; i++) {
        struct pick outputs =
            stack->is_gated && stacked->is_interleaved ? pick_runs(i, 1, 2, count) : pick_range(i * count, count);
        source.part[i] =
            slice_of_outputs(stack->tensor, source.n_parts * count, outputs, stack->n_inputs, source.is_input_major);
        source.part[i].n_stacked = stack->spec->n_experts;
        source.part[i].index = expert;
    }
    return source;
}

static struct weight_source expert_source(struct builder *builder, const struct stack *stack, int32_t expert)
{
    struct weight_source stacked = stacked_source(stack, expert);
    if (!stack->modules || !stack->modules->names[0])
        return stacked;
    struct weight_source source = {
        .n_parts = stacked.n_parts,
        .is_gated = stack->is_gated,
        .otherwise = arena_copy(&builder->built->arena, &stacked, sizeof stacked),
    };
    builder->program->out_of_memory |= !source.otherwise;
    for (int32_t i = 0; i < source.n_parts; i++) {
        char module[64];
        snprintf(module, sizeof module, "%s.%d.%s", stack->spec->module, expert, stack->modules->names[i]);
        source.part[i] = slice_of_outputs(spell_name(builder, module, "weight"), stack->n_outputs,
                                          pick_range(0, stack->n_outputs), stack->n_inputs, false);
    }
    return source;
}

/* Returns the first expert's weight. */
static int32_t add_stack(struct builder *builder, const struct stack *stack)
{
    int32_t first = builder->program->n_weights + 1;
    for (int32_t expert = 0; expert < stack->spec->n_experts; expert++) {
        struct weight_source source = expert_source(builder, stack, expert);
        (stack->n_inputs > 1 ? add_matrix : add_vector)(builder, &source);
    }
    return first;
}

static int32_t multiply_by_experts(struct builder *builder, struct stack stack, struct op op, const char *bias)
{
    op.kind = OP_LINEAR;
    op.linear.scale = 1;
    op.linear.n_stacked = stack.spec->n_experts;
    op.linear.matrix = add_stack(builder, &stack);
    if (bias) {
        stack.modules = NULL;
        stack.tensor = spell_name(builder, stack.spec->module, bias);
        stack.n_inputs = 1;
        op.linear.bias = add_stack(builder, &stack);
    }
    return emit_linear(builder, op);
}

/* The experts' outputs are as wide as their input. */
static void add_chosen_experts(struct builder *builder, const struct experts_spec *spec, int32_t input, int32_t routes,
                               struct sum *sum)
{
    const struct mlp_spec *mlp = &spec->expert;
    int32_t width = width_of(builder, input);
    enum epilogue epilogue = epilogue_for[mlp->activation];
    struct stack up = {spec,       &mlp->up, spell_name(builder, spec->module, spec->stacked.up),
                       mlp->width, width,    epilogue_is_gated(epilogue)};
    struct op op = {
        .input = input, .other = routes, .linear = {.epilogue = epilogue, .limit = mlp->limit, .alpha = mlp->alpha}};
    int32_t hidden = multiply_by_experts(builder, up, op, spec->stacked.up_bias);

    struct stack down = {spec, &mlp->down, spell_name(builder, spec->module, spec->stacked.down), width,
                         .n_inputs = mlp->width};
    int32_t outputs =
        multiply_by_experts(builder, down, (struct op){.input = hidden, .other = routes}, spec->stacked.down_bias);

    struct op combine = {OP_COMBINE, outputs, sum->value, routes,
                         .combine = {.adds = sum->value != 0, .scale = sum->scale}};
    if (sum->value)
        program_add_op(builder->program, combine);
    else
        sum->value = emit(builder, combine, width);
}

static void add_routed_experts(struct builder *builder, const struct experts_spec *spec, int32_t input, struct sum *sum)
{
    int32_t routes = build_routes(builder, spec, input);
    if (spec->own_norm.name)
        input = normalize(builder, builder->residual, &spec->own_norm);
    if (!spec->latent_width) {
        add_chosen_experts(builder, spec, input, routes, sum);
        return;
    }
    struct projection narrow = projection_of(&spec->to_latent, (struct parts){{spec->latent_width}}, EPILOGUE_STORE);
    struct sum latent = {.scale = 1};
    add_chosen_experts(builder, spec, project(builder, input, &narrow), routes, &latent);
    add_product(builder, sum, latent.value, &spec->from_latent);
}

/* Its gate is one number for each token, so it may as well scale the hidden units. */
static void add_shared_expert(struct builder *builder, const struct experts_spec *spec, int32_t input, struct sum *sum)
{
    int32_t hidden = build_hidden_units(builder, &spec->shared, input);
    if (spec->shared_gate) {
        int32_t gate =
            project(builder, input, &(struct projection){{whole_module(spec->shared_gate, 1)}, .is_precise = true});
        hidden = apply_gate(builder, hidden, ACTIVATION_SIGMOID, gate);
    }
    add_product(builder, sum, hidden, &spec->shared.down);
}

void build_experts(struct builder *builder, const struct experts_spec *spec, int32_t input, struct sum *sum)
{
    struct sum routed = {.scale = 1}, shared = {.scale = 1};
    bool norms_apart = spec->routed_norm.name != NULL;
    add_routed_experts(builder, spec, input, norms_apart ? &routed : sum);
    if (spec->shared.width)
        add_shared_expert(builder, spec, input, norms_apart ? &shared : sum);
    if (norms_apart) {
        add_normalized(builder, sum, routed.value, &spec->routed_norm);
        add_normalized(builder, sum, shared.value, &spec->shared_norm);
    }
}
