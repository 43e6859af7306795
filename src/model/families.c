#include "model/families.h"

#include "base/buffer.h"

static const struct layout gpt2_layout = {
    .key = {"n_layer", "n_embd", "n_inner", "n_head", "n_positions", "layer_norm_epsilon", "activation_function"},
    .activations = {"gelu_new", "gelu_pytorch_tanh", "gelu_fast"},
    .default_ffn_ratio = 4,
    .default_epsilon = 1e-5f,
    .prefix = "transformer.",
    .tokens = "wte",
    .final_norm = "ln_f",
    .positions = "wpe",
    .layers = "h",
    .attention_norm = "ln_1",
    .mlp_norm = "ln_2",
    .projection = {{"attn.c_attn"}, {"attn.c_proj"}, {"mlp.c_fc"}, {"mlp.c_proj"}},
    .buffers = {".attn.bias", ".attn.masked_bias"},
    .layer_norm = true,
    .input_major = true,
};

static const struct layout llama_layout = {
    .key = {"num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "max_position_embeddings",
            "rms_norm_eps", "hidden_act"},
    .activations = {"silu", "swish"},
    .default_epsilon = 1e-6f,
    .prefix = "model.",
    .tokens = "embed_tokens",
    .final_norm = "norm",
    .layers = "layers",
    .attention_norm = "input_layernorm",
    .mlp_norm = "post_attention_layernorm",
    .query_norm = "self_attn.q_norm",
    .key_norm = "self_attn.k_norm",
    .projection = {{"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
                   {"self_attn.o_proj"},
                   {"mlp.gate_proj", "mlp.up_proj"},
                   {"mlp.down_proj"}},
    .buffers = {"rotary_emb.inv_freq"},
    .gated = true,
};

static const struct family families[] = {
    {
        .model_type = "gpt2",
        .layout = &gpt2_layout,
        .bias = {{.always = true}, {.always = true}, {.always = true}, {.always = true}},
        .default_context = 1024,
        .default_tied = true,
    },
    {
        .model_type = "llama",
        .layout = &llama_layout,
        .bias = {{.key = "attention_bias"}, {.key = "attention_bias"}, {.key = "mlp_bias"}, {.key = "mlp_bias"}},
        .default_context = 2048,
    },
    {
        .model_type = "mistral",
        .layout = &llama_layout,
        .default_context = 131072,
        .default_window = 4096,
    },
    {
        .model_type = "qwen2",
        .layout = &llama_layout,
        .bias = {[PROJECTION_QKV] = {.always = true}},
        .window_switch = "use_sliding_window",
        .default_context = 32768,
        .default_window = 4096,
    },
    {
        .model_type = "qwen3",
        .layout = &llama_layout,
        .bias = {{.key = "attention_bias"}, {.key = "attention_bias"}},
        .qk_norm = true,
        .window_switch = "use_sliding_window",
        .default_context = 32768,
        .default_head_dim = 128,
        .default_window = 4096,
    },
};

const struct family *family_find(struct str model_type, struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(families); i++)
        if (str_equal(model_type, str_from(families[i].model_type)))
            return &families[i];

    struct buffer known = {0};
    for (size_t i = 0; i < COUNT_OF(families); i++)
        buffer_printf(&known, "%s%s", i ? ", " : "", families[i].model_type);
    fail_as(error, ERROR_INVALID, "only these are supported: %s", buffer_str(&known).data);
    buffer_free(&known);
    return NULL;
}
