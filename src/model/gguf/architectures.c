/* Each function reads an architecture's keys and writes its family's. What the converter does not record, such as
 * biases and the kinds of layer, follows from which tensors are there. What neither tells is what llama.cpp assumes. */
#include "model/gguf/architectures.h"

#include <math.h>
#include <stdio.h>

#include "base/buffer.h"
#include "model/gguf/rope.h"
#include "model/spec/spec.h"

void translation_put(struct translation *translation, json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new(object, key, value) != 0)
        keys_fail_no_memory(translation->keys);
}

static void put(struct translation *to, const char *key, json_t *value)
{
    translation_put(to, to->config, key, value);
}

static void put_in_rope(struct translation *to, const char *key, json_t *value)
{
    translation_put(to, json_object_get(to->config, "rope_parameters"), key, value);
}

/* A key may give a size for each layer, with 0 where it does not apply. Other differences show in the shapes. */
static int32_t size_of(const struct translation *from, const char *key, int32_t fallback)
{
    const json_t *list = keys_get(from->keys, key);
    if (!json_is_array(list))
        return keys_size(from->keys, key, fallback, INT32_MAX);
    json_int_t largest = 1;
    for (size_t i = 0; i < json_array_size(list); i++)
        largest = MAX(largest, MIN(json_integer_value(json_array_get(list, i)), INT32_MAX));
    return (int32_t)largest;
}

static void copy_size(struct translation *t, const char *from, const char *to)
{
    put(t, to, json_integer(size_of(t, from, REQUIRED)));
}

/* If it is there. */
static void copy(struct translation *t, const char *from, const char *to)
{
    if (keys_get(t->keys, from))
        put(t, to, json_incref((json_t *)keys_get(t->keys, from)));
}

static bool layer_has(const struct translation *t, int32_t layer, const char *name)
{
    char whole[64];
    snprintf(whole, sizeof whole, "blk.%d.%s", layer, name);
    return checkpoint_find(t->checkpoint, whole) != NULL;
}

static bool any_layer_has(const struct translation *t, const char *name)
{
    int32_t layer = 0;
    while (layer < t->n_layers && !layer_has(t, layer, name))
        layer++;
    return layer < t->n_layers;
}

static void put_if_any_has(struct translation *t, const char *name, const char *flag)
{
    if (any_layer_has(t, name))
        put(t, flag, json_true());
}

static void add_layer_type(struct translation *t, const char *type)
{
    if (!json_object_get(t->config, "layer_types"))
        put(t, "layer_types", json_array());
    if (json_array_append_new(json_object_get(t->config, "layer_types"), json_string(type)) != 0)
        keys_fail_no_memory(t->keys);
}

static void list_recurrent_layers(struct translation *t, const char *their_tensor, const char *their_type)
{
    for (int32_t i = 0; i < t->n_layers; i++)
        add_layer_type(t, layer_has(t, i, their_tensor) ? their_type : "full_attention");
}

/* The pattern is a flag for each layer, or a period whose last layer has no window. */
static bool slides(const struct translation *t, int32_t layer, int32_t usual_period)
{
    const char *key = "attention.sliding_window_pattern";
    const json_t *flags = keys_get(t->keys, key), *flag = json_array_get(flags, layer);
    if (json_is_array(flags) && !flag)
        keys_refuse(t->keys, key, flags, "it must have an entry for each layer");
    bool is_chosen = json_is_array(flags) ? json_is_true(flag) || json_number_value(flag) != 0
                                          : (layer + 1) % keys_size(t->keys, key, usual_period, INT32_MAX) != 0;
    return is_chosen && keys_count(t->keys, "attention.sliding_window", 0, INT32_MAX) > 0;
}

/* Says whether any layer has one. */
static bool add_windows(struct translation *t, int32_t usual_period)
{
    bool any_slides = false;
    for (int32_t i = 0; i < t->n_layers; i++) {
        add_layer_type(t, slides(t, i, usual_period) ? "sliding_attention" : "full_attention");
        any_slides |= slides(t, i, usual_period);
    }
    if (any_slides)
        copy(t, "attention.sliding_window", "sliding_window");
    return any_slides;
}

