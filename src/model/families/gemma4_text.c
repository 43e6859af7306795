/* Gemma 4: Gemma 3, with plain norms, unscaled scores and normalised values. Its layers without a window have larger
 * heads, and may use their keys as values. The last layers may read the KV of earlier ones. Each layer may have an
 * embedding of its own and experts beside its MLP, and ends with a learned factor. */
#include <math.h>
#include <stdlib.h>

#include "model/families/family.h"

static const struct checkpoint_style style = {
    .prefix = "model.",
    .layers = "layers",
    .tokens = "embed_tokens",
    .head = "lm_head",
    .unused = {"k_proj.weight", "v_proj.weight", "k_norm.weight"}, /* of the layers that share KV */
};

static bool slides(struct keys keys, const struct model_spec *spec, int32_t layer)
{
    return read_layer_slides(keys, layer, (layer + 1) % 6 != 0) && layer + 1 < spec->n_layers;
}

/* The keys of `per_layer_config` are the layers' numbers, with leading zeros. */
static struct keys overrides_of(struct keys keys, int32_t layer)
{
    struct keys layers = keys_enter(keys, "per_layer_config");
    for (void *at = json_object_iter((json_t *)layers.object); at;
         at = json_object_iter_next((json_t *)layers.object, at))
        if (strtol(json_object_iter_key(at), NULL, 10) == layer)
            return keys_enter(layers, json_object_iter_key(at));
    return (struct keys){.file = keys.file};
}

static void describe_heads(struct keys keys, int32_t layer, bool has_window, struct attention_spec *attention)
{
    bool keys_are_values = keys_flag(keys, "attention_k_eq_v", false) && !has_window;
    struct keys own = overrides_of(keys, layer);
    if (keys_get(own, "head_dim"))
        attention->head_dim = read_head_dim(own, "head_dim", REQUIRED);
    if (keys_get(own, "num_key_value_heads"))
        attention->n_kv_heads = read_kv_heads(own, attention->n_heads);
    if (!keys_get(keys, "per_layer_config") && !has_window) {
        attention->head_dim = read_head_dim(keys, "global_head_dim", 512);
        if (keys_are_values)
            attention->n_kv_heads = keys_size(keys, "num_global_key_value_heads", attention->n_kv_heads, MAX_HEADS);
    }
    if (keys_are_values)
        attention->qkv.names[2] = attention->qkv.names[1];
    attention->scale = 1;
    attention->normalizes_values = true;
}

/* It reads the KV of the last layer of its kind that has any. */
static void share_kv(struct keys keys, struct model_spec *spec, int32_t layer, int32_t n_own)
{
    int32_t owner = n_own - 1;
    while (owner >= 0 && slides(keys, spec, owner) != slides(keys, spec, layer))
        owner--;
    if (owner < 0)
        keys_refuse(keys, "num_kv_shared_layers", keys_get(keys, "num_kv_shared_layers"),
                    "it leaves layer %d no KV to read", layer);
    spec_attention(spec, layer)->shares_kv = true;
    spec_attention(spec, layer)->kv_layer = owner;
    spec_mlp(spec, layer)->width *= keys_flag(keys, "use_double_wide_mlp", false) ? 2 : 1;
}

static void add_experts(struct keys keys, struct model_spec *spec, int32_t layer)
{
    struct experts_spec experts = read_experts(keys, "num_experts", "moe_intermediate_size");
    experts.module = "experts";
    experts.expert = (struct mlp_spec){experts.expert.width, .activation = MLP_GEGLU};
    experts.router = (struct router_spec){
        .linear.names = {"router.proj"},
        .norm = {"router.scale", .epsilon = spec->final_norm.epsilon, .names_tensor = true},
        .logit_scale = (float)(1 / sqrt(spec->d_model)),
        .renormalizes = true,
        .expert_scales = "router.per_expert_scale",
    };
    experts.shared = *spec_mlp(spec, layer);
    experts.own_norm = spec_norm(spec, "pre_feedforward_layernorm_2");
    experts.routed_norm = spec_norm(spec, "post_feedforward_layernorm_2");
    experts.shared_norm = spec_norm(spec, "post_feedforward_layernorm_1");
    spec_set_experts(spec, layer, experts);
}

static void add_layer_inputs(struct keys keys, struct model_spec *spec)
{
    const char *key = "vocab_size_per_layer_input";
    spec->layer_inputs = (struct layer_inputs_spec){
        .width = read_head_dim(keys, "hidden_size_per_layer_input", 256),
        .n_vocab = keys_size(keys, key, 262144, MAX_VOCAB),
        .tokens = "embed_tokens_per_layer",
        .projection = "per_layer_model_projection",
        .norm = spec_norm(spec, "per_layer_projection_norm"),
    };
    if (spec->layer_inputs.n_vocab < spec->n_vocab)
        keys_refuse(keys, key, keys_get(keys, key), "it must be at least vocab_size");
    for (int32_t i = 0; i < spec->n_layers; i++)
        spec->layer[i].sublayer[2] = (struct sublayer_spec){
            .kind = SUBLAYER_LAYER_INPUT,
            .post_norm = spec_norm(spec, "post_per_layer_input_norm"),
            .residual_scale = 1,
            .mlp = {spec->layer_inputs.width, .up.names = {"per_layer_input_gate"},
                    .down.names = {"per_layer_projection"}},
        };
}

static void describe(struct keys keys, struct model_spec *spec)
{
    describe_gemma(keys, spec);
    spec->style = &style;
    spec_set_norms_add_one(spec, false);
    add_head_norms(spec, "self_attn.q_norm", "self_attn.k_norm");
    if (!keys_get(keys, "rope_parameters"))
        keys_refuse(keys, "rope_parameters", NULL, "it must give the RoPE of each kind of layer");
    int32_t n_own = spec->n_layers - keys_count(keys, "num_kv_shared_layers", 0, MAX_LAYERS);
    for (int32_t i = 0; i < spec->n_layers; i++) {
        describe_heads(keys, i, slides(keys, spec, i), spec_attention(spec, i));
        read_window_and_rope(keys, spec, i, slides(keys, spec, i), "rope_local_base_freq");
        if (i >= n_own)
            share_kv(keys, spec, i, n_own);
        if (keys_flag(keys, "enable_moe_block", false))
            add_experts(keys, spec, i);
        spec->layer[i].factor = "layer_scalar";
    }
    if (keys_count(keys, "hidden_size_per_layer_input", 256, MAX_WIDTH) > 0)
        add_layer_inputs(keys, spec);
}

static const struct key_default defaults[] = {
    {"num_key_value_heads", 4},
    {"head_dim", 256},
    {"max_position_embeddings", 131072},
    {"sliding_window", 512},
    {"rope_theta", 1e6},
    {"tie_word_embeddings", true},
    {0},
};

static const char *const harmless[] = {"vocab_size_per_layer_input",
                                       "use_double_wide_mlp",
                                       "num_global_key_value_heads",
                                       "global_head_dim",
                                       "num_experts",
                                       "top_k_experts",
                                       "moe_intermediate_size",
                                       NULL};

const struct family gemma4_text_family = {
    .model_type = "gemma4_text",
    .wrapper = "gemma4",
    .describe = describe,
    .defaults = defaults,
    .aliases = (const struct key_alias[]){{"num_experts_per_tok", "top_k_experts"}, {0}},
    .harmless = harmless,
};
