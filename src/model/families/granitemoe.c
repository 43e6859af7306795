/* GraniteMoE: Granite, with experts in place of every MLP. */
#include "model/families/family.h"

static const struct checkpoint_style style = {
    .prefix = "model.",
    .layers = "layers",
    .tokens = "embed_tokens",
    .head = "lm_head",
    .renames = {{"moe.input_linear.weight", "moe.experts.gate_up_proj"},
                {"moe.output_linear.weight", "moe.experts.down_proj"},
                {"router.layer.", "router."}},
};

struct experts_spec describe_granite_experts(struct keys keys, struct model_spec *spec)
{
    spec->style = &style;
    struct experts_spec experts = read_experts(keys, "num_local_experts", "intermediate_size");
    experts.module = "block_sparse_moe";
    experts.expert = (struct mlp_spec){experts.expert.width, .activation = MLP_SWIGLU};
    experts.stacked = (struct stacked_spec){.up = "input_linear.weight", .down = "output_linear.weight"};
    experts.router = (struct router_spec){.linear.names = {"block_sparse_moe.router.layer"}, .renormalizes = true};
    return experts;
}

static void describe(struct keys keys, struct model_spec *spec)
{
    describe_llama(keys, spec);
    add_granite_multipliers(keys, spec);
    struct experts_spec experts = describe_granite_experts(keys, spec);
    for (int32_t i = 0; i < spec->n_layers; i++)
        spec_set_experts(spec, i, experts);
}

const struct family granitemoe_family = {
    .model_type = "granitemoe",
    .describe = describe,
    .defaults = (const struct key_default[]){{"num_local_experts", 8}, {"num_experts_per_tok", 2}, {0}},
};