/* Layers with a window have a base of their own, and no scaling. */
static void add_windows_with_rope(struct translation *t, int32_t usual_period, float usual_base)
{
    json_t *by_type = json_pack("{sO}", "full_attention", json_object_get(t->config, "rope_parameters"));
    double base = keys_positive(t->keys, "rope.freq_base_swa", usual_base);
    if (add_windows(t, usual_period))
        translation_put(t, by_type, "sliding_attention", json_pack("{sf}", "rope_theta", base));
    put(t, "rope_parameters", by_type);
}

/* Returns the size of a head. That of its values shows in the shapes. */
static int32_t add_frame(struct translation *t)
{
    int32_t n_heads = size_of(t, "attention.head_count", REQUIRED), width = size_of(t, "embedding_length", REQUIRED);
    int32_t head_dim = size_of(t, "attention.key_length", MAX(width / n_heads, 1));
    keys_get(t->keys, "attention.value_length");
    copy_size(t, "context_length", "max_position_embeddings");
    put(t, "num_hidden_layers", json_integer(t->n_layers));
    put(t, "hidden_size", json_integer(width));
    put(t, "num_attention_heads", json_integer(n_heads));
    put(t, "head_dim", json_integer(head_dim));
    return head_dim;
}

static int32_t add_llama_frame(struct translation *t)
{
    int32_t head_dim = add_frame(t), n_heads = size_of(t, "attention.head_count", REQUIRED);
    put(t, "num_key_value_heads", json_integer(size_of(t, "attention.head_count_kv", n_heads)));
    put(t, "rms_norm_eps", json_real(keys_positive(t->keys, "attention.layer_norm_rms_epsilon", REQUIRED)));
    if (keys_get(t->keys, "feed_forward_length"))
        copy_size(t, "feed_forward_length", "intermediate_size");
    if (any_layer_has(t, "attn_q.bias") || any_layer_has(t, "attn_output.bias"))
        put(t, "attention_bias", json_true());
    put_if_any_has(t, "ffn_down.bias", "mlp_bias");
    return head_dim;
}

static void translate_dense(struct translation *t)
{
    int32_t head_dim = add_llama_frame(t);
    put(t, "rope_parameters", gguf_rope(t->keys, t->checkpoint, head_dim));
}

/* Says whether there are any. Dense models may state that they have 0. */
static bool add_experts(struct translation *t, const char *count_key)
{
    keys_get(t->keys, "expert_used_count");
    if (keys_count(t->keys, "expert_count", 0, INT32_MAX) == 0)
        return false;
    copy_size(t, "expert_count", count_key);
    copy_size(t, "expert_used_count", "num_experts_per_tok");
    return true;
}

/* Mistral's window is not recorded. */
static void translate_llama(struct translation *t)
{
    translate_dense(t);
    if (add_experts(t, "num_local_experts"))
        put(t, "model_type", json_string("mixtral"));
}

static void translate_smollm3(struct translation *t)
{
    translate_dense(t);
    copy(t, "attention.rope_pattern", "no_rope_layers");
}

static bool is_yarn(const struct translation *t)
{
    return json_is_text(keys_get(t->keys, "rope.scaling.type"), "yarn");
}

static void translate_mistral3(struct translation *t)
{
    translate_dense(t);
    double weight = keys_number(t->keys, "rope.scaling.yarn_log_multiplier", 0);
    if (is_yarn(t)) {
        put_in_rope(t, "mscale", json_real(1));
        put_in_rope(t, "mscale_all_dim", json_real(weight));
    }
    double growth = keys_number(t->keys, "attention.temperature_scale", 0);
    if (growth != 0) {
        put(t, "model_type", json_string("ministral3"));
        put_in_rope(t, "llama_4_scaling_beta", json_real(growth));
    }
}

static void translate_phi3(struct translation *t)
{
    translate_dense(t);
    if (keys_count(t->keys, "attention.sliding_window", 0, INT32_MAX) > 0)
        copy(t, "attention.sliding_window", "sliding_window");
}

static void translate_olmo(struct translation *t)
{
    translate_dense(t);
    add_windows_with_rope(t, 4, keys_positive(t->keys, "rope.freq_base", 10000));
}

