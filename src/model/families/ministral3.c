/* Ministral 3: Mistral, whose queries grow with each original context that the position has passed. */
#include "model/families/family.h"

static void describe(struct keys keys, struct model_spec *spec)
{
    describe_mistral(keys, spec);
    struct keys rope = rope_keys(keys);
    int32_t period = keys_size(rope, "original_max_position_embeddings", REQUIRED, MAX_POSITIONS);
    float growth = keys_optional(rope, "llama_4_scaling_beta");
    keys_get(rope, "max_position_embeddings");
    for (int32_t i = 0; growth > 0 && i < spec->n_layers; i++) {
        spec_attention(spec, i)->query_growth = growth;
        spec_attention(spec, i)->growth_period = period;
    }
}

static const struct key_default defaults[] = {
    {"max_position_embeddings", 262144}, {"num_key_value_heads", 8}, {"head_dim", 128}, {"rms_norm_eps", 1e-5}, {0},
};

const struct family ministral3_family = {.model_type = "ministral3", .describe = describe, .defaults = defaults};
