#include "tests/kernels/forward/programs.h"

#include <math.h>

#include "model/build/builder.h"
#include "support/unit.h"

/* No checkpoint is read, so any name will do. */
#define NAME "toy"

static struct layer_spec toy_layer(enum toy_style style, struct toy_shape shape)
{
    bool is_gpt2 = style == TOY_GPT2;
    struct norm_spec norm = {NAME, is_gpt2, .epsilon = 1e-5f},
                     head_norm = {style == TOY_QWEN ? NAME : NULL, .epsilon = 1e-6f};
    struct linear_spec linear = {{NAME}, .has_bias = is_gpt2};
    struct attention_spec attention = {
        .n_heads = shape.n_heads,
        .n_kv_heads = shape.n_kv_heads,
        .head_dim = shape.head_dim,
        .scale = 1.0f / sqrtf((float)shape.head_dim),
        .rope = {is_gpt2 ? ROPE_NONE : ROPE_PLAIN, shape.head_dim, .amplitude = 1, .theta = 10000},
        .qkv = linear,
        .output = linear,
        .query_norm = head_norm,
        .key_norm = head_norm,
    };
    struct mlp_spec mlp = {shape.d_ffn, is_gpt2 ? MLP_GELU : MLP_SWIGLU, .up = linear, .down = linear};
    return (struct layer_spec){.sublayer = {
                                   {SUBLAYER_ATTENTION, norm, .residual_scale = 1, .attention = attention},
                                   {SUBLAYER_MLP, norm, .residual_scale = 1, .mlp = mlp},
                               }};
}

/* Layers 0 and 4 share a RoPE table, with two others in use between them, one of the same size. Layer 2 has no RoPE,
 * and layer 3 no MLP. The groups have 3, 1, 20, 2 and 3 heads. */
static struct layer_spec mixed_layer(struct toy_shape shape, int32_t index)
{
    static const struct {
        enum toy_style style;
        int32_t more_ffn, n_heads, n_kv_heads, head_dim;
        float theta, residual_scale;
    } layers[] = {
        {TOY_LLAMA, 0, 3, 1, 16, 10000, 0.5f}, {TOY_QWEN, 48, 2, 2, 48, 500, 0.25f}, {TOY_GPT2, 16, 20, 1, 16, 0, 0.3f},
        {TOY_LLAMA, 0, 4, 2, 16, 50, 1},       {TOY_QWEN, 8, 6, 2, 16, 10000, 0.4f},
    };
    size_t i = (size_t)index % COUNT_OF(layers);
    shape.d_ffn += layers[i].more_ffn;
    shape.n_heads = layers[i].n_heads;
    shape.n_kv_heads = layers[i].n_kv_heads;
    shape.head_dim = layers[i].head_dim;
    struct layer_spec layer = toy_layer(layers[i].style, shape);
    layer.sublayer[0].attention.rope.theta = layers[i].theta;
    layer.sublayer[0].attention.scale /= 4;
    layer.sublayer[0].residual_scale = layer.sublayer[1].residual_scale = layers[i].residual_scale;
    if (i == 3)
        layer.sublayer[1].kind = SUBLAYER_NONE;
    return layer;
}

static const struct norm_spec toy_norm = {NAME, .epsilon = 1e-5f};

static void set_experts(struct sublayer_spec *sublayer, int32_t index)
{
    static const enum mlp_activation activations[] = {MLP_CLAMPED_SWIGLU, MLP_GEGLU, MLP_SQUARED_RELU, MLP_SWIGLU};
    struct experts_spec experts = {
        .n_experts = 6,
        .n_chosen = 2 + index % 2,
        .router = {.linear.names = {NAME}, .renormalizes = index != 3},
        .module = NAME,
        .expert = {sublayer->mlp.width, .activation = activations[index]},
        .stacked = {.up = NAME, .down = NAME},
        .shared = index > 0 ? sublayer->mlp : (struct mlp_spec){0},
    };
    if (index == 0) {
        experts.expert.limit = 1.5f;
        experts.expert.alpha = 1.7f;
        experts.stacked.up_bias = experts.stacked.down_bias = NAME;
    } else if (index == 1) {
        experts.router.norm = experts.own_norm = experts.routed_norm = experts.shared_norm = sublayer->post_norm =
            toy_norm;
        experts.router.expert_scales = NAME;
    } else if (index == 2) {
        experts.router = (struct router_spec){.linear.names = {NAME},
                                              .is_sigmoid = true,
                                              .n_groups = 3,
                                              .n_open_groups = 2,
                                              .scale = 0.5f,
                                              .correction = NAME};
        experts.latent_width = 24;
        experts.to_latent.names[0] = experts.from_latent.names[0] = NAME;
    } else {
        experts.shared_gate = NAME;
    }
    sublayer->kind = SUBLAYER_EXPERTS;
    sublayer->experts = experts;
}