static void translate_gpt2(struct translation *t)
{
    add_frame(t);
    copy_size(t, "feed_forward_length", "n_inner");
    put(t, "layer_norm_epsilon", json_real(keys_positive(t->keys, "attention.layer_norm_epsilon", REQUIRED)));
}

/* The scale of the scores is not recorded. Only the 27B models, which their depth gives away, have an unusual one. */
static void add_gemma(struct translation *t, int32_t depth_of_27b)
{
    translate_dense(t);
    int32_t share = size_of(t, "embedding_length", REQUIRED) / size_of(t, "attention.head_count", REQUIRED);
    put(t, "query_pre_attn_scalar",
        json_integer(t->n_layers == depth_of_27b ? share : size_of(t, "attention.key_length", REQUIRED)));
    copy(t, "attn_logit_softcapping", "attn_logit_softcapping");
    copy(t, "final_logit_softcapping", "final_logit_softcapping");
}

static void translate_gemma2(struct translation *t)
{
    add_gemma(t, 46);
    if (keys_get(t->keys, "attention.sliding_window"))
        add_windows(t, 2);
}

static void translate_gemma3(struct translation *t)
{
    add_gemma(t, 62);
    add_windows_with_rope(t, 6, 10000);
}

static int32_t size_in_layer(const struct translation *t, const char *key, int32_t layer)
{
    const json_t *list = keys_get(t->keys, key);
    json_int_t size = json_integer_value(json_is_array(list) ? json_array_get(list, layer) : list);
    if (size < 1 || size > INT32_MAX)
        keys_refuse(t->keys, key, list, "it must give layer %d a size", layer);
    return (int32_t)size;
}

static void add_gemma4_heads(struct translation *t, int32_t full_head_dim)
{
    int32_t head_dim = size_of(t, "attention.key_length_swa", REQUIRED), full = 0;
    keys_get(t->keys, "attention.value_length_swa");
    if (size_of(t, "rope.dimension_count_swa", head_dim) != head_dim ||
        size_of(t, "rope.dimension_count", full_head_dim) != full_head_dim)
        keys_refuse(t->keys, "rope.dimension_count", keys_get(t->keys, "rope.dimension_count"),
                    "it and rope.dimension_count_swa must be the sizes of the heads");
    while (full + 1 < t->n_layers && slides(t, full, 6))
        full++;
    put(t, "head_dim", json_integer(head_dim));
    put(t, "global_head_dim", json_integer(full_head_dim));
    put(t, "num_key_value_heads", json_integer(size_in_layer(t, "attention.head_count_kv", 0)));
    put(t, "num_global_key_value_heads", json_integer(size_in_layer(t, "attention.head_count_kv", full)));
    put(t, "attention_k_eq_v",
        json_boolean(layer_has(t, full, "attn_k.weight") && !layer_has(t, full, "attn_v.weight")));
}

static void translate_gemma4(struct translation *t)
{
    int32_t full_head_dim = add_llama_frame(t);
    add_gemma4_heads(t, full_head_dim);
    put(t, "rope_parameters", gguf_proportional_rope(t->keys, t->checkpoint, full_head_dim));
    add_windows_with_rope(t, 6, 10000);
    copy(t, "attention.shared_kv_layers", "num_kv_shared_layers");
    copy(t, "final_logit_softcapping", "final_logit_softcapping");
    int32_t width = size_in_layer(t, "feed_forward_length", 0);
    put(t, "intermediate_size", json_integer(width));
    put(t, "use_double_wide_mlp", json_boolean(size_of(t, "feed_forward_length", REQUIRED) > width));
    put(t, "hidden_size_per_layer_input",
        json_integer(keys_count(t->keys, "embedding_length_per_layer_input", 0, INT32_MAX)));
    const struct stored_tensor *table = checkpoint_find(t->checkpoint, "per_layer_token_embd.weight");
    if (table)
        put(t, "vocab_size_per_layer_input", json_integer(table->dims[0]));
    copy(t, "expert_feed_forward_length", "moe_intermediate_size");
    put(t, "enable_moe_block", json_boolean(add_experts(t, "num_experts") && any_layer_has(t, "ffn_gate_inp.weight")));
    if (!any_layer_has(t, "ffn_gate_inp.weight")) /* a dense model may keep the keys */
        json_object_del(t->config, "num_experts_per_tok");
}

