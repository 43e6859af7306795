/* Nemotron-H: each layer is one sublayer, which is Mamba-2, attention without RoPE, an MLP with a squared ReLU, or
 * experts of that kind with DeepSeek's routing. */
#include <math.h>

#include "model/families/family.h"

static const struct checkpoint_style style = {
    .prefix = "backbone.",
    .layers = "layers",
    .tokens = "embeddings",
    .head = "lm_head",
};

static struct recurrent_spec describe_mamba(struct keys keys, float epsilon)
{
    expect_silu(keys, "mamba_hidden_act");
    struct recurrent_spec mamba = {
        .module = "mixer",
        .n_heads = keys_size(keys, "mamba_num_heads", 128, MAX_HEADS),
        .key_dim = read_scan_dim(keys, "ssm_state_size", 128),
        .value_dim = read_scan_dim(keys, "mamba_head_dim", 64),
        .n_taps = read_taps(keys, "conv_kernel", 4),
        .has_bias = keys_flag(keys, "use_bias", false),
        .has_conv_bias = keys_flag(keys, "use_conv_bias", true),
        .epsilon = epsilon,
    };
    mamba.n_key_heads = read_divisor(keys, "n_groups", 8, mamba.n_heads);
    read_step_limits(keys, &mamba);
    return mamba;
}

static struct attention_spec describe_attention(struct keys keys)
{
    struct attention_spec attention = {
        .n_heads = keys_size(keys, "num_attention_heads", 32, MAX_HEADS),
        .head_dim = read_head_dim(keys, "head_dim", 128),
        .qkv.names = {"mixer.q_proj", "mixer.k_proj", "mixer.v_proj"},
        .output.names = {"mixer.o_proj"},
    };
    attention.n_kv_heads = read_kv_heads(keys, attention.n_heads);
    attention.scale = (float)(1 / sqrt(attention.head_dim));
    return attention;
}

static struct mlp_spec describe_mlp(struct keys keys, const char *width_key, const char *up, const char *down)
{
    keys_expect(keys, "mlp_hidden_act", (const char *const[]){"relu2", NULL});
    bool has_bias = keys_flag(keys, "mlp_bias", false);
    return (struct mlp_spec){read_width(keys, width_key, REQUIRED), MLP_SQUARED_RELU, .up = {{up}, has_bias},
                             .down = {{down}, has_bias}};
}

static struct experts_spec describe_experts(struct keys keys)
{
    struct experts_spec experts = read_experts(keys, "n_routed_experts", "moe_intermediate_size");
    read_sigmoid_router(keys, &experts);
    experts.module = "mixer.experts";
    experts.expert =
        (struct mlp_spec){experts.expert.width, MLP_SQUARED_RELU, .up.names = {"up_proj"}, .down.names = {"down_proj"}};
    experts.stacked.up = "up_proj";
    experts.router.linear.names[0] = "mixer.gate";
    experts.router.correction = "mixer.gate.e_score_correction_bias";
    experts.shared = describe_mlp(keys, "moe_shared_expert_intermediate_size", "mixer.shared_experts.up_proj",
                                  "mixer.shared_experts.down_proj");
    if (keys_get(keys, "moe_latent_size")) {
        experts.latent_width = read_width(keys, "moe_latent_size", REQUIRED);
        experts.to_latent = (struct linear_spec){{"mixer.fc1_latent_proj"}, experts.shared.up.has_bias};
        experts.from_latent = (struct linear_spec){{"mixer.fc2_latent_proj"}, experts.shared.up.has_bias};
    }
    return experts;
}

/* As its letter in `hybrid_override_pattern`. */
static char read_layer_letter(struct keys keys, int32_t layer)
{
    const json_t *type = read_layer_entry(keys, "layer_types", layer);
    if (!type)
        return json_string_value(keys_get(keys, "hybrid_override_pattern"))[layer];
    if (read_layer_is_recurrent(keys, layer, false))
        return 'M';
    return (char)(json_is_text(type, "moe") ? 'E' : json_is_text(type, "mlp") ? '-' : '*');
}

