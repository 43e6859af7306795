#include "model/builder.h"

#include <stdio.h>

enum { NO_LAYER = -1, NAME_SIZE = 128 };

/* A lack of memory sticks in the program, so nothing below checks for it. */
struct builder {
    const struct model_spec *spec;
    struct built_model *built;
    struct program *program;
    struct buffer sources; /* of struct weight_source */
    int32_t layer;         /* whose names are being spelled, or NO_LAYER */
    int32_t residual;      /* the value that every sublayer reads and adds to */
};

/* Weights. */

static const char *spell_name(struct builder *builder, const char *module, const char *kind)
{
    char name[NAME_SIZE];
    if (builder->layer == NO_LAYER)
        snprintf(name, sizeof name, "%s.%s", module, kind);
    else
        snprintf(name, sizeof name, "%s.%d.%s.%s", builder->spec->style->layers, builder->layer, module, kind);
    const char *copy = arena_copy(&builder->built->arena, name, strlen(name));
    builder->program->out_of_memory |= !copy;
    return copy;
}

static int32_t add_weight(struct builder *builder, const struct weight_source *source, struct weight_shape shape)
{
    buffer_append(&builder->sources, source, sizeof *source);
    builder->program->out_of_memory |= builder->sources.failed;
    return program_add_weight(builder->program, shape);
}

/* The parts of a matrix's outputs: queries, keys and values, say. Unused ones are 0. */
struct parts {
    int32_t n_outputs[MAX_MODULES];
};

/* Each part has a module of its own, or the first module holds them all. With no inputs it is a vector. */
static int32_t add_stacked(struct builder *builder, const char *const modules[MAX_MODULES], const char *kind,
                           struct parts parts, int32_t n_inputs, bool is_gated)
{
    struct weight_source source = {
        .is_gated = is_gated,
        .is_input_major = builder->layer != NO_LAYER && builder->spec->style->is_input_major,
    };
    int32_t n_outputs = 0;
    for (int i = 0; i < MAX_MODULES; i++) {
        if (i == 0 || modules[i])
            source.name[source.n_parts++] = spell_name(builder, modules[i], kind);
        source.n_outputs[source.n_parts - 1] += parts.n_outputs[i];
        n_outputs += parts.n_outputs[i];
    }
    return add_weight(builder, &source, (struct weight_shape){n_outputs, n_inputs});
}

static int32_t add_tensor(struct builder *builder, const char *module, const char *kind, int32_t n_outputs,
                          int32_t n_inputs)
{
    const char *const modules[MAX_MODULES] = {module};
    return add_stacked(builder, modules, kind, (struct parts){{n_outputs}}, n_inputs, false);
}

/* Layers that rotate alike share a table. */
static int32_t find_rope_table(struct builder *builder, const struct rope *rope, int32_t head_dim)
{
    struct program *program = builder->program;
    if (rope->scaling == ROPE_NONE || program->out_of_memory)
        return 0;
    const struct weight_source *source = (const struct weight_source *)builder->sources.data;
    for (int32_t i = 1; i <= program->n_ropes; i++)
        if (program->rope[i].head_dim == head_dim && rope_equal(&source[program->rope[i].frequencies].rope, rope))
            return i;
    struct weight_shape shape = {.n_outputs = head_dim / 2};
    int32_t frequencies = add_weight(builder, &(struct weight_source){.rope = *rope}, shape);
    return program_add_rope(program, (struct rope_table){head_dim, frequencies});
}

/* Ops. Each returns its output. */

static struct value value_of(const struct builder *builder, int32_t value)
{
    return builder->program->out_of_memory ? (struct value){0} : builder->program->value[value];
}

/* The op writes a new value, with the rows of its input. */
static int32_t emit(struct builder *builder, struct op op, int32_t width)
{
    enum row_set rows = op.kind == OP_SELECT ? ROWS_OF_LOGITS
                        : op.input           ? value_of(builder, op.input).rows
                                             : ROWS_OF_TOKENS;
    op.output = program_add_value(builder->program, (struct value){.width = width, .rows = rows});
    program_add_op(builder->program, op);
    return op.output;
}

static int32_t normalize(struct builder *builder, int32_t input, const struct norm_spec *spec)
{
    int32_t width = value_of(builder, input).width;
    struct norm_op norm = {.subtract_mean = spec->is_layer_norm, .epsilon = spec->epsilon};
    norm.weight = add_tensor(builder, spec->name, "weight", width, 0);
    norm.bias = spec->is_layer_norm ? add_tensor(builder, spec->name, "bias", width, 0) : 0;
    return emit(builder, (struct op){.kind = OP_NORM, .input = input, .norm = norm}, width);
}

static struct op linear(struct builder *builder, int32_t input, const struct linear_spec *spec, struct parts parts,
                        enum epilogue epilogue)
{
    int32_t n_inputs = value_of(builder, input).width;
    struct op op = {.kind = OP_LINEAR, .input = input, .linear = {.epilogue = epilogue, .scale = 1}};
    op.linear.matrix = add_stacked(builder, spec->names, "weight", parts, n_inputs, epilogue == EPILOGUE_SWIGLU);
    op.linear.bias = spec->has_bias ? add_stacked(builder, spec->names, "bias", parts, 0, false) : 0;
    return op;
}

