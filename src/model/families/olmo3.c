/* OLMo 3: Llama, with norms after the sublayers and not before, one norm over all queries and one over all keys, and a
 * window in three layers of four, whose RoPE is not scaled. */
#include "model/families/family.h"

static void describe(struct keys keys, struct model_spec *spec)
{
    expect_silu(keys, "hidden_act");
    describe_llama_frame(keys, spec);
    add_head_norms(spec, "self_attn.q_norm", "self_attn.k_norm");
    for (int32_t i = 0; i < spec->n_layers; i++) {
        struct sublayer_spec *sublayer = spec->layer[i].sublayer;
        sublayer[0].post_norm = sublayer[1].post_norm = sublayer[1].norm;
        sublayer[1].post_norm.name = "post_feedforward_layernorm";
        sublayer[0].norm.name = sublayer[1].norm.name = NULL;
        sublayer[0].attention.norms_span_heads = true;
        read_window_and_rope(keys, spec, i, read_layer_slides(keys, i, (i + 1) % 4 != 0), NULL);
    }
}

const struct family olmo3_family = {
    .model_type = "olmo3",
    .describe = describe,
    .defaults =
        (const struct key_default[]){{"rms_norm_eps", 1e-5}, {"rope_theta", 5e5}, {"sliding_window", 4096}, {0}},
};
