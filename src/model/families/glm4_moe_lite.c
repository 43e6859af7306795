/* GLM-4.7-Flash: DeepSeek-V3, with other defaults and a list of its dense layers. */
#include "model/families/family.h"

static bool is_sparse(struct keys keys, int32_t layer)
{
    const json_t *type = read_layer_entry(keys, "mlp_layer_types", layer);
    if (type && !json_is_text(type, "sparse") && !json_is_text(type, "dense"))
        keys_refuse(keys, "one of mlp_layer_types", type, "only dense and sparse are supported");
    return type ? json_is_text(type, "sparse") : layer >= keys_count(keys, "first_k_dense_replace", 1, INT32_MAX);
}

static void describe(struct keys keys, struct model_spec *spec)
{
    describe_deepseek(keys, spec, is_sparse);
}

static const struct key_default defaults[] = {
    {"max_position_embeddings", 202752},
    {"rms_norm_eps", 1e-5},
    {"head_dim", 64},
    {"q_lora_rank", 768},
    {"qk_nope_head_dim", 192},
    {"v_head_dim", 256},
    {"n_routed_experts", 64},
    {"num_experts_per_tok", 4},
    {"routed_scaling_factor", 1.8},
    {0},
};

const struct family glm4_moe_lite_family = {
    .model_type = "glm4_moe_lite",
    .describe = describe,
    .defaults = defaults,
    .aliases = (const struct key_alias[]){{"n_routed_experts", "num_local_experts"}, {0}},
    .harmless = (const char *const[]){"qk_head_dim", "first_k_dense_replace", NULL},
};
