/* LFM2: Qwen3 under other names, with a short convolution in place of most attention. */
#include "model/families/family.h"

/* The stated width may stand for one and a half times the real one, before that is scaled and rounded up. */
static int32_t adjust_width(struct keys keys, int32_t stated)
{
    bool adjusts = keys_flag(keys, "block_auto_adjust_ff_dim", true);
    int32_t multiple = read_width(keys, "block_multiple_of", 256), width = 2 * stated / 3;
    double scaled = width * keys_number(keys, "block_ffn_dim_multiplier", 1);
    if (!adjusts || keys_is_null(keys, "block_ffn_dim_multiplier"))
        return adjusts ? width : stated;
    if (scaled >= 1 && scaled <= MAX_WIDTH)
        return (int32_t)round_up((int32_t)scaled, multiple);
    keys_refuse(keys, "block_ffn_dim_multiplier", keys_get(keys, "block_ffn_dim_multiplier"),
                "it must give a width from 1 to %d", MAX_WIDTH);
    return stated;
}

static void describe(struct keys keys, struct model_spec *spec)
{
    describe_llama(keys, spec);
    if (!keys_flag(keys, "block_use_swiglu", true) || !keys_flag(keys, "use_pos_enc", true))
        keys_refuse(keys, "block_use_swiglu or use_pos_enc", json_false(), "both must be true");
    spec->final_norm.name = "embedding_norm";
    add_head_norms(spec, "self_attn.q_layernorm", "self_attn.k_layernorm");
    struct recurrent_spec conv = {.module = "conv", .n_taps = read_taps(keys, "conv_L_cache", 3)};
    conv.has_bias = conv.has_conv_bias = keys_flag(keys, "conv_bias", false);
    for (int32_t i = 0; i < spec->n_layers; i++) {
        spec->layer[i].sublayer[0].norm.name = "operator_norm";
        spec->layer[i].sublayer[1].norm.name = "ffn_norm";
        spec_attention(spec, i)->output.names[0] = "self_attn.out_proj";
        *spec_mlp(spec, i) = (struct mlp_spec){
            .width = adjust_width(keys, spec_mlp(spec, i)->width),
            .activation = MLP_SWIGLU,
            .up.names = {"feed_forward.w1", "feed_forward.w3"},
            .down.names = {"feed_forward.w2"},
        };
        if (read_layer_is_recurrent(keys, i, !read_layer_is_listed(keys, "full_attn_idxs", i, true)))
            spec_set_recurrent(spec, i, SUBLAYER_SHORT_CONV, conv);
    }
}

static const struct key_default defaults[] = {
    {"max_position_embeddings", 128000},
    {"num_key_value_heads", 8},
    {"rms_norm_eps", 1e-5},
    {"rope_theta", 1e6},
    {"tie_word_embeddings", true},
    {0},
};

static const struct key_alias aliases[] = {
    {"rms_norm_eps", "norm_eps"},
    {"intermediate_size", "block_ff_dim"},
    {"tie_word_embeddings", "tie_embedding"},
    {0},
};

static const char *const harmless[] = {"block_dim",
                                       "block_mlp_init_scale",
                                       "block_norm_eps",
                                       "block_out_init_scale",
                                       "block_use_xavier_init",
                                       "conv_dim",
                                       "conv_dim_out",
                                       "conv_use_xavier_init",
                                       "num_heads",
                                       NULL};

const struct family lfm2_family = {
    .model_type = "lfm2",
    .describe = describe,
    .defaults = defaults,
    .aliases = aliases,
    .harmless = harmless,
    .layer_types = (const char *const[]){"conv", NULL},
};
