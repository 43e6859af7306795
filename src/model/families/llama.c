/* Llama: RMSNorm before each sublayer, grouped-query attention with RoPE, and SwiGLU. Most families descend from it. */
#include <math.h>

#include "model/families/family.h"

const struct checkpoint_style llama_style = {
    .prefix = "model.",
    .layers = "layers",
    .tokens = "embed_tokens",
    .head = "lm_head",
    .unused = {"rotary_emb.inv_freq"},
};

static struct attention_spec describe_attention(struct keys keys, const struct model_spec *spec)
{
    bool has_bias = keys_flag(keys, "attention_bias", false);
    struct attention_spec attention = {
        .n_heads = keys_size(keys, "num_attention_heads", REQUIRED, MAX_HEADS),
        .qkv = {{"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"}, has_bias},
        .output = {{"self_attn.o_proj"}, has_bias},
    };
    attention.n_kv_heads = read_kv_heads(keys, attention.n_heads);
    attention.head_dim = read_head_dim(keys, "head_dim", MAX(spec->d_model / attention.n_heads, 1));
    attention.scale = (float)(1 / sqrt(attention.head_dim));
    return attention;
}

static struct mlp_spec describe_mlp(struct keys keys)
{
    bool has_bias = keys_flag(keys, "mlp_bias", false);
    return (struct mlp_spec){
        .width = read_width(keys, "intermediate_size", REQUIRED),
        .activation = MLP_SWIGLU,
        .up = {{"mlp.gate_proj", "mlp.up_proj"}, has_bias},
        .down = {{"mlp.down_proj"}, has_bias},
    };
}

void describe_llama_frame(struct keys keys, struct model_spec *spec)
{
    float epsilon = keys_positive(keys, "rms_norm_eps", 1e-6f);
    spec->style = &llama_style;
    spec->n_vocab = keys_size(keys, "vocab_size", REQUIRED, MAX_VOCAB);
    spec->d_model = read_width(keys, "hidden_size", REQUIRED);
    spec->n_positions = keys_size(keys, "max_position_embeddings", 2048, MAX_POSITIONS);
    spec->embedding_scale = spec->logit_scale = 1;
    spec->final_norm = (struct norm_spec){"norm", .epsilon = epsilon};
    spec->is_tied = keys_flag(keys, "tie_word_embeddings", false);

    struct sublayer_spec attention = {
        .kind = SUBLAYER_ATTENTION,
        .norm = {"input_layernorm", .epsilon = epsilon},
        .residual_scale = 1,
        .attention = describe_attention(keys, spec),
    };
    struct sublayer_spec mlp = {
        .kind = SUBLAYER_MLP,
        .norm = {"post_attention_layernorm", .epsilon = epsilon},
        .residual_scale = 1,
        .mlp = describe_mlp(keys),
    };
    int32_t n_layers = keys_size(keys, "num_hidden_layers", REQUIRED, MAX_LAYERS);
    spec_repeat_layer(keys, spec, n_layers, (struct layer_spec){.sublayer = {attention, mlp}});
}

void describe_llama(struct keys keys, struct model_spec *spec)
{
    expect_silu(keys, "hidden_act");
    describe_llama_frame(keys, spec);
    if (spec->n_layers == 0)
        return;
    struct rope rope = read_model_rope(keys, spec, spec_attention(spec, 0)->head_dim);
    for (int32_t i = 0; i < spec->n_layers; i++)
        spec_attention(spec, i)->rope = rope;
}

/* Llama has no window, but models that were converted to it from Mistral keep the key. Libraries disagree on what lies
 * past it, so the context ends there. */
static void describe(struct keys keys, struct model_spec *spec)
{
    describe_llama(keys, spec);
    int32_t window = read_window(keys, 0);
    spec->n_positions = window ? MIN(spec->n_positions, window) : spec->n_positions;
}

const struct family llama_family = {.model_type = "llama", .describe = describe};