/* Layer 3 reads the KV of layer 0, whose window spans two splits of keys. That of layer 1 is within two blocks. */
static struct layer_spec sparse_layer(struct toy_shape shape, int32_t index)
{
    struct layer_spec layer = toy_layer(index == 1 ? TOY_QWEN : TOY_LLAMA, shape);
    struct sublayer_spec *mixer = &layer.sublayer[0];
    struct attention_spec *attention = &mixer->attention;
    attention->scale /= 4;
    if (index == 0) {
        attention->window = 271;
        attention->sinks = NAME;
        attention->rope.width /= 2;
        attention->rope.amplitude = 1.2f;
    } else if (index == 1) {
        attention->window = 7;
        attention->soft_cap = 2;
        attention->norms_span_heads = attention->normalizes_values = true;
        mixer->post_norm = mixer->norm;
        mixer->norm.name = NULL;
        layer.sublayer[2] = (struct sublayer_spec){SUBLAYER_LAYER_INPUT, .post_norm = toy_norm,
                                                   .mlp = {16, .up.names = {NAME}, .down.names = {NAME}}};
        layer.factor = NAME;
    } else if (index == 2) {
        mixer->kind = SUBLAYER_LATENT_ATTENTION;
        mixer->latent =
            (struct latent_spec){NAME,
                                 .n_heads = 3,
                                 .plain_dim = 16,
                                 .rope_dim = 16,
                                 .value_dim = 16,
                                 .latent_dim = 32,
                                 .query_rank = 24,
                                 .scale = 0.05f,
                                 .epsilon = 1e-6f,
                                 .rope = {ROPE_PLAIN, 16, .is_interleaved = true, .amplitude = 1, .theta = 100}};
    } else {
        attention->shares_kv = true;
        attention->query_growth = 0.1f;
        attention->growth_period = 9;
    }
    set_experts(&layer.sublayer[1], index);
    return layer;
}

static struct layer_spec hybrid_layer(struct toy_shape shape, int32_t index)
{
    static const enum sublayer_kind kinds[] = {SUBLAYER_SHORT_CONV, SUBLAYER_ATTENTION, SUBLAYER_MAMBA,
                                               SUBLAYER_GATED_DELTA};
    struct layer_spec layer = toy_layer(TOY_QWEN, shape);
    struct sublayer_spec *mixer = &layer.sublayer[0];
    mixer->kind = kinds[index];
    mixer->residual_scale = 0.3f;
    if (mixer->kind == SUBLAYER_ATTENTION) {
        mixer->attention.is_gated = true;
        mixer->attention.qkv = (struct linear_spec){.names = {NAME, NAME, NAME}};
    } else {
        mixer->recurrent = (struct recurrent_spec){NAME,
                                                   .n_taps = index ? 4 : 2,
                                                   .has_conv_bias = index == 2,
                                                   .n_heads = 4,
                                                   .n_key_heads = 2,
                                                   .key_dim = 16,
                                                   .value_dim = index == 2 ? 16 : 32,
                                                   .epsilon = 1e-5f};
    }
    return layer;
}

static struct layer_spec layer_for(enum toy_style style, struct toy_shape shape, int32_t index)
{
    if (style == TOY_SPARSE || style == TOY_HYBRID)
        return (style == TOY_SPARSE ? sparse_layer : hybrid_layer)(shape, index % 4);
    return style == TOY_MIXED ? mixed_layer(shape, index) : toy_layer(style, shape);
}

