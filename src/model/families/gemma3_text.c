/* Gemma 3: Gemma 2, with a norm on each query and key head in place of the scores' cap, and a window in five layers of
 * six, which have a RoPE base of their own. */
#include "model/families/family.h"

static void describe(struct keys keys, struct model_spec *spec)
{
    describe_gemma(keys, spec);
    add_head_norms(spec, "self_attn.q_norm", "self_attn.k_norm");
    const json_t *cap = keys_get(keys, "attn_logit_softcapping");
    if (cap)
        keys_refuse(keys, "attn_logit_softcapping", cap, "libraries disagree on what it means for this model_type");
    int32_t period = keys_size(keys, "sliding_window_pattern", 6, INT32_MAX);
    for (int32_t i = 0; i < spec->n_layers; i++)
        read_window_and_rope(keys, spec, i, read_layer_slides(keys, i, (i + 1) % period != 0), "rope_local_base_freq");
}

/* The multimodal checkpoints leave out every size that has its default. */
static const struct key_default defaults[] = {
    {"vocab_size", 262208},
    {"hidden_size", 2304},
    {"intermediate_size", 9216},
    {"num_hidden_layers", 26},
    {"num_attention_heads", 8},
    {"num_key_value_heads", 4},
    {"head_dim", 256},
    {"max_position_embeddings", 131072},
    {"sliding_window", 4096},
    {"rope_theta", 1e6},
    {"tie_word_embeddings", true},
    {0},
};

const struct family gemma3_text_family = {
    .model_type = "gemma3_text",
    .wrapper = "gemma3",
    .describe = describe,
    .defaults = defaults,
};
