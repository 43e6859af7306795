/* Qwen2: Llama, with biases on the queries, keys and values alone, and perhaps a window in the later layers. */
#include "model/families/family.h"

void describe_qwen_windows(struct keys keys, struct model_spec *spec)
{
    if (!keys_flag(keys, "use_sliding_window", false))
        return;
    const json_t *n_full = keys_get(keys, "max_window_layers");
    for (int32_t i = 0; i < spec->n_layers; i++)
        if (read_layer_slides(keys, i, i >= (n_full ? json_number_value(n_full) : 28)))
            spec_attention(spec, i)->window = read_window(keys, 4096);
}

static void describe(struct keys keys, struct model_spec *spec)
{
    describe_llama(keys, spec);
    describe_qwen_windows(keys, spec);
    for (int32_t i = 0; i < spec->n_layers; i++) {
        struct attention_spec *attention = spec_attention(spec, i);
        struct mlp_spec *mlp = spec_mlp(spec, i);
        attention->qkv.has_bias = true;
        attention->output.has_bias = mlp->up.has_bias = mlp->down.has_bias = false;
    }
}

const struct family qwen2_family = {
    .model_type = "qwen2",
    .describe = describe,
    .defaults = (const struct key_default[]){{"max_position_embeddings", 32768}, {"num_key_value_heads", 32}, {0}},
    .harmless = (const char *const[]){"sliding_window", "max_window_layers", "use_mrope", NULL},
};
