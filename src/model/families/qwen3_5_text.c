/* Qwen3.5: Qwen3, with norms of 1 + weight, RoPE on a quarter of each head and a gate on attention's output. Three
 * layers of four have the gated delta rule in place of attention. */
#include "model/families/family.h"

static struct recurrent_spec describe_delta(struct keys keys, const struct model_spec *spec)
{
    expect_silu(keys, "output_gate_type");
    struct recurrent_spec delta = {
        .module = "linear_attn",
        .n_heads = keys_size(keys, "linear_num_value_heads", 32, MAX_HEADS),
        .key_dim = read_scan_dim(keys, "linear_key_head_dim", 128),
        .value_dim = read_scan_dim(keys, "linear_value_head_dim", 128),
        .n_taps = read_taps(keys, "linear_conv_kernel_dim", 4),
        .epsilon = spec->final_norm.epsilon,
    };
    delta.n_key_heads = read_divisor(keys, "linear_num_key_heads", 16, delta.n_heads);
    return delta;
}

void describe_qwen3_5(struct keys keys, struct model_spec *spec)
{
    describe_llama(keys, spec);
    spec_set_norms_add_one(spec, true);
    add_head_norms(spec, "self_attn.q_norm", "self_attn.k_norm");
    if (!keys_flag(keys, "attn_output_gate", true))
        keys_refuse(keys, "attn_output_gate", json_false(), "only gated attention is supported for this model_type");
    /* Text has one position on all three of M-RoPE's axes, which makes it plain RoPE. */
    keys_get(rope_keys(keys), "mrope_section");
    keys_get(rope_keys(keys), "mrope_interleaved");
    keys_expect(keys, "mamba_ssm_dtype", (const char *const[]){"float32", "bfloat16", NULL});

    struct recurrent_spec delta = describe_delta(keys, spec);
    int32_t period = keys_size(keys, "full_attention_interval", 4, INT32_MAX);
    for (int32_t i = 0; i < spec->n_layers; i++) {
        spec_attention(spec, i)->is_gated = true;
        if (read_layer_is_recurrent(keys, i, (i + 1) % period != 0))
            spec_set_recurrent(spec, i, SUBLAYER_GATED_DELTA, delta);
    }
}

static const struct key_default defaults[] = {
    {"max_position_embeddings", 32768},
    {"num_key_value_heads", 4},
    {"head_dim", 256},
    {"partial_rotary_factor", 0.25},
    {0},
};

const struct family qwen3_5_text_family = {
    .model_type = "qwen3_5_text",
    .wrapper = "qwen3_5",
    .describe = describe_qwen3_5,
    .defaults = defaults,
    .harmless = (const char *const[]){"mlp_only_layers", "mtp_num_hidden_layers", "mtp_use_dedicated_embeddings", NULL},
    .layer_types = (const char *const[]){"linear_attention", NULL},
};
