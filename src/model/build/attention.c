/* Attention: the usual kind, and the latent kind. */
#include "model/build/emit.h"

/* Layers that rotate alike share a table. */
static int32_t find_rope_table(struct builder *builder, const struct rope *rope, int32_t first)
{
    struct program *program = builder->program;
    if (rope->scaling == ROPE_NONE || program->out_of_memory)
        return 0;
    const struct weight_source *source = (const struct weight_source *)builder->sources.data;
    for (int32_t i = 1; i <= program->n_ropes; i++)
        if (program->rope[i].first == first && rope_equal(source[program->rope[i].frequencies].rope, rope))
            return i;
    struct rope_table table = {
        .width = rope->width,
        .frequencies = add_vector(builder, &(struct weight_source){.rope = rope}),
        .first = first,
        .is_interleaved = rope->is_interleaved,
        .amplitude = rope->amplitude == 1 ? 0 : rope->amplitude,
    };
    return program_add_rope(program, table);
}

static int32_t store_and_attend(struct builder *builder, int32_t heads, struct store_kv_op store,
                                struct attend_op attend, int32_t value_dim)
{
    program_add_op(builder->program, (struct op){OP_STORE_KV, heads, heads, .store_kv = store});
    attend.cache = store.cache;
    attend.n_heads = store.n_heads;
    return emit(builder, (struct op){.kind = OP_ATTEND, .input = heads, .attend = attend}, store.n_heads * value_dim);
}

static int32_t find_cache(struct builder *builder, const struct attention_spec *spec)
{
    struct cache_shape shape = {
        .n_kv_heads = spec->n_kv_heads,
        .head_dim = spec->head_dim,
        .window = spec->window < builder->spec->n_positions ? spec->window : 0,
    };
    int32_t cache = spec->shares_kv ? builder->cache_of[spec->kv_layer] : program_add_cache(builder->program, shape);
    return builder->cache_of[builder->layer] = cache;
}

static struct store_kv_op prepare_heads(struct builder *builder, const struct attention_spec *spec)
{
    struct store_kv_op store = {
        .cache = find_cache(builder, spec),
        .n_heads = spec->n_heads,
        .has_only_queries = spec->shares_kv,
        .normalizes_values = spec->normalizes_values && !spec->shares_kv,
        .query_growth = spec->query_growth,
        .growth_period = spec->growth_period,
    };
    if (spec->query_norm.name) {
        int32_t head_dim = spec->head_dim;
        store.query_norm =
            add_norm_weight(builder, &spec->query_norm, head_dim * (spec->norms_span_heads ? spec->n_heads : 1));
        if (!spec->shares_kv)
            store.key_norm =
                add_norm_weight(builder, &spec->key_norm, head_dim * (spec->norms_span_heads ? spec->n_kv_heads : 1));
        store.epsilon = spec->query_norm.epsilon;
    }
    store.rope = find_rope_table(builder, &spec->rope, 0);
    return store;
}

/* Of a module that holds each head's query and then its gate. */
static struct piece half_of_heads(const struct attention_spec *spec, int32_t half)
{
    int32_t dim = spec->head_dim;
    return (struct piece){spec->qkv.names[0], 2 * spec->n_heads * dim,
                          pick_runs(half * dim, dim, 2 * dim, spec->n_heads)};
}

void build_attention(struct builder *builder, const struct attention_spec *spec, int32_t input, struct sum *sum)
{
    int32_t queries = spec->n_heads * spec->head_dim, keys = spec->shares_kv ? 0 : spec->n_kv_heads * spec->head_dim;
    struct projection qkv = projection_of(&spec->qkv, (struct parts){{queries, keys, keys}}, EPILOGUE_STORE);
    if (spec->is_gated)
        qkv.piece[0] = half_of_heads(spec, 0);
    int32_t heads = project(builder, input, &qkv);
    struct store_kv_op store = prepare_heads(builder, spec);
    struct attend_op attend = {
        .scale = spec->scale,
        .soft_cap = spec->soft_cap,
        .sinks = add_parameter(builder, spec->sinks, NULL, spec->n_heads, TRANSFORM_NONE),
    };
    int32_t attended = store_and_attend(builder, heads, store, attend, spec->head_dim);
    if (spec->is_gated) {
        int32_t gate =
            project(builder, input, &(struct projection){{half_of_heads(spec, 1)}, .has_bias = qkv.has_bias});
        attended = apply_gate(builder, attended, ACTIVATION_SIGMOID, gate);
    }
    add_product(builder, sum, attended, &spec->output);
}

