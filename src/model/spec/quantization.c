#include "model/spec/quantization.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/json_input.h"

enum { LONGEST_SIDE = 1 << 24, USUAL_BLOCK = 128 };

#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Keys that say which modules are quantized, which their tensors show, or how activations are, which we do not. */
static const char *const unused_keys[] = {"act_bits",
                                          "act_data_type",
                                          "act_dynamic",
                                          "act_group_size",
                                          "act_sym",
                                          "activation_scheme",
                                          "block_name_to_quantize",
                                          "ignore",
                                          "ignored_layers",
                                          "input_activations",
                                          "kv_cache_scheme",
                                          "lm_head",
                                          "modules_in_block_to_quantize",
                                          "modules_to_convert",
                                          "modules_to_not_convert",
                                          "output_activations",
                                          "quant_block_list",
                                          "static_attention_dtype",
                                          "static_attention_granularity",
                                          "static_kv_dtype",
                                          "static_kv_granularity",
                                          "targets",
                                          "to_quant_block_names",
                                          NULL};

/* Keys that tell how the codes were chosen, or which kernels another program should run. */
static const char *const notes[] = {"act_group_aware",
                                    "amp",
                                    "autoround_version",
                                    "backend",
                                    "batch_size",
                                    "cache_block_outputs",
                                    "damp_auto_increment",
                                    "damp_percent",
                                    "dataset",
                                    "dequantize",
                                    "disable_exllama",
                                    "do_fuse",
                                    "enable_minmax_tuning",
                                    "enable_norm_bias_tuning",
                                    "enable_quanted_input",
                                    "exllama_config",
                                    "fuse_max_seq_len",
                                    "global_compression_ratio",
                                    "gradient_accumulate_steps",
                                    "hyb_act",
                                    "iters",
                                    "low_gpu_mem_usage",
                                    "lr",
                                    "max_input_length",
                                    "meta",
                                    "minmax_lr",
                                    "model_file_base_name",
                                    "model_name_or_path",
                                    "model_seqlen",
                                    "module_name_preceding_first_block",
                                    "modules_to_fuse",
                                    "mse",
                                    "nsamples",
                                    "observer",
                                    "observer_kwargs",
                                    "pad_token_id",
                                    "provider",
                                    "quantization_status",
                                    "scale_dtype",
                                    "seqlen",
                                    "static_groups",
                                    "sym",
                                    "tokenizer",
                                    "true_sequential",
                                    "use_cuda_fp16",
                                    "use_exllama",
                                    "zp_dtype",
                                    NULL};

static bool is_off(const json_t *value)
{
    return json_is_null(value) || json_is_false(value) || (json_is_object(value) && json_object_size(value) == 0) ||
           (json_is_array(value) && json_array_size(value) == 0);
}

static void refuse_unread(struct keys keys)
{
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)keys.object, key, value)
    {
        if (json_object_get(keys.read, key) || is_off(value) || is_listed(unused_keys, key) || is_listed(notes, key) ||
            keys.file->failed)
            continue;
        json_t *name = json_string(key);
        char *spelling = json_dumps(name, JSON_ENCODE_ANY); /* so that it holds no control character */
        keys_refuse(keys, spelling ? spelling : "a key", value, "that setting is not supported");
        free(spelling);
        json_decref(name);
    }
}

/* The number of the spelling that the key holds, in either case. An absent key is `fallback`, unless that is -1. */
static int32_t read_choice(struct keys keys, const char *key, const char *const *spellings, int32_t fallback)
{
    const json_t *value = keys_get(keys, key);
    if (!value && fallback >= 0)
        return fallback;
    struct str text = json_to_str(value);
    char known[256] = "";
    for (int32_t i = 0; spellings[i]; i++) {
        if (text.length == strlen(spellings[i]) && strcasecmp(text.data, spellings[i]) == 0)
            return i;
        size_t length = strlen(known);
        snprintf(known + length, sizeof known - length, "%s%s", i ? ", " : "", spellings[i]);
    }
    keys_refuse(keys, key, value, "only %s %s supported", known, spellings[1] ? "are" : "is");
    return 0;
}

static struct keys enter_object(struct keys keys, const char *key, const char *label)
{
    const json_t *value = json_member(keys.object, key);
    if (value && !json_is_object(value))
        keys_refuse(keys, label, value, "it must be an object");
    return keys_enter(keys, key);
}

static void add_scheme(struct keys keys, struct stored_quantization *quantization, struct scheme scheme)
{
    for (const struct scheme *known = quantization->scheme; known < quantization->scheme + quantization->n_schemes;
         known++)
        if (known->is_float == scheme.is_float && known->bits == scheme.bits &&
            known->block_outputs == scheme.block_outputs && known->group_inputs == scheme.group_inputs &&
            known->has_zeros == scheme.has_zeros && known->is_reordered == scheme.is_reordered &&
            known->has_global_scale == scheme.has_global_scale)
            return;
    if (quantization->n_schemes == MAX_SCHEMES)
        keys_refuse(keys, "a scheme", keys.object, "there may be at most %d that differ", MAX_SCHEMES);
    else
        quantization->scheme[quantization->n_schemes++] = scheme;
}

