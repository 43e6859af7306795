/* Phi-3 and Phi-4: Mistral, with fused tensors, and RoPE that may cover a part of each head. */
#include "model/families/family.h"

static void describe(struct keys keys, struct model_spec *spec)
{
    describe_mistral(keys, spec);
    for (int32_t i = 0; i < spec->n_layers; i++) {
        spec_attention(spec, i)->qkv = (struct linear_spec){.names = {"self_attn.qkv_proj"}};
        spec_mlp(spec, i)->up = (struct linear_spec){.names = {"mlp.gate_up_proj"}};
    }
}

static const struct key_default defaults[] = {
    {"max_position_embeddings", 4096},
    {"original_max_position_embeddings", 4096},
    {"rms_norm_eps", 1e-5},
    {"partial_rotary_factor", 1},
    {0},
};

static const char *const harmless[] = {"original_max_position_embeddings",
                                       "embd_pdrop",
                                       "resid_pdrop",
                                       "full_attn_mod",
                                       "interpolate_factor",
                                       "lm_head_bias",
                                       NULL};

const struct family phi3_family = {
    .model_type = "phi3", .describe = describe, .defaults = defaults, .harmless = harmless};
