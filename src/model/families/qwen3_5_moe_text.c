/* Qwen3.5-MoE: Qwen3.5, with experts and a gated shared expert in place of every MLP. */
#include "model/families/family.h"

static void describe(struct keys keys, struct model_spec *spec)
{
    describe_qwen3_5(keys, spec);
    add_qwen_experts(keys, spec, true);
}

/* No layer has an MLP, so its width is only a placeholder. */
static const struct key_default defaults[] = {
    {"max_position_embeddings", 32768},
    {"num_key_value_heads", 2},
    {"head_dim", 256},
    {"partial_rotary_factor", 0.25},
    {"num_experts", 256},
    {"num_experts_per_tok", 8},
    {"moe_intermediate_size", 512},
    {"norm_topk_prob", true},
    {"intermediate_size", 8},
    {0},
};

const struct family qwen3_5_moe_text_family = {
    .model_type = "qwen3_5_moe_text",
    .wrapper = "qwen3_5_moe",
    .describe = describe,
    .defaults = defaults,
    .harmless = (const char *const[]){"mtp_num_hidden_layers", "mtp_use_dedicated_embeddings", NULL},
    .layer_types = (const char *const[]){"linear_attention", NULL},
};
