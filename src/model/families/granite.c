/* Granite: Llama, with multipliers on the embedding, the attention scores, each sublayer's output and the logits. */
#include "model/families/family.h"

void add_granite_multipliers(struct keys keys, struct model_spec *spec)
{
    spec->embedding_scale = keys_positive(keys, "embedding_multiplier", 1);
    spec->logit_scale = 1 / keys_positive(keys, "logits_scaling", 1);
    for (int32_t i = 0; i < spec->n_layers; i++) {
        spec_attention(spec, i)->scale = keys_positive(keys, "attention_multiplier", 1);
        for (int j = 0; j < MAX_SUBLAYERS; j++)
            spec->layer[i].sublayer[j].residual_scale = keys_positive(keys, "residual_multiplier", 1);
    }
}

static void describe(struct keys keys, struct model_spec *spec)
{
    describe_llama(keys, spec);
    add_granite_multipliers(keys, spec);
}

const struct family granite_family = {.model_type = "granite", .describe = describe};