/* Older files do not record that YaRN's ends are left unrounded. */
static void translate_gpt_oss(struct translation *t)
{
    translate_dense(t);
    add_experts(t, "num_local_experts");
    copy_size(t, "expert_feed_forward_length", "intermediate_size");
    add_windows(t, 2);
    if (is_yarn(t) && !keys_get(t->keys, "rope.scaling.yarn_truncate"))
        put_in_rope(t, "truncate", json_false());
}

static void add_qwen_experts(struct translation *t)
{
    add_experts(t, "num_experts");
    copy_size(t, "expert_feed_forward_length", "moe_intermediate_size");
    copy(t, "expert_shared_feed_forward_length", "shared_expert_intermediate_size");
    put(t, "norm_topk_prob", json_boolean(keys_flag(t->keys, "expert_weights_norm", true)));
}

static void translate_qwen3_moe(struct translation *t)
{
    translate_dense(t);
    add_qwen_experts(t);
}

/* The names that a family has for the sizes of its scans. */
struct scan_keys {
    const char *n_taps, *key_dim, *n_key_heads, *n_heads, *value_dim;
};

static void add_scans(struct translation *t, struct scan_keys names)
{
    copy_size(t, "ssm.conv_kernel", names.n_taps);
    copy_size(t, "ssm.state_size", names.key_dim);
    copy_size(t, "ssm.group_count", names.n_key_heads);
    copy_size(t, "ssm.time_step_rank", names.n_heads);
    put(t, names.value_dim,
        json_integer(size_of(t, "ssm.inner_size", REQUIRED) / size_of(t, "ssm.time_step_rank", REQUIRED)));
}

static void translate_qwen3_5(struct translation *t)
{
    translate_dense(t);
    add_scans(t, (struct scan_keys){"linear_conv_kernel_dim", "linear_key_head_dim", "linear_num_key_heads",
                                    "linear_num_value_heads", "linear_value_head_dim"});
    list_recurrent_layers(t, "ssm_conv1d.weight", "linear_attention");
    keys_get(t->keys, "attention.recurrent_layers");
    keys_get(t->keys, "full_attention_interval");
    keys_get(t->keys, "rope.dimension_sections");
}

static void translate_qwen3_5_moe(struct translation *t)
{
    translate_qwen3_5(t);
    add_qwen_experts(t);
}

/* Only routers of this kind have a correction, and some files do not name the kind. */
static void add_sigmoid_experts(struct translation *t)
{
    enum { SOFTMAX = 1, SIGMOID };
    const char *key = "expert_gating_func";
    bool looks_sigmoid = any_layer_has(t, "exp_probs_b.bias") || !any_layer_has(t, "ffn_gate_inp.weight");
    if (keys_count(t->keys, key, looks_sigmoid ? SIGMOID : SOFTMAX, INT32_MAX) != SIGMOID)
        keys_refuse(t->keys, key, keys_get(t->keys, key), "only 2, the sigmoid, is supported");
    add_experts(t, "n_routed_experts");
    copy_size(t, "expert_feed_forward_length", "moe_intermediate_size");
    copy(t, "expert_shared_count", "n_shared_experts");
    put(t, "n_group", json_integer(MAX(keys_count(t->keys, "expert_group_count", 1, INT32_MAX), 1)));
    put(t, "topk_group", json_integer(MAX(keys_count(t->keys, "expert_group_used_count", 1, INT32_MAX), 1)));
    put(t, "norm_topk_prob", json_boolean(keys_flag(t->keys, "expert_weights_norm", false)));
    put(t, "routed_scaling_factor", json_real(keys_positive(t->keys, "expert_weights_scale", 1)));
}

static void add_deepseek_experts(struct translation *t)
{
    add_sigmoid_experts(t);
    put(t, "first_k_dense_replace", json_integer(keys_count(t->keys, "leading_dense_block_count", 0, INT32_MAX)));
}

static void translate_glm4_moe(struct translation *t)
{
    translate_dense(t);
    add_deepseek_experts(t);
    put_if_any_has(t, "attn_q_norm.weight", "use_qk_norm");
}

