/* The frame of a model: its embeddings, the residual that each sublayer reads and adds to, and its head. */
#include "model/build/builder.h"

#include <math.h>

#include "model/build/emit.h"

static int32_t add_table(struct builder *builder, const char *module, int32_t n_rows, int32_t width)
{
    struct slice whole =
        slice_of_outputs(spell_name(builder, module, "weight"), n_rows, pick_range(0, n_rows), width, false);
    return add_matrix(builder, &(struct weight_source){.n_parts = 1, .part = {whole}});
}

static void build_embedding(struct builder *builder)
{
    const struct model_spec *spec = builder->spec;
    struct embed_op embed = {.scale = spec->embedding_scale};
    embed.tokens = add_table(builder, spec->style->tokens, spec->n_vocab, spec->d_model);
    if (spec->style->positions)
        embed.positions = add_table(builder, spec->style->positions, spec->n_positions, spec->d_model);
    builder->built->tokens = embed.tokens;
    builder->residual = emit(builder, (struct op){.kind = OP_EMBED, .embed = embed}, spec->d_model);
}

/* Each layer's input is its part of a second embedding, mixed with a projection of the first. */
static void build_layer_inputs(struct builder *builder)
{
    const struct model_spec *model = builder->spec;
    const struct layer_inputs_spec *spec = &model->layer_inputs;
    int32_t width = model->n_layers * spec->width;
    struct embed_op embed = {add_table(builder, spec->tokens, spec->n_vocab, width), .scale = (float)sqrt(spec->width)};
    int32_t embedded = emit(builder, (struct op){.kind = OP_EMBED, .embed = embed}, width);

    int32_t first = normalize(builder, builder->residual, &(struct norm_spec){0});
    struct op op =
        linear_op_for(builder, first, &(struct projection){.piece = {whole_module(spec->projection, width)}});
    op.linear.scale = (float)(1 / sqrt(model->d_model));
    int32_t projected = normalize_groups(builder, emit_linear(builder, op), &spec->norm, spec->width, spec->width);

    struct pointwise_op mix = {.adds = true, .scale = (float)M_SQRT1_2};
    program_add_op(builder->program, (struct op){OP_POINTWISE, projected, embedded, embedded, .pointwise = mix});
    builder->layer_inputs = embedded;
}

/* An MLP whose up projection is the layer's own input. */
static void build_layer_input(struct builder *builder, const struct mlp_spec *spec, int32_t input, struct sum *sum)
{
    struct projection projection = projection_of(&spec->up, (struct parts){{spec->width}}, EPILOGUE_STORE);
    struct op gate = {
        .kind = OP_POINTWISE,
        .input = project(builder, input, &projection),
        .other = builder->layer_inputs,
        .pointwise = {ACTIVATION_GELU, .other_offset = builder->layer * spec->width, .scale = 1},
    };
    add_product(builder, sum, emit(builder, gate, spec->width), &spec->down);
}

static void build_mixer(struct builder *builder, const struct sublayer_spec *sublayer, int32_t input, struct sum *sum)
{
    switch (sublayer->kind) {
    case SUBLAYER_NONE:
        break;
    case SUBLAYER_ATTENTION:
        build_attention(builder, &sublayer->attention, input, sum);
        break;
    case SUBLAYER_LATENT_ATTENTION:
        build_latent_attention(builder, &sublayer->latent, input, sum);
        break;
    case SUBLAYER_MLP:
        build_mlp(builder, &sublayer->mlp, input, sum);
        break;
    case SUBLAYER_EXPERTS:
        build_experts(builder, &sublayer->experts, input, sum);
        break;
    case SUBLAYER_LAYER_INPUT:
        build_layer_input(builder, &sublayer->mlp, input, sum);
        break;
    case SUBLAYER_SHORT_CONV:
        build_short_conv(builder, &sublayer->recurrent, input, sum);
        break;
    case SUBLAYER_GATED_DELTA:
        build_gated_delta(builder, &sublayer->recurrent, input, sum);
        break;
    case SUBLAYER_MAMBA:
        build_mamba(builder, &sublayer->recurrent, input, sum);
        break;
    }
    builder->module = NULL;
}

static void build_sublayer(struct builder *builder, const struct sublayer_spec *sublayer)
{
    struct sum residual = {builder->residual, sublayer->residual_scale}, apart = {.scale = 1};
    int32_t input = normalize(builder, builder->residual, &sublayer->norm);
    build_mixer(builder, sublayer, input, sublayer->post_norm.name ? &apart : &residual);
    if (sublayer->post_norm.name)
        add_normalized(builder, &residual, apart.value, &sublayer->post_norm);
}

static void build_layer(struct builder *builder, const struct layer_spec *layer)
{
    for (const struct sublayer_spec *sublayer = layer->sublayer; sublayer < layer->sublayer + MAX_SUBLAYERS; sublayer++)
        if (sublayer->kind != SUBLAYER_NONE)
            build_sublayer(builder, sublayer);
    if (layer->factor) {
        struct pointwise_op scale = {.scale = 1,
                                     .factor = add_parameter(builder, layer->factor, NULL, 1, TRANSFORM_NONE)};
        program_add_op(builder->program,
                       (struct op){OP_POINTWISE, builder->residual, builder->residual, .pointwise = scale});
    }
}

static void build_head(struct builder *builder)
{
    const struct model_spec *spec = builder->spec;
    int32_t wanted = emit(builder, (struct op){.kind = OP_SELECT, .input = builder->residual}, spec->d_model);
    struct projection head = {
        .piece = {whole_module(spec->style->head, spec->n_vocab)},
        .epilogue = spec->logit_cap > 0 ? EPILOGUE_SOFT_CAP : EPILOGUE_STORE,
    };
    struct op op = linear_op_for(builder, normalize(builder, wanted, &spec->final_norm), &head);
    op.linear.scale = spec->logit_scale;
    op.linear.limit = spec->logit_cap;
    builder->built->head = op.linear.matrix;
    builder->program->logits = emit_linear(builder, op);
}

bool model_build(const struct model_spec *spec, struct built_model *built, struct error *error)
{
    *built = (struct built_model){0};
    struct builder builder = {.spec = spec, .built = built, .program = &built->program, .layer = NO_LAYER};
    builder.cache_of = arena_alloc(&built->arena, spec->n_layers, sizeof *builder.cache_of);
    if (!builder.cache_of)
        return fail_no_memory(error);
    buffer_append(&builder.sources, &(struct weight_source){0}, sizeof(struct weight_source)); /* weight 0 is none */
    build_embedding(&builder);
    if (spec->layer_inputs.width)
        build_layer_inputs(&builder);
    for (builder.layer = 0; builder.layer < spec->n_layers; builder.layer++)
        build_layer(&builder, &spec->layer[builder.layer]);
    builder.layer = NO_LAYER;
    build_head(&builder);

    built->source =
        builder.sources.failed ? NULL : arena_copy(&built->arena, builder.sources.data, builder.sources.length);
    buffer_free(&builder.sources);
    built->program.out_of_memory |= !built->source;
    return program_check(&built->program, error);
}

void built_model_free(struct built_model *built)
{
    program_free(&built->program);
    arena_free(&built->arena);
}
