/* Mixtral: Mistral, with experts in place of every MLP. */
#include "model/families/family.h"

static const struct checkpoint_style style = {
    .prefix = "model.",
    .layers = "layers",
    .tokens = "embed_tokens",
    .head = "lm_head",
    .renames = {{"block_sparse_moe.", "mlp."}},
};

static void describe(struct keys keys, struct model_spec *spec)
{
    describe_mistral(keys, spec);
    spec->style = &style;
    struct experts_spec experts = read_experts(keys, "num_local_experts", "intermediate_size");
    experts.module = "block_sparse_moe.experts";
    experts.expert.up = (struct linear_spec){.names = {"w1", "w3"}};
    experts.expert.down = (struct linear_spec){.names = {"w2"}};
    experts.router = (struct router_spec){.linear.names = {"block_sparse_moe.gate"}, .renormalizes = true};
    for (int32_t i = 0; i < spec->n_layers; i++)
        spec_set_experts(spec, i, experts);
}

static const struct key_default defaults[] = {
    {"max_position_embeddings", 131072},
    {"num_key_value_heads", 8},
    {"rms_norm_eps", 1e-5},
    {"rope_theta", 1e6},
    {"num_local_experts", 8},
    {"num_experts_per_tok", 2},
    {0},
};

const struct family mixtral_family = {
    .model_type = "mixtral",
    .describe = describe,
    .defaults = defaults,
    .aliases = (const struct key_alias[]){{"num_local_experts", "num_experts"}, {0}},
    .harmless = (const char *const[]){"router_jitter_noise", NULL},
};