static void translate_deepseek(struct translation *t)
{
    add_llama_frame(t);
    add_deepseek_experts(t);
    if (!keys_get(t->keys, "expert_group_count"))
        keys_refuse(t->keys, "expert_group_count", NULL, "older files lose how experts are grouped: convert it again");
    int32_t rope_dim = size_of(t, "rope.dimension_count", REQUIRED);
    put(t, "head_dim", json_integer(rope_dim));
    put(t, "qk_rope_head_dim", json_integer(rope_dim));
    put(t, "qk_nope_head_dim", json_integer(size_of(t, "attention.key_length_mla", REQUIRED) - rope_dim));
    copy_size(t, "attention.value_length_mla", "v_head_dim");
    copy_size(t, "attention.kv_lora_rank", "kv_lora_rank");
    int32_t query_rank = keys_count(t->keys, "attention.q_lora_rank", 0, INT32_MAX);
    put(t, "q_lora_rank", query_rank ? json_integer(query_rank) : json_null());
    put(t, "rope_parameters", gguf_rope(t->keys, t->checkpoint, rope_dim));
    double weight = keys_number(t->keys, "rope.scaling.yarn_log_multiplier", 0) * 10;
    if (is_yarn(t)) {
        put_in_rope(t, "mscale", json_real(weight));
        put_in_rope(t, "mscale_all_dim", json_real(weight));
    }
}

static void add_granite_hybrid(struct translation *t, bool has_rope, int32_t shared_width)
{
    put(t, "model_type", json_string("granitemoehybrid"));
    put(t, "position_embedding_type", json_string(has_rope ? "rope" : "nope"));
    put(t, "shared_intermediate_size",
        json_integer(shared_width ? shared_width : size_of(t, "feed_forward_length", REQUIRED)));
    list_recurrent_layers(t, "ssm_in.weight", "linear_attention");
    if (keys_get(t->keys, "ssm.inner_size"))
        add_scans(
            t, (struct scan_keys){"mamba_d_conv", "mamba_d_state", "mamba_n_groups", "mamba_n_heads", "mamba_d_head"});
    put_if_any_has(t, "ssm_in.bias", "mamba_proj_bias");
    put(t, "mamba_conv_bias", json_boolean(any_layer_has(t, "ssm_conv1d.bias")));
}

/* A Granite 4 without Mamba layers is filed under the older architectures. `finetuned` says whether there is RoPE. */
static void translate_granite(struct translation *t)
{
    translate_dense(t);
    double head_dim = json_number_value(json_object_get(t->config, "head_dim"));
    put(t, "attention_multiplier", json_real(keys_number(t->keys, "attention.scale", 1 / sqrt(MAX(head_dim, 1)))));
    copy(t, "embedding_scale", "embedding_multiplier");
    copy(t, "residual_scale", "residual_multiplier");
    copy(t, "logit_scale", "logits_scaling");
    bool has_experts = add_experts(t, "num_local_experts");
    bool has_rope = keys_flag(t->keys, "rope.scaling.finetuned", true);
    int32_t shared_width = keys_count(t->keys, "expert_shared_feed_forward_length", 0, INT32_MAX);
    if (shared_width || !has_rope || keys_get(t->keys, "ssm.inner_size")) {
        add_granite_hybrid(t, has_rope, shared_width);
        if (!has_experts)
            put(t, "num_local_experts", json_integer(0));
    } else if (has_experts) {
        put(t, "model_type", json_string("granitemoe"));
    }
}

static void translate_lfm2(struct translation *t)
{
    translate_dense(t);
    put(t, "block_auto_adjust_ff_dim", json_false());
    copy_size(t, "shortconv.l_cache", "conv_L_cache");
    put_if_any_has(t, "shortconv.in_proj.bias", "conv_bias");
    list_recurrent_layers(t, "shortconv.conv.weight", "conv");
}

