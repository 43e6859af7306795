/* GLM-4.5 and its successors: Llama, with RoPE on half of each head, perhaps a norm on each query and key head, and
 * DeepSeek's experts after the first layers. */
#include "model/families/family.h"

static void describe(struct keys keys, struct model_spec *spec)
{
    describe_llama(keys, spec);
    if (keys_flag(keys, "use_qk_norm", false))
        add_head_norms(spec, "self_attn.q_norm", "self_attn.k_norm");
    spec->n_spare_layers = keys_count(keys, "num_nextn_predict_layers", 1, MAX_LAYERS);
    struct experts_spec experts = describe_deepseek_experts(keys);
    for (int32_t i = 0; i < spec->n_layers; i++) {
        spec_attention(spec, i)->output.has_bias = false;
        if (i >= keys_count(keys, "first_k_dense_replace", 1, INT32_MAX))
            spec_set_experts(spec, i, experts);
    }
}

static const struct key_default defaults[] = {
    {"max_position_embeddings", 131072},
    {"num_key_value_heads", 8},
    {"rms_norm_eps", 1e-5},
    {"partial_rotary_factor", 0.5},
    {"n_routed_experts", 128},
    {"num_experts_per_tok", 8},
    {0},
};

const struct family glm4_moe_family = {
    .model_type = "glm4_moe",
    .describe = describe,
    .defaults = defaults,
    .aliases = (const struct key_alias[]){{"n_routed_experts", "num_local_experts"},
                                          {"num_nextn_predict_layers", "num_mtp_layers"},
                                          {0}},
};
