/* Gemma 2: Llama, with norms of 1 + weight on both sides of each sublayer, GeGLU, a scaled embedding, soft caps on the
 * scores and the logits, and a window in every other layer. */
#include <math.h>

#include "model/families/family.h"

void describe_gemma(struct keys keys, struct model_spec *spec)
{
    expect_gelu(keys, "hidden_activation");
    const json_t *both_ways = keys_get(keys, "use_bidirectional_attention");
    if (both_ways && !json_is_false(both_ways) && !json_is_text(both_ways, "vision"))
        keys_refuse(keys, "use_bidirectional_attention", both_ways, "only causal attention is supported");
    describe_llama_frame(keys, spec);
    spec->embedding_scale = (float)sqrt(spec->d_model);
    spec->logit_cap = keys_optional(keys, "final_logit_softcapping");
    spec->final_norm.adds_one = true;
    for (int32_t i = 0; i < spec->n_layers; i++) {
        struct sublayer_spec *attention = &spec->layer[i].sublayer[0], *mlp = attention + 1;
        attention->norm = spec_norm(spec, "input_layernorm");
        attention->post_norm = spec_norm(spec, "post_attention_layernorm");
        attention->attention.scale = (float)(1 / sqrt((double)keys_positive(keys, "query_pre_attn_scalar", 256)));
        mlp->norm = spec_norm(spec, "pre_feedforward_layernorm");
        mlp->post_norm = spec_norm(spec, "post_feedforward_layernorm");
        mlp->mlp.activation = MLP_GEGLU;
    }
}

static void describe(struct keys keys, struct model_spec *spec)
{
    describe_gemma(keys, spec);
    if (spec->n_layers == 0)
        return;
    struct rope rope = read_model_rope(keys, spec, spec_attention(spec, 0)->head_dim);
    int32_t window = read_window(keys, 4096);
    for (int32_t i = 0; i < spec->n_layers; i++) {
        struct attention_spec *attention = spec_attention(spec, i);
        attention->rope = rope;
        attention->soft_cap = keys_optional(keys, "attn_logit_softcapping");
        attention->window = read_layer_slides(keys, i, i % 2 == 0) ? window : 0;
    }
}

static const struct key_default defaults[] = {
    {"max_position_embeddings", 8192},
    {"num_key_value_heads", 4},
    {"head_dim", 256},
    {"tie_word_embeddings", true},
    {"final_logit_softcapping", 30},
    {"attn_logit_softcapping", 50},
    {0},
};

const struct family gemma2_family = {
    .model_type = "gemma2",
    .describe = describe,
    .defaults = defaults,
    .harmless = (const char *const[]){"hidden_act", "sliding_window_size", NULL},
};