/* Latent attention caches one short vector for each position, from which a matrix would make every head's key and
 * value. That matrix is never applied to the cache. Its key half turns each query into the latent's space, and its
 * value half follows the attention, so all heads share one KV head:
 *
 *     query h = | plain query h × keys' matrix h | RoPE query h |
 *     key     = | latent                         | RoPE key     |        value = the latent
 *
 * Prompts use the same form as decoding, or their bits would differ. */

static int32_t join(struct builder *builder, int32_t left, int32_t right, int32_t n_segments)
{
    struct op op = {.kind = OP_JOIN, .input = left, .other = right, .join = {n_segments}};
    return emit(builder, op, width_of(builder, left) + width_of(builder, right));
}

/* Each head's segment times its own half of the expanding matrix: that of the keys backwards, or that of the values. */
static int32_t multiply_heads(struct builder *builder, const struct latent_spec *spec, int32_t input, bool by_keys)
{
    int32_t period = spec->plain_dim + spec->value_dim;
    const char *name = spell_name(builder, "kv_b_proj", "weight");
    struct op op = {.kind = OP_LINEAR, .input = input, .linear = {.scale = 1, .n_stacked = spec->n_heads}};
    op.linear.matrix = builder->program->n_weights + 1;
    for (int32_t head = 0; head < spec->n_heads; head++) {
        struct pick rows = by_keys ? pick_range(head * period, spec->plain_dim)
                                   : pick_range(head * period + spec->plain_dim, spec->value_dim);
        struct slice part = slice_of_outputs(name, spec->n_heads * period, rows, spec->latent_dim, false);
        add_matrix(builder, &(struct weight_source){.n_parts = 1, .part = {part}, .is_input_major = by_keys});
    }
    return emit_linear(builder, op);
}

static int32_t project_query_part(struct builder *builder, const struct latent_spec *spec, int32_t input, int32_t first,
                                  int32_t count)
{
    int32_t period = spec->plain_dim + spec->rope_dim;
    struct piece piece = {spec->query_rank ? "q_b_proj" : "q_proj", spec->n_heads * period,
                          pick_runs(first, count, period, spec->n_heads)};
    return project(builder, input, &(struct projection){.piece = {piece}});
}

static int32_t project_key_part(struct builder *builder, const struct latent_spec *spec, int32_t input,
                                struct pick outputs)
{
    struct piece piece = {"kv_a_proj_with_mqa", spec->latent_dim + spec->rope_dim, outputs};
    return project(builder, input, &(struct projection){{piece}, .has_bias = spec->has_bias});
}

void build_latent_attention(struct builder *builder, const struct latent_spec *spec, int32_t input, struct sum *sum)
{
    builder->module = spec->module;
    int32_t for_queries = input;
    if (spec->query_rank) {
        struct projection narrow = {{whole_module("q_a_proj", spec->query_rank)}, .has_bias = spec->has_bias};
        for_queries = project(builder, input, &narrow);
        for_queries = normalize(builder, for_queries, &(struct norm_spec){"q_a_layernorm", .epsilon = spec->epsilon});
    }
    int32_t queries = project_query_part(builder, spec, for_queries, 0, spec->plain_dim);
    queries = multiply_heads(builder, spec, queries, true);
    int32_t latent = project_key_part(builder, spec, input, pick_range(0, spec->latent_dim));
    latent = normalize(builder, latent, &(struct norm_spec){"kv_a_layernorm", .epsilon = spec->epsilon});
    int32_t plain = join(builder, queries, latent, 1);

    int32_t turning_queries = project_query_part(builder, spec, for_queries, spec->plain_dim, spec->rope_dim);
    int32_t turning_key = project_key_part(builder, spec, input, pick_range(spec->latent_dim, spec->rope_dim));
    int32_t heads = join(builder, plain, join(builder, turning_queries, turning_key, 1), spec->n_heads + 1);

    struct cache_shape shape = {
        .n_kv_heads = 1, .head_dim = spec->latent_dim + spec->rope_dim, .latent_dim = spec->latent_dim};
    struct store_kv_op store = {.cache = program_add_cache(builder->program, shape), .n_heads = spec->n_heads};
    store.rope = find_rope_table(builder, &spec->rope, spec->latent_dim);
    int32_t attended =
        store_and_attend(builder, heads, store, (struct attend_op){.scale = spec->scale}, spec->latent_dim);
    attended = multiply_heads(builder, spec, attended, false);
    add_product(builder, sum, attended, &(struct linear_spec){{"o_proj"}, spec->has_bias});
}
