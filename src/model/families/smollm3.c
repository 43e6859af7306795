/* SmolLM3: Llama, with no RoPE in some layers, which may have a window instead. */
#include "model/families/family.h"

/* Despite its name, `no_rope_layers` has a 1 for each layer with RoPE. */
static bool has_rope(struct keys keys, int32_t layer)
{
    const json_t *list = keys_get(keys, "no_rope_layers"), *entry = json_array_get(list, layer);
    if (!list)
        return (layer + 1) % keys_size(keys, "no_rope_layer_interval", 4, INT32_MAX) != 0;
    if (!json_is_number(entry) && !json_is_boolean(entry))
        keys_refuse(keys, "no_rope_layers", list, "it must have a 0 or a 1 for each layer");
    return json_is_true(entry) || json_number_value(entry) != 0;
}

static void describe(struct keys keys, struct model_spec *spec)
{
    describe_llama(keys, spec);
    bool uses_windows = keys_flag(keys, "use_sliding_window", false);
    for (int32_t i = 0; i < spec->n_layers; i++) {
        struct attention_spec *attention = spec_attention(spec, i);
        bool rotates = has_rope(keys, i);
        if (!rotates)
            attention->rope = (struct rope){ROPE_NONE};
        if (read_layer_slides(keys, i, uses_windows && !rotates))
            attention->window = read_window(keys, 0);
    }
}

static const struct key_default defaults[] = {
    {"max_position_embeddings", 32768},
    {"num_key_value_heads", 4},
    {"rope_theta", 2e6},
    {"tie_word_embeddings", true},
    {0},
};

const struct family smollm3_family = {
    .model_type = "smollm3",
    .describe = describe,
    .defaults = defaults,
    .harmless = (const char *const[]){"no_rope_layer_interval", "sliding_window", "max_window_layers", NULL},
};