static int32_t read_group_size(struct keys keys, int32_t fallback)
{
    if (!keys_get(keys, "group_size") && fallback != REQUIRED)
        return fallback;
    return keys_number(keys, "group_size", 0) == -1 ? WHOLE_SIDE
                                                    : keys_size(keys, "group_size", REQUIRED, LONGEST_SIDE);
}

static void read_block(struct keys keys, const char *key, struct scheme *scheme)
{
    const json_t *sides = keys_get(keys, key);
    int64_t n_outputs = 0, n_inputs = 0;
    if (json_array_size(sides) != 2 || !json_to_integer(json_array_get(sides, 0), &n_outputs) ||
        !json_to_integer(json_array_get(sides, 1), &n_inputs) || MIN(n_outputs, n_inputs) < 1 ||
        MAX(n_outputs, n_inputs) > LONGEST_SIDE)
        keys_refuse(keys, key, sides, "it must be two sizes from 1 to %d", LONGEST_SIDE);
    scheme->block_outputs = (int32_t)n_outputs;
    scheme->group_inputs = (int32_t)n_inputs;
}

static void read_strategy(struct keys keys, struct scheme *scheme)
{
    enum { TENSOR, CHANNEL, GROUP, TENSOR_GROUP, BLOCK };
    double size = keys_number(keys, "group_size", 0);
    int32_t implied = size > 0 ? GROUP : size < 0 ? CHANNEL : TENSOR;
    int32_t strategy =
        read_choice(keys, "strategy", LIST("tensor", "channel", "group", "tensor_group", "block"), implied);
    scheme->block_outputs = strategy == TENSOR ? WHOLE_SIDE : 1;
    scheme->group_inputs = strategy == GROUP || strategy == TENSOR_GROUP ? read_group_size(keys, REQUIRED) : WHOLE_SIDE;
    scheme->has_global_scale = strategy == TENSOR_GROUP;
    if (strategy == BLOCK)
        read_block(keys, "block_structure", scheme);
}

static struct scheme read_weights(struct keys keys)
{
    struct scheme scheme = {.is_float = read_choice(keys, "type", LIST("int", "float"), 0) == 1};
    scheme.bits = keys_size(keys, "num_bits", 8, 8);
    scheme.has_zeros = !keys_flag(keys, "symmetric", true);
    if (scheme.is_float && scheme.bits != 4 && scheme.bits != 8)
        keys_refuse(keys, "num_bits", keys_get(keys, "num_bits"), "floats must have 4 or 8 bits");
    if (scheme.is_float && scheme.has_zeros)
        keys_refuse(keys, "symmetric", json_false(), "floats with zero points are not supported");
    read_strategy(keys, &scheme);
    const json_t *order = keys_get(keys, "actorder");
    scheme.is_reordered = json_is_boolean(order)
                              ? json_is_true(order)
                              : read_choice(keys, "actorder", LIST("weight", "static", "group", "dynamic"), 0) >= 2;
    refuse_unread(keys);
    return scheme;
}

/* The tensors show which of these a module has. */
static void check_format(struct keys keys)
{
    read_choice(keys, "format",
                LIST("pack-quantized", "int-quantized", "float-quantized", "naive-quantized", "nvfp4-pack-quantized",
                     "mxfp4-pack-quantized", "mxfp8-quantized", "mixed-precision"),
                0);
}

static void read_compressed_tensors(struct keys keys, struct stored_quantization *quantization)
{
    struct keys groups = enter_object(keys, "config_groups", "config_groups");
    const char *name;
    json_t *value;
    json_object_foreach((json_t *)groups.object, name, value)
    {
        struct keys group = enter_object(groups, name, "one of config_groups");
        struct keys weights = enter_object(group, "weights", "weights");
        if (weights.object) {
            add_scheme(weights, quantization, read_weights(weights));
            check_format(json_member(value, "format") ? group : keys);
        }
        keys_get(group, "format");
        refuse_unread(group);
    }
    /* Sparse weights that are stored dense are just weights. */
    const json_t *sparsity = keys_get(keys, "sparsity_config");
    if (sparsity && !is_off(sparsity) && !json_is_text(json_member(sparsity, "format"), "dense"))
        keys_refuse(keys, "sparsity_config", sparsity, "only its dense format is supported");
    keys_get(keys, "format");
    keys_get(keys, "version");
}

