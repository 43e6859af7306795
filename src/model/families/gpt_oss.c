/* gpt-oss: Llama, with sinks, a window in every other layer, and biased experts with a clamped SwiGLU, whose gates and
 * up projections are interleaved. */
#include "model/families/family.h"

static struct experts_spec describe_experts(struct keys keys)
{
    struct experts_spec experts = read_experts(keys, "num_local_experts", "intermediate_size");
    experts.expert = (struct mlp_spec){
        .width = experts.expert.width,
        .activation = MLP_CLAMPED_SWIGLU,
        .limit = keys_positive(keys, "swiglu_limit", 7),
        .alpha = keys_positive(keys, "swiglu_alpha", 1.702f),
    };
    experts.stacked.up_bias = "gate_up_proj_bias";
    experts.stacked.down_bias = "down_proj_bias";
    experts.stacked.is_input_major = experts.stacked.is_interleaved = true;
    experts.router = (struct router_spec){.linear = {{"mlp.router"}, .has_bias = true}, .renormalizes = true};
    return experts;
}

static void describe(struct keys keys, struct model_spec *spec)
{
    if (!rope_keys(keys).object)
        keys_refuse(keys, "rope_parameters", NULL, "it must say how RoPE is scaled");
    describe_llama(keys, spec);
    struct experts_spec experts = describe_experts(keys);
    int32_t window = read_window(keys, 128);
    for (int32_t i = 0; i < spec->n_layers; i++) {
        struct attention_spec *attention = spec_attention(spec, i);
        attention->sinks = "self_attn.sinks";
        attention->window = read_layer_slides(keys, i, i % 2 == 0) ? window : 0;
        spec_set_experts(spec, i, experts);
    }
}

static const struct key_default defaults[] = {
    {"max_position_embeddings", 131072},
    {"num_key_value_heads", 8},
    {"head_dim", 64},
    {"rms_norm_eps", 1e-5},
    {"rope_theta", 150000},
    {"attention_bias", true},
    {"num_local_experts", 128},
    {"num_experts_per_tok", 4},
    {0},
};

const struct family gpt_oss_family = {
    .model_type = "gpt_oss",
    .describe = describe,
    .defaults = defaults,
    .aliases = (const struct key_alias[]){{"num_local_experts", "num_experts"}, {0}},
    .harmless = (const char *const[]){"experts_per_token", "initial_context_length", NULL},
};
