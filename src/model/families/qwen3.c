/* Qwen3: Llama, with a norm on each query and key head, no bias in the MLP, and Qwen2's windows. */
#include "model/families/family.h"

static void describe(struct keys keys, struct model_spec *spec)
{
    describe_llama(keys, spec);
    describe_qwen_windows(keys, spec);
    for (int32_t i = 0; i < spec->n_layers; i++) {
        struct attention_spec *attention = spec_attention(spec, i);
        struct mlp_spec *mlp = spec_mlp(spec, i);
        attention->query_norm = (struct norm_spec){"self_attn.q_norm", .epsilon = spec->final_norm.epsilon};
        attention->key_norm = (struct norm_spec){"self_attn.k_norm", .epsilon = spec->final_norm.epsilon};
        mlp->up.has_bias = mlp->down.has_bias = false;
    }
}

const struct family qwen3_family = {
    .model_type = "qwen3",
    .describe = describe,
    .defaults = (const struct key_default[]){{"max_position_embeddings", 32768}, {"head_dim", 128}, {0}},
    .harmless = (const char *const[]){"sliding_window", "max_window_layers", NULL},
};