struct program toy_program(enum toy_style style, struct toy_shape shape, int32_t n_positions)
{
    struct checkpoint_style names = {"", NAME, NAME, NAME, .positions = style == TOY_GPT2 ? NAME : NULL};
    struct model_spec spec = {
        .style = &names,
        .n_vocab = shape.n_vocab,
        .d_model = shape.d_model,
        .n_positions = n_positions,
        .embedding_scale = style == TOY_MIXED ? 6 : 1,
        .logit_scale = style == TOY_MIXED ? 0.7f : 1,
        .final_norm = {NAME, style == TOY_GPT2, .epsilon = 1e-5f},
        .n_layers = shape.n_layers,
    };
    spec.layer = arena_alloc(&spec.arena, shape.n_layers, sizeof *spec.layer);
    assert_non_null(spec.layer);
    for (int32_t i = 0; i < shape.n_layers; i++)
        spec.layer[i] = layer_for(style, shape, i);
    if (style == TOY_SPARSE) {
        spec.layer_inputs = (struct layer_inputs_spec){16, shape.n_vocab, NAME, NAME, toy_norm};
        spec.logit_cap = 4;
    }
    struct built_model built;
    struct error error;
    if (!model_build(&spec, &built, &error))
        fail_msg("%s", error.message);
    arena_free(&spec.arena);
    arena_free(&built.arena);
    return built.program;
}

int32_t add_given(struct program *program, struct value value)
{
    value.is_given = true;
    return program_add_value(program, value);
}

int32_t add_weight(struct program *program, int32_t n_outputs, int32_t n_inputs)
{
    return program_add_weight(program, (struct weight_shape){n_outputs, n_inputs});
}

int32_t add_embed(struct program *program, int32_t n_rows, int32_t width, bool has_positions, float scale)
{
    struct op op = {OP_EMBED, .output = add_given(program, (struct value){.width = width}), .embed.scale = scale};
    op.embed.tokens = add_weight(program, n_rows, width);
    op.embed.positions = has_positions ? add_weight(program, n_rows, width) : 0;
    return program_add_op(program, op);
}

int32_t add_norm(struct program *program, struct value input, bool is_layer_norm)
{
    struct op op = {OP_NORM, add_given(program, input), .norm = {.subtract_mean = is_layer_norm, .epsilon = 0.01f}};
    op.output = add_given(program, (struct value){input.width, input.rows, .is_multiplied = true});
    op.norm.weight = add_weight(program, input.width, 0);
    op.norm.bias = is_layer_norm ? add_weight(program, input.width, 0) : 0;
    return program_add_op(program, op);
}

int32_t add_linear(struct program *program, int32_t n_inputs, struct value output, enum epilogue epilogue,
                   bool has_bias, float scale)
{
    int32_t n_outputs = epilogue_is_gated(epilogue) ? 2 * output.width : output.width;
    struct op op = {OP_LINEAR, .linear = {.epilogue = epilogue, .scale = scale}};
    op.input = add_given(program, (struct value){.width = n_inputs, .rows = output.rows});
    op.output = add_given(program, output);
    op.linear.matrix = add_weight(program, n_outputs, n_inputs);
    op.linear.bias = has_bias ? add_weight(program, n_outputs, 0) : 0;
    return program_add_op(program, op);
}

struct program attention_program(int32_t n_heads, int32_t n_kv_heads, int32_t head_dim, float scale,
                                 bool prepares_heads)
{
    struct program program = {0};
    program_add_cache(&program, (struct cache_shape){1, .head_dim = 32});
    int32_t cache = program_add_cache(&program, (struct cache_shape){n_kv_heads, .head_dim = head_dim});
    int32_t qkv = add_given(&program, (struct value){.width = (n_heads + 2 * n_kv_heads) * head_dim});
    struct store_kv_op store = {.cache = cache, .n_heads = n_heads};
    if (prepares_heads) {
        store.query_norm = add_weight(&program, head_dim, 0);
        store.key_norm = add_weight(&program, head_dim, 0);
        store.epsilon = 0.01f;
        store.rope = program_add_rope(
            &program, (struct rope_table){head_dim, .frequencies = add_weight(&program, head_dim / 2, 0)});
    }
    program_add_op(&program, (struct op){OP_STORE_KV, qkv, qkv, .store_kv = store});
    int32_t attended = add_given(&program, (struct value){.width = n_heads * head_dim, .is_multiplied = true});
    program_add_op(&program, (struct op){OP_ATTEND, qkv, attended, .attend = {cache, n_heads, .scale = scale}});
    return program;
}
