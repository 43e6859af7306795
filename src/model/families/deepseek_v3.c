/* DeepSeek-V3: Llama, with latent attention, and after the first layers, experts that are routed by sigmoids, in
 * groups, beside shared ones. */
#include <math.h>

#include "model/families/family.h"

void read_sigmoid_router(struct keys keys, struct experts_spec *experts)
{
    keys_expect(keys, "scoring_func", (const char *const[]){"sigmoid", NULL});
    keys_expect(keys, "topk_method", (const char *const[]){"noaux_tc", NULL});
    struct router_spec *router = &experts->router;
    router->is_sigmoid = true;
    router->renormalizes = keys_flag(keys, "norm_topk_prob", true);
    router->scale = keys_positive(keys, "routed_scaling_factor", 1);
    int32_t n_groups = read_divisor(keys, "n_group", 1, experts->n_experts);
    int32_t n_open_groups = keys_size(keys, "topk_group", 1, n_groups);
    if (n_open_groups < n_groups) {
        router->n_groups = n_groups;
        router->n_open_groups = n_open_groups;
    }
}

struct experts_spec describe_deepseek_experts(struct keys keys)
{
    struct experts_spec experts = read_experts(keys, "n_routed_experts", "moe_intermediate_size");
    read_sigmoid_router(keys, &experts);
    experts.router.correction = "mlp.gate.e_score_correction_bias";
    experts.shared = (struct mlp_spec){
        .width = experts.expert.width * keys_count(keys, "n_shared_experts", 1, 64),
        .activation = MLP_SWIGLU,
        .up.names = {"mlp.shared_experts.gate_proj", "mlp.shared_experts.up_proj"},
        .down.names = {"mlp.shared_experts.down_proj"},
    };
    return experts;
}

static struct latent_spec describe_latent(struct keys keys, struct model_spec *spec)
{
    struct latent_spec latent = {
        .module = "self_attn",
        .n_heads = keys_size(keys, "num_attention_heads", REQUIRED, MAX_HEADS),
        .query_rank = keys_is_null(keys, "q_lora_rank") ? 0 : read_width(keys, "q_lora_rank", REQUIRED),
        .latent_dim = read_head_dim(keys, "kv_lora_rank", 512),
        .plain_dim = read_head_dim(keys, "qk_nope_head_dim", REQUIRED),
        .rope_dim = read_head_dim(keys, "qk_rope_head_dim", 64),
        .value_dim = read_head_dim(keys, "v_head_dim", REQUIRED),
        .has_bias = keys_flag(keys, "attention_bias", false),
        .epsilon = 1e-6f, /* whatever the other norms have, in transformers */
    };
    latent.rope = read_model_rope(keys, spec, latent.rope_dim);
    latent.rope.is_interleaved = keys_flag(keys, "rope_interleave", true);
    latent.scale = (float)(latent.rope.score_factor / sqrt(latent.plain_dim + latent.rope_dim));
    return latent;
}

void describe_deepseek(struct keys keys, struct model_spec *spec, bool (*is_sparse)(struct keys keys, int32_t layer))
{
    expect_silu(keys, "hidden_act");
    keys_size(keys, "moe_layer_freq", 1, 1);
    describe_llama_frame(keys, spec);
    spec->n_spare_layers = keys_count(keys, "num_nextn_predict_layers", 1, MAX_LAYERS);
    struct latent_spec latent = describe_latent(keys, spec);
    struct experts_spec experts = describe_deepseek_experts(keys);
    for (int32_t i = 0; i < spec->n_layers; i++) {
        spec->layer[i].sublayer[0].kind = SUBLAYER_LATENT_ATTENTION;
        spec->layer[i].sublayer[0].latent = latent;
        if (is_sparse(keys, i))
            spec_set_experts(spec, i, experts);
    }
}

static bool is_past_the_dense(struct keys keys, int32_t layer)
{
    return layer >= keys_count(keys, "first_k_dense_replace", 3, INT32_MAX);
}

static void describe(struct keys keys, struct model_spec *spec)
{
    describe_deepseek(keys, spec, is_past_the_dense);
}

static const struct key_default defaults[] = {
    {"max_position_embeddings", 4096},
    {"head_dim", 64},
    {"q_lora_rank", 1536},
    {"qk_nope_head_dim", 128},
    {"v_head_dim", 128},
    {"n_routed_experts", 256},
    {"num_experts_per_tok", 8},
    {"n_group", 8},
    {"topk_group", 4},
    {"routed_scaling_factor", 2.5},
    {0},
};

const struct family deepseek_v3_family = {
    .model_type = "deepseek_v3",
    .describe = describe,
    .defaults = defaults,
    .aliases = (const struct key_alias[]){{"n_routed_experts", "num_local_experts"},
                                          {"num_nextn_predict_layers", "num_mtp_layers"},
                                          {0}},
    .harmless = (const char *const[]){"qk_head_dim", "ep_size", "aux_loss_alpha", "seq_aux", NULL},
};