static void add_to_residual(struct builder *builder, int32_t input, const struct linear_spec *spec, float scale)
{
    struct op op = linear(builder, input, spec, (struct parts){{builder->spec->d_model}}, EPILOGUE_ADD);
    op.output = builder->residual;
    op.linear.scale = scale;
    program_add_op(builder->program, op);
}

/* Sublayers. */

static void build_attention(struct builder *builder, const struct sublayer_spec *sublayer)
{
    const struct attention_spec *spec = &sublayer->attention;
    int32_t head_dim = spec->head_dim, queries = spec->n_heads * head_dim, keys = spec->n_kv_heads * head_dim;
    int32_t normed = normalize(builder, builder->residual, &sublayer->norm);
    struct op project = linear(builder, normed, &spec->qkv, (struct parts){{queries, keys, keys}}, EPILOGUE_STORE);
    int32_t qkv = emit(builder, project, queries + 2 * keys);

    int32_t cache = program_add_cache(builder->program, (struct cache_shape){spec->n_kv_heads, head_dim});
    struct store_kv_op store = {.cache = cache, .n_heads = spec->n_heads};
    if (spec->query_norm.name) {
        store.query_norm = add_tensor(builder, spec->query_norm.name, "weight", head_dim, 0);
        store.key_norm = add_tensor(builder, spec->key_norm.name, "weight", head_dim, 0);
        store.epsilon = spec->query_norm.epsilon;
    }
    store.rope = find_rope_table(builder, &spec->rope, head_dim);
    program_add_op(builder->program, (struct op){.kind = OP_STORE_KV, .input = qkv, .output = qkv, .store_kv = store});

    /* There is no window here: the config keeps the context inside it. */
    struct attend_op attend = {.cache = cache, .n_heads = spec->n_heads, .scale = spec->scale};
    int32_t attended = emit(builder, (struct op){.kind = OP_ATTEND, .input = qkv, .attend = attend}, queries);
    add_to_residual(builder, attended, &spec->output, sublayer->residual_scale);
}

static void build_mlp(struct builder *builder, const struct sublayer_spec *sublayer)
{
    const struct mlp_spec *spec = &sublayer->mlp;
    bool is_gated = spec->activation == ACTIVATION_SWIGLU;
    struct parts parts = {{spec->width, is_gated ? spec->width : 0}};
    int32_t normed = normalize(builder, builder->residual, &sublayer->norm);
    struct op up = linear(builder, normed, &spec->up, parts, is_gated ? EPILOGUE_SWIGLU : EPILOGUE_GELU);
    add_to_residual(builder, emit(builder, up, spec->width), &spec->down, sublayer->residual_scale);
}

static void build_layer(struct builder *builder, const struct layer_spec *layer)
{
    for (const struct sublayer_spec *sublayer = layer->sublayer; sublayer < layer->sublayer + MAX_SUBLAYERS; sublayer++)
        switch (sublayer->kind) {
        case SUBLAYER_NONE:
            break;
        case SUBLAYER_ATTENTION:
            build_attention(builder, sublayer);
            break;
        case SUBLAYER_MLP:
            build_mlp(builder, sublayer);
            break;
        }
}

static void build_embedding(struct builder *builder)
{
    const struct model_spec *spec = builder->spec;
    struct embed_op embed = {.scale = spec->embedding_scale};
    embed.tokens = add_tensor(builder, spec->style->tokens, "weight", spec->n_vocab, spec->d_model);
    if (spec->style->positions)
        embed.positions = add_tensor(builder, spec->style->positions, "weight", spec->n_positions, spec->d_model);
    builder->built->tokens = embed.tokens;
    builder->residual = emit(builder, (struct op){.kind = OP_EMBED, .embed = embed}, spec->d_model);
}

static void build_head(struct builder *builder)
{
    const struct model_spec *spec = builder->spec;
    int32_t wanted = emit(builder, (struct op){.kind = OP_SELECT, .input = builder->residual}, spec->d_model);
    int32_t normed = normalize(builder, wanted, &spec->final_norm);
    struct linear_spec head = {.names = {spec->style->head}};
    struct op op = linear(builder, normed, &head, (struct parts){{spec->n_vocab}}, EPILOGUE_STORE);
    op.linear.scale = spec->logit_scale;
    builder->built->head = op.linear.matrix;
    builder->program->logits = emit(builder, op, spec->n_vocab);
}

bool model_build(const struct model_spec *spec, struct built_model *built, struct error *error)
{
    *built = (struct built_model){0};
    struct builder builder = {.spec = spec, .built = built, .program = &built->program, .layer = NO_LAYER};
    buffer_append(&builder.sources, &(struct weight_source){0}, sizeof(struct weight_source)); /* weight 0 is none */
    build_embedding(&builder);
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
