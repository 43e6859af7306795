/* Qwen3: Llama, with a norm on each query and key head, no bias in the MLP, and Qwen2's windows. */
#include "model/families/family.h"

void add_head_norms(struct model_spec *spec, const char *query_norm, const char *key_norm)
{
    for (int32_t i = 0; i < spec->n_layers; i++) {
        spec_attention(spec, i)->query_norm = spec_norm(spec, query_norm);
        spec_attention(spec, i)->key_norm = spec_norm(spec, key_norm);
    }
}

static void describe(struct keys keys, struct model_spec *spec)
{
    describe_llama(keys, spec);
    describe_qwen_windows(keys, spec);
    add_head_norms(spec, "self_attn.q_norm", "self_attn.k_norm");
    for (int32_t i = 0; i < spec->n_layers; i++)
        spec_mlp(spec, i)->up.has_bias = spec_mlp(spec, i)->down.has_bias = false;
}

const struct family qwen3_family = {
    .model_type = "qwen3",
    .describe = describe,
    .defaults =
        (const struct key_default[]){
            {"max_position_embeddings", 32768}, {"num_key_value_heads", 32}, {"head_dim", 128}, {0}},
    .harmless = (const char *const[]){"sliding_window", "max_window_layers", NULL},
};
