/* Qwen3-Next: Qwen3.5-MoE, with the delta rule's inputs fused into two tensors. */
#include "model/families/family.h"

static void describe(struct keys keys, struct model_spec *spec)
{
    describe_qwen3_5(keys, spec);
    add_qwen_experts(keys, spec, true);
    for (int32_t i = 0; i < spec->n_layers; i++)
        if (spec->layer[i].sublayer[0].kind == SUBLAYER_GATED_DELTA)
            spec->layer[i].sublayer[0].recurrent.is_fused = true;
}

static const struct key_default defaults[] = {
    {"max_position_embeddings", 32768}, {"num_key_value_heads", 2}, {"head_dim", 256},
    {"partial_rotary_factor", 0.25},    {"num_experts", 512},       {"num_experts_per_tok", 10},
    {"moe_intermediate_size", 512},     {"norm_topk_prob", true},   {0},
};

const struct family qwen3_next_family = {
    .model_type = "qwen3_next",
    .describe = describe,
    .defaults = defaults,
    .harmless = (const char *const[]){"use_sliding_window", NULL},
    .layer_types = (const char *const[]){"linear_attention", NULL},
};
