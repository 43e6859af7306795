/* Mistral: Llama, with no biases and with a window. */
#include "model/families/family.h"

void describe_mistral(struct keys keys, struct model_spec *spec)
{
    describe_llama(keys, spec);
    for (int32_t i = 0; i < spec->n_layers; i++) {
        struct attention_spec *attention = spec_attention(spec, i);
        struct mlp_spec *mlp = spec_mlp(spec, i);
        int32_t window = read_window(keys, 0);
        attention->window = read_layer_slides(keys, i, true) ? window : 0;
        attention->qkv.has_bias = attention->output.has_bias = false;
        mlp->up.has_bias = mlp->down.has_bias = false;
    }
}

const struct family mistral_family = {
    .model_type = "mistral",
    .wrapper = "mistral3",
    .describe = describe_mistral,
    .defaults =
        (const struct key_default[]){
            {"max_position_embeddings", 131072}, {"num_key_value_heads", 8}, {"sliding_window", 4096}, {0}},
};
