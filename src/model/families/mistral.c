/* Mistral: Llama, with no biases and with a window in every layer. */
#include "model/families/family.h"

static void describe(struct keys keys, struct model_spec *spec)
{
    describe_llama(keys, spec);
    for (int32_t i = 0; i < spec->n_layers; i++) {
        struct attention_spec *attention = spec_attention(spec, i);
        struct mlp_spec *mlp = spec_mlp(spec, i);
        attention->window = read_window(keys, 4096);
        attention->qkv.has_bias = attention->output.has_bias = false;
        mlp->up.has_bias = mlp->down.has_bias = false;
    }
}

const struct family mistral_family = {
    .model_type = "mistral",
    .describe = describe,
    .defaults = (const struct key_default[]){{"max_position_embeddings", 131072}, {0}},
};
