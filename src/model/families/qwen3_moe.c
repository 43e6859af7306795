/* Qwen3-MoE: Qwen3, with experts in place of most MLPs. Its window, if it has one, is in every layer. */
#include "model/families/family.h"

void add_qwen_experts(struct keys keys, struct model_spec *spec, bool has_shared_expert)
{
    struct experts_spec experts = read_experts(keys, "num_experts", "moe_intermediate_size");
    experts.router.renormalizes = keys_flag(keys, "norm_topk_prob", false);
    if (has_shared_expert) {
        experts.shared = (struct mlp_spec){
            .width = read_width(keys, "shared_expert_intermediate_size", 512),
            .activation = MLP_SWIGLU,
            .up.names = {"mlp.shared_expert.gate_proj", "mlp.shared_expert.up_proj"},
            .down.names = {"mlp.shared_expert.down_proj"},
        };
        experts.shared_gate = "mlp.shared_expert_gate";
    }
    int32_t period = keys_size(keys, "decoder_sparse_step", 1, INT32_MAX);
    for (int32_t i = 0; i < spec->n_layers; i++)
        if (!read_layer_is_listed(keys, "mlp_only_layers", i, false) && (i + 1) % period == 0)
            spec_set_experts(spec, i, experts);
}

static void describe(struct keys keys, struct model_spec *spec)
{
    describe_llama(keys, spec);
    add_head_norms(spec, "self_attn.q_norm", "self_attn.k_norm");
    for (int32_t i = 0; keys_flag(keys, "use_sliding_window", false) && i < spec->n_layers; i++)
        spec_attention(spec, i)->window = read_window(keys, 4096);
    add_qwen_experts(keys, spec, false);
}

static const struct key_default defaults[] = {
    {"max_position_embeddings", 32768}, {"num_key_value_heads", 4},     {"num_experts", 128},
    {"num_experts_per_tok", 8},         {"moe_intermediate_size", 768}, {0},
};

const struct family qwen3_moe_family = {
    .model_type = "qwen3_moe",
    .describe = describe,
    .defaults = defaults,
    .aliases = (const struct key_alias[]){{"num_experts", "num_local_experts"}, {0}},
    .harmless = (const char *const[]){"sliding_window", "max_window_layers", "shared_expert_intermediate_size",
                                      "use_qk_norm", NULL},
};
