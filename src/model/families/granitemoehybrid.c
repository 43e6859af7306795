/* Granite 4: GraniteMoE, with Mamba-2 in place of most attention, a shared expert that may be the only one, and usually
 * no RoPE. */
#include "model/families/family.h"

static struct recurrent_spec describe_mamba(struct keys keys, const struct model_spec *spec)
{
    struct recurrent_spec mamba = {
        .module = "mamba",
        .n_heads = keys_size(keys, "mamba_n_heads", 128, MAX_HEADS),
        .key_dim = read_scan_dim(keys, "mamba_d_state", 256),
        .n_taps = read_taps(keys, "mamba_d_conv", 4),
        .has_bias = keys_flag(keys, "mamba_proj_bias", false),
        .has_conv_bias = keys_flag(keys, "mamba_conv_bias", true),
        .epsilon = spec->final_norm.epsilon,
    };
    mamba.n_key_heads = read_divisor(keys, "mamba_n_groups", 1, mamba.n_heads);
    int32_t n_values = keys_size(keys, "mamba_expand", 2, 64) * spec->d_model;
    mamba.value_dim = read_scan_dim(keys, "mamba_d_head", n_values / mamba.n_heads);
    read_step_limits(keys, &mamba);
    return mamba;
}

static void describe(struct keys keys, struct model_spec *spec)
{
    keys_expect(keys, "normalization_function", (const char *const[]){"rmsnorm", NULL});
    keys_expect(keys, "position_embedding_type", (const char *const[]){"nope", "rope", NULL});
    describe_llama(keys, spec);
    add_granite_multipliers(keys, spec);
    bool has_experts = keys_count(keys, "num_local_experts", 8, INT32_MAX) > 0;
    struct experts_spec experts = has_experts ? describe_granite_experts(keys, spec) : (struct experts_spec){0};
    experts.shared = (struct mlp_spec){
        .width = read_width(keys, "shared_intermediate_size", 1024),
        .activation = MLP_SWIGLU,
        .up.names = {"shared_mlp.input_linear"},
        .down.names = {"shared_mlp.output_linear"},
    };
    for (int32_t i = 0; i < spec->n_layers; i++) {
        if (!json_is_text(keys_get(keys, "position_embedding_type"), "rope"))
            spec_attention(spec, i)->rope = (struct rope){ROPE_NONE};
        if (read_layer_is_recurrent(keys, i, true))
            spec_set_recurrent(spec, i, SUBLAYER_MAMBA, describe_mamba(keys, spec));
        *spec_mlp(spec, i) = experts.shared;
        if (has_experts)
            spec_set_experts(spec, i, experts);
    }
}

static const char *const harmless[] = {
    "mamba_chunk_size", "mamba_n_heads", "mamba_n_groups",  "mamba_d_state",       "mamba_d_head",
    "mamba_d_conv",     "mamba_expand",  "mamba_conv_bias", "mamba_proj_bias",     "time_step_limit",
    "time_step_min",    "time_step_max", "init_method",     "num_experts_per_tok", NULL};

const struct family granitemoehybrid_family = {
    .model_type = "granitemoehybrid",
    .describe = describe,
    .defaults = (const struct key_default[]){{"num_local_experts", 8}, {"num_experts_per_tok", 2}, {0}},
    .aliases = (const struct key_alias[]){{"layer_types", "layers_block_type"}, {0}},
    .harmless = harmless,
    .layer_types = (const char *const[]){"linear_attention", "mamba", "attention", NULL},
};