/* It has no RoPE, whatever the keys say of that. */
static void translate_nemotron_h(struct translation *t)
{
    add_frame(t);
    keys_get(t->keys, "rope.dimension_count");
    keys_get(t->keys, "rope.freq_base");
    copy_size(t, "attention.head_count_kv", "num_key_value_heads");
    copy_size(t, "feed_forward_length", "intermediate_size");
    copy(t, "attention.layer_norm_rms_epsilon", "layer_norm_epsilon");
    copy(t, "attention.layer_norm_epsilon", "layer_norm_epsilon");
    add_scans(t, (struct scan_keys){"conv_kernel", "ssm_state_size", "n_groups", "mamba_num_heads", "mamba_head_dim"});
    put_if_any_has(t, "ssm_in.bias", "use_bias");
    put(t, "use_conv_bias", json_boolean(any_layer_has(t, "ssm_conv1d.bias")));
    put_if_any_has(t, "ffn_down.bias", "mlp_bias");
    for (int32_t i = 0; i < t->n_layers; i++)
        add_layer_type(t, layer_has(t, i, "ssm_in.weight")         ? "mamba"
                          : layer_has(t, i, "attn_output.weight")  ? "attention"
                          : layer_has(t, i, "ffn_gate_inp.weight") ? "moe"
                                                                   : "mlp");
}

static void translate_nemotron_h_moe(struct translation *t)
{
    translate_nemotron_h(t);
    copy(t, "expert_shared_feed_forward_length", "moe_shared_expert_intermediate_size");
    copy(t, "moe_latent_size", "moe_latent_size");
    add_sigmoid_experts(t);
}

static const struct architecture architectures[] = {
    {"deepseek2", "deepseek_v3", .translate = translate_deepseek},
    {"gemma2", "gemma2", .translate = translate_gemma2},
    {"gemma3", "gemma3_text", .translate = translate_gemma3},
    {"gemma4", "gemma4_text", .translate = translate_gemma4},
    {"glm4moe", "glm4_moe", .translate = translate_glm4_moe},
    {"gpt-oss", "gpt_oss", .translate = translate_gpt_oss},
    {"gpt2", "gpt2", .translate = translate_gpt2},
    {"granite", "granite", translate_granite, .pairs_neighbours = true},
    {"granitehybrid", "granite", translate_granite, .pairs_neighbours = true},
    {"granitemoe", "granite", translate_granite, .pairs_neighbours = true},
    {"lfm2", "lfm2", .translate = translate_lfm2},
    {"llama", "llama", translate_llama, .pairs_neighbours = true},
    {"mistral3", "llama", translate_mistral3, .pairs_neighbours = true},
    {"nemotron_h", "nemotron_h", translate_nemotron_h, .pairs_neighbours = true},
    {"nemotron_h_moe", "nemotron_h", translate_nemotron_h_moe, .pairs_neighbours = true},
    {"olmo2", "olmo3", .translate = translate_olmo},
    {"phi3", "phi3", .translate = translate_phi3},
    {"qwen2", "qwen2", .translate = translate_dense},
    {"qwen3", "qwen3", .translate = translate_dense},
    {"qwen35", "qwen3_5_text", translate_qwen3_5, .tiles_values = true},
    {"qwen35moe", "qwen3_5_moe_text", translate_qwen3_5_moe, .tiles_values = true},
    {"qwen3moe", "qwen3_moe", .translate = translate_qwen3_moe},
    {"qwen3next", "qwen3_next", .translate = translate_qwen3_5_moe},
    {"smollm3", "smollm3", translate_smollm3, .pairs_neighbours = true},
};

const struct architecture *architecture_find(const struct gguf_header *header, struct error *error)
{
    struct str name = gguf_text(header, "general.architecture");
    for (size_t i = 0; i < COUNT_OF(architectures); i++)
        if (str_equal(name, str_from(architectures[i].name)))
            return &architectures[i];
    struct buffer known = {0};
    for (size_t i = 0; i < COUNT_OF(architectures); i++)
        buffer_printf(&known, "%s%s", i ? ", " : "", architectures[i].name);
    json_t *value = json_stringn(name.data, MIN(name.length, 64));
    keys_refuse((struct keys){.file = &(struct key_file){.error = error}}, "general.architecture",
                name.length ? value : NULL, "only these are supported: %s", buffer_str(&known).data);
    json_decref(value);
    buffer_free(&known);
    return NULL;
}
