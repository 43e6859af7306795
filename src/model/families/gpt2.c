/* GPT-2: learned positions, LayerNorm before each sublayer, GELU, and biases everywhere. */
#include <math.h>

#include "model/families/family.h"

static const struct checkpoint_style style = {
    .prefix = "transformer.",
    .layers = "h",
    .tokens = "wte",
    .head = "lm_head",
    .positions = "wpe",
    .unused = {".attn.bias", ".attn.masked_bias"},
    .is_input_major = true,
};

static struct attention_spec describe_attention(struct keys keys, int32_t d_model)
{
    int32_t n_heads = keys_size(keys, "n_head", REQUIRED, MAX_HEADS);
    int32_t head_dim = read_head_dim(keys, "head_dim", MAX(d_model / n_heads, 1));
    return (struct attention_spec){
        .n_heads = n_heads,
        .n_kv_heads = n_heads,
        .head_dim = head_dim,
        .scale = keys_flag(keys, "scale_attn_weights", true) ? (float)(1 / sqrt(head_dim)) : 1,
        .qkv = {{"attn.c_attn"}, .has_bias = true},
        .output = {{"attn.c_proj"}, .has_bias = true},
    };
}

static void describe(struct keys keys, struct model_spec *spec)
{
    expect_gelu(keys, "activation_function");
    float epsilon = keys_positive(keys, "layer_norm_epsilon", 1e-5f);
    spec->style = &style;
    spec->n_vocab = keys_size(keys, "vocab_size", REQUIRED, MAX_VOCAB);
    spec->d_model = read_width(keys, "n_embd", REQUIRED);
    spec->n_positions = keys_size(keys, "n_positions", 1024, MAX_POSITIONS);
    spec->embedding_scale = spec->logit_scale = 1;
    spec->final_norm = (struct norm_spec){"ln_f", .is_layer_norm = true, .epsilon = epsilon};
    spec->is_tied = keys_flag(keys, "tie_word_embeddings", true);

    struct sublayer_spec attention = {
        .kind = SUBLAYER_ATTENTION,
        .norm = {"ln_1", .is_layer_norm = true, .epsilon = epsilon},
        .residual_scale = 1,
        .attention = describe_attention(keys, spec->d_model),
    };
    struct sublayer_spec mlp = {
        .kind = SUBLAYER_MLP,
        .norm = {"ln_2", .is_layer_norm = true, .epsilon = epsilon},
        .residual_scale = 1,
        .mlp.width = read_width(keys, "n_inner", 4 * spec->d_model),
        .mlp.activation = MLP_GELU,
        .mlp.up = {{"mlp.c_fc"}, .has_bias = true},
        .mlp.down = {{"mlp.c_proj"}, .has_bias = true},
    };
    int32_t n_layers = keys_size(keys, "n_layer", REQUIRED, MAX_LAYERS);
    spec_repeat_layer(keys, spec, n_layers, (struct layer_spec){.sublayer = {attention, mlp}});
    if (keys_flag(keys, "scale_attn_by_inverse_layer_idx", false))
        for (int32_t i = 0; i < spec->n_layers; i++)
            spec_attention(spec, i)->scale /= (float)(i + 1);
}

static const char *const harmless[] = {"n_ctx",
                                       "n_special",
                                       "predict_special_tokens",
                                       "reorder_and_upcast_attn",
                                       "attn_pdrop",
                                       "embd_pdrop",
                                       "resid_pdrop",
                                       "summary_activation",
                                       "summary_first_dropout",
                                       "summary_proj_to_labels",
                                       "summary_type",
                                       "summary_use_proj",
                                       NULL};

static const struct key_alias aliases[] = {
    {"n_embd", "hidden_size"},
    {"n_positions", "max_position_embeddings"},
    {"n_head", "num_attention_heads"},
    {"n_layer", "num_hidden_layers"},
    {0},
};

const struct family gpt2_family = {
    .model_type = "gpt2", .describe = describe, .aliases = aliases, .harmless = harmless};