static struct scheme read_gptq_scheme(struct keys keys, struct scheme scheme)
{
    scheme.bits = keys_size(keys, "bits", scheme.bits, 8);
    if (scheme.bits != 8 && (scheme.bits < 2 || scheme.bits > 4))
        keys_refuse(keys, "bits", keys_get(keys, "bits"), "GPTQ has 2, 3, 4 or 8");
    scheme.group_inputs = read_group_size(keys, scheme.group_inputs);
    scheme.is_reordered = keys_flag(keys, "desc_act", scheme.is_reordered);
    read_choice(keys, "data_type", LIST("int", "int_sym", "int_asym"), 0);
    return scheme;
}

/* `dynamic` maps patterns of modules to their own settings. */
static void read_gptq(struct keys keys, struct stored_quantization *quantization)
{
    const char *const *formats = LIST("gptq", "gptq_v2");
    int32_t format = read_choice(keys, "format", formats, 0);
    quantization->zeros_are_one_less = read_choice(keys, "checkpoint_format", formats, format) == 0;
    read_choice(keys, "pack_dtype", LIST("int32"), 0);
    read_choice(keys, "method", LIST("gptq"), 0);
    struct scheme usual = read_gptq_scheme(
        keys, (struct scheme){.bits = REQUIRED, .block_outputs = 1, .group_inputs = USUAL_BLOCK, .has_zeros = true});
    add_scheme(keys, quantization, usual);

    struct keys rules = enter_object(keys, "dynamic", "dynamic");
    const char *pattern;
    json_t *value;
    json_object_foreach((json_t *)rules.object, pattern, value)
    {
        struct keys rule = keys_enter(rules, pattern);
        if (strncmp(pattern, "-:", 2) == 0 || !json_is_object(value))
            continue;
        add_scheme(rule, quantization, read_gptq_scheme(rule, usual));
        refuse_unread(rule);
    }
}

/* `qzeros` is stored with or without `zero_point`. */
static void read_awq(struct keys keys, struct stored_quantization *quantization)
{
    for (const char *const *key = LIST("version", "format", "checkpoint_format"); *key; key++)
        read_choice(keys, *key, LIST("gemm"), 0);
    read_choice(keys, "pack_dtype", LIST("int32"), 0);
    read_choice(keys, "method", LIST("awq"), 0);
    read_choice(keys, "data_type", LIST("int", "int_sym", "int_asym"), 0);
    keys_flag(keys, "zero_point", true);
    if (keys_size(keys, "bits", 4, 8) != 4)
        keys_refuse(keys, "bits", keys_get(keys, "bits"), "AWQ has 4");
    int32_t group_inputs = read_group_size(keys, USUAL_BLOCK);
    add_scheme(keys, quantization,
               (struct scheme){.bits = 4, .block_outputs = 1, .group_inputs = group_inputs, .has_zeros = true});
}

/* With no word of blocks, transformers assumes the usual ones and vLLM none. */
static void read_fp8(struct keys keys, struct stored_quantization *quantization)
{
    read_choice(keys, "fmt", LIST("e4m3"), 0);
    read_choice(keys, "scale_fmt", LIST("float", "ue8m0"), 0);
    read_choice(keys, "expert_dtype", LIST("fp8"), 0);
    struct scheme scheme = {.is_float = true, .bits = 8, .block_outputs = USUAL_BLOCK, .group_inputs = USUAL_BLOCK};
    bool has_blocks = keys_get(keys, "weight_block_size") != NULL;
    if (has_blocks)
        read_block(keys, "weight_block_size", &scheme);
    add_scheme(keys, quantization, scheme);
    if (has_blocks)
        return;
    scheme.block_outputs = scheme.group_inputs = WHOLE_SIDE;
    add_scheme(keys, quantization, scheme);
    scheme.block_outputs = 1;
    add_scheme(keys, quantization, scheme);
}

static void read_mxfp4(struct keys keys, struct stored_quantization *quantization)
{
    add_scheme(keys, quantization,
               (struct scheme){.is_float = true, .bits = 4, .block_outputs = 1, .group_inputs = 32});
}

void read_quantization(struct keys keys, struct stored_quantization *quantization)
{
    static void (*const readers[])(struct keys, struct stored_quantization *) = {
        [METHOD_COMPRESSED_TENSORS] = read_compressed_tensors,
        [METHOD_GPTQ] = read_gptq,
        [METHOD_AWQ] = read_awq,
        [METHOD_FP8] = read_fp8,
        [METHOD_MXFP4] = read_mxfp4,
    };
    const char *key = "quantization_config";
    struct keys settings = enter_object(keys, key, key);
    if (!settings.object || keys.file->failed)
        return;
    int32_t choice =
        read_choice(settings, "quant_method", LIST("compressed-tensors", "gptq", "awq", "fp8", "mxfp4"), -1);
    *quantization = (struct stored_quantization){.method = METHOD_COMPRESSED_TENSORS + choice};
    readers[quantization->method](settings, quantization);
    refuse_unread(settings);
    if (keys.file->failed)
        fail_within(keys.file->error, "%s", key);
    else if (json_object_set_new(keys.read, key, json_true()) != 0) /* none of it is to be warned of */
        keys_fail_no_memory(keys);
}