static void describe_layer(struct keys keys, char letter, struct sublayer_spec *sublayer)
{
    if (letter == 'M') {
        sublayer->kind = SUBLAYER_MAMBA;
        sublayer->recurrent = describe_mamba(keys, sublayer->norm.epsilon);
    } else if (letter == '*') {
        sublayer->kind = SUBLAYER_ATTENTION;
        sublayer->attention = describe_attention(keys);
    } else if (letter == '-') {
        sublayer->kind = SUBLAYER_MLP;
        sublayer->mlp = describe_mlp(keys, "intermediate_size", "mixer.up_proj", "mixer.down_proj");
    } else if (letter == 'E') {
        sublayer->kind = SUBLAYER_EXPERTS;
        sublayer->experts = describe_experts(keys);
    } else {
        keys_refuse(keys, "hybrid_override_pattern", keys_get(keys, "hybrid_override_pattern"),
                    "its letters must be M, E, * and -");
    }
}

static void describe(struct keys keys, struct model_spec *spec)
{
    spec->style = &style;
    spec->n_vocab = keys_size(keys, "vocab_size", REQUIRED, MAX_VOCAB);
    spec->d_model = read_width(keys, "hidden_size", REQUIRED);
    spec->n_positions = keys_size(keys, "max_position_embeddings", 4096, MAX_POSITIONS);
    spec->embedding_scale = spec->logit_scale = 1;
    spec->final_norm = (struct norm_spec){"norm_f", .epsilon = keys_positive(keys, "layer_norm_epsilon", 1e-5f)};
    spec->is_tied = keys_flag(keys, "tie_word_embeddings", false);

    const json_t *types = keys_get(keys, "layer_types"), *pattern = keys_get(keys, "hybrid_override_pattern");
    size_t n_layers = types ? json_array_size(types) : json_string_length(pattern);
    if (n_layers < 1 || n_layers > MAX_LAYERS) {
        keys_refuse(keys, types ? "layers_block_type" : "hybrid_override_pattern", types ? types : pattern,
                    "it must list from 1 to %d layers", MAX_LAYERS);
        return;
    }
    struct sublayer_spec mixer = {.norm = spec_norm(spec, "norm"), .residual_scale = 1};
    spec_repeat_layer(keys, spec, (int32_t)n_layers, (struct layer_spec){.sublayer = {mixer}});
    for (int32_t i = 0; i < spec->n_layers; i++)
        describe_layer(keys, read_layer_letter(keys, i), &spec->layer[i].sublayer[0]);
}

static const struct key_alias aliases[] = {
    {"layer_types", "layers_block_type"},  {"n_routed_experts", "num_local_experts"},
    {"head_dim", "attention_head_dim"},    {"n_groups", "mamba_n_groups"},
    {"conv_kernel", "mamba_d_conv"},       {"use_conv_bias", "mamba_conv_bias"},
    {"time_step_limit", "mamba_dt_limit"}, {0},
};

/* Among them are the sizes of the kinds of layer that a model may lack. */
static const char *const harmless[] = {"num_hidden_layers",
                                       "intermediate_size",
                                       "moe_intermediate_size",
                                       "moe_shared_expert_intermediate_size",
                                       "n_routed_experts",
                                       "n_shared_experts",
                                       "num_experts_per_tok",
                                       "n_group",
                                       "topk_group",
                                       "norm_topk_prob",
                                       "routed_scaling_factor",
                                       "moe_shared_expert_overlap",
                                       "attention_bias",
                                       "chunk_size",
                                       "expand",
                                       "hidden_dropout",
                                       "mamba_chunk_size",
                                       "mamba_dt_init_floor",
                                       "mamba_dt_max",
                                       "mamba_dt_min",
                                       "mamba_expand",
                                       "mamba_proj_bias",
                                       "mamba_ssm_cache_dtype",
                                       "mtp_layers_block_type",
                                       "mtp_hybrid_override_pattern",
                                       "num_nextn_predict_layers",
                                       "num_logits_to_keep",
                                       "rescale_prenorm_residual",
                                       "residual_in_fp32",
                                       "time_step_floor",
                                       "time_step_max",
                                       "time_step_min",
                                       "time_step_rank",
                                       "use_mamba_kernels",
                                       "norm_eps",
                                       "rms_norm_eps",
                                       "rope_theta",
                                       "partial_rotary_factor",
                                       NULL};

const struct family nemotron_h_family = {
    .model_type = "nemotron_h",
    .describe = describe,
    .defaults =
        (const struct key_default[]){
            {"num_key_value_heads", 8}, {"n_routed_experts", 8}, {"num_experts_per_tok", 2}, {0}},
    .aliases = aliases,
    .harmless = harmless,
    .layer_types = (const char *const[]){"linear_attention", "mamba", "attention", "moe", "mlp", NULL},
};
