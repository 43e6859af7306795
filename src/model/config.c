#include "model/config.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/json_input.h"
#include "base/log.h"
#include "model/families/family.h"
#include "model/gguf/metadata.h"
#include "model/spec/quantization.h"
#include "weights/gguf/open.h"

/* Keys that change no logit in any family: notes, training's settings, and old defaults for generating. The special
 * tokens are among them, as they are read apart. */
static const char *const harmless_keys[] = {"architectures",
                                            "attention_dropout",
                                            "auto_map",
                                            "bad_words_ids",
                                            "bos_token_id",
                                            "cache_implementation",
                                            "chunk_size_feed_forward",
                                            "diversity_penalty",
                                            "do_sample",
                                            "dtype",
                                            "early_stopping",
                                            "encoder_no_repeat_ngram_size",
                                            "eos_token_id",
                                            "gradient_checkpointing",
                                            "id2label",
                                            "initializer_range",
                                            "is_decoder",
                                            "is_encoder_decoder",
                                            "is_llama_config",
                                            "label2id",
                                            "length_penalty",
                                            "max_length",
                                            "min_length",
                                            "no_repeat_ngram_size",
                                            "num_beam_groups",
                                            "num_beams",
                                            "num_return_sequences",
                                            "output_attentions",
                                            "output_hidden_states",
                                            "output_router_logits",
                                            "output_scores",
                                            "pad_token_id",
                                            "pretraining_tp",
                                            "problem_type",
                                            "remove_invalid_values",
                                            "repetition_penalty",
                                            "return_dict",
                                            "return_dict_in_generate",
                                            "router_aux_loss_coef",
                                            "sep_token_id",
                                            "task_specific_params",
                                            "temperature",
                                            "tf_legacy_loss",
                                            "tie_encoder_decoder",
                                            "tokenizer_class",
                                            "top_k",
                                            "top_p",
                                            "torch_dtype",
                                            "torchscript",
                                            "transformers.js_config",
                                            "transformers_version",
                                            "typical_p",
                                            "unk_token_id",
                                            "unsloth_fixed",
                                            "unsloth_version",
                                            "use_bfloat16",
                                            "use_cache",
                                            NULL};

/* Settings that would change the computation of any family in ways that no op has. */
static void refuse_unsupported(struct keys keys)
{
    static const char *const unless_off[] = {"add_cross_attention", "rope_interleaved", "attention_chunk_size"};
    for (size_t i = 0; i < COUNT_OF(unless_off); i++) {
        const json_t *value = keys_get(keys, unless_off[i]);
        if (value && !json_is_false(value) && !(json_is_object(value) && json_object_size(value) == 0))
            keys_refuse(keys, unless_off[i], value, "that is not supported");
    }
    const json_t *value = keys_get(keys, "is_causal");
    if (json_is_false(value))
        keys_refuse(keys, "is_causal", value, "only causal attention is supported");
}

static void check_layer_types(struct keys keys, const struct family *family)
{
    const json_t *types = keys_get(keys, "layer_types");
    for (size_t i = 0; i < json_array_size(types); i++) {
        const json_t *type = json_array_get(types, i);
        if (!json_is_text(type, "full_attention") && !json_is_text(type, "sliding_attention") &&
            !(json_is_string(type) && is_listed(family->layer_types, json_string_value(type))))
            keys_refuse(keys, "one of layer_types", type, "the %s family has no such layer", family->model_type);
    }
}

/* Once the family has had its chance to read them. */
static void refuse_layer_overrides(struct keys keys)
{
    const char *key = "per_layer_config";
    if (!json_object_get(keys.read, key) && json_object_size(keys_get(keys, key)) > 0)
        keys_refuse(keys, key, keys_get(keys, key), "that is not supported for this model_type");
}

/* Each matrix of a stack is a weight of its own, so this bounds the memory that a config can ask for. */
static void limit_stacks(struct keys keys, const struct model_spec *spec)
{
    int32_t count = 0;
    for (int32_t i = 0; i < spec->n_layers; i++)
        for (const struct sublayer_spec *at = spec->layer[i].sublayer; at < spec->layer[i].sublayer + MAX_SUBLAYERS;
             at++)
            count += at->kind == SUBLAYER_EXPERTS            ? at->experts.n_experts
                     : at->kind == SUBLAYER_LATENT_ATTENTION ? at->latent.n_heads
                                                             : 0;
    if (count > MAX_STACKED)
        keys_refuse(keys, "num_hidden_layers", keys_get(keys, "num_hidden_layers"),
                    "its layers may have at most %d experts and latent heads in all", MAX_STACKED);
}

/* An override that the family does not read would change nothing, unseen. */
static void refuse_idle_overrides(struct keys keys, const json_t *overrides)
{
    static const char *const read_apart[] = {"bos_token_id", "eos_token_id", NULL};
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)overrides, key, value)
    {
        if (!json_object_get(keys.read, key) && !json_is_null(value) && !is_listed(read_apart, key))
            keys_refuse(keys, key, value, "--hf-overrides gives it, but it has no effect on this model_type");
    }
}

/* A wrapper's own keys are mostly about images and sound, so the unread ones are not listed. */
static bool describe(struct keys outer, struct model_config *config)
{
    struct keys keys = outer;
    struct model_spec *spec = &config->spec;
    const struct family *family = family_find(&keys);
    if (!family)
        return false;
    config->model_type = family->model_type;
    refuse_unsupported(outer);
    read_quantization(keys, &config->quantization);
    if (keys.object != outer.object)
        read_quantization(outer, &config->quantization);
    bool wrapper_ties = keys.object != outer.object && keys_flag(outer, "tie_word_embeddings", true);

    config->is_quantized = config->quantization.n_schemes > 0;
    keys.file->defaults = family->defaults;
    keys.file->aliases = family->aliases;
    refuse_unsupported(keys);
    check_layer_types(keys, family);
    spec->asked_context = config->options.max_model_len;
    family->describe(keys, spec);
    refuse_layer_overrides(keys);
    limit_stacks(keys, spec);
    spec->is_tied |= wrapper_ties;
    config->max_context = spec->n_positions;
    config->usual_context = spec->usual_context ? MIN(spec->usual_context, spec->n_positions) : spec->n_positions;
    refuse_idle_overrides(outer, config->options.overrides);
    if (keys.object != outer.object)
        refuse_idle_overrides(keys, json_member(config->options.overrides, "text_config"));
    config->unread_keys = keys_unread(keys, harmless_keys, family->harmless);
    return !keys.file->failed;
}

struct model_config *model_config_parse(const json_t *root, struct config_options options, struct error *error)
{
    struct key_file file = {.error = error};
    struct keys keys = {.file = &file, .object = root, .read = json_object()};
    struct model_config *config = calloc(1, sizeof *config);
    if (config)
        config->options = options;
    bool ok = config && keys.read ? describe(keys, config) && model_build(&config->spec, &config->built, error)
                                  : fail_no_memory(error);
    json_decref(keys.read);
    if (!ok) {
        model_config_free(config);
        return NULL;
    }
    config->bos_token = -1;
    return config;
}

void model_config_free(struct model_config *config)
{
    if (!config)
        return;
    built_model_free(&config->built);
    arena_free(&config->spec.arena);
    arena_free(&config->arena);
    json_decref(config->unread_keys);
    json_decref(config->sampling);
    free(config);
}

static bool add_end_token(const json_t *value, struct model_config *config, struct error *error)
{
    int64_t token;
    if (!json_to_integer(value, &token)) {
        struct keys keys = {.file = &(struct key_file){.error = error}};
        keys_refuse(keys, "eos_token_id", value, "it must be a token id or a list of them");
        return false;
    }
    if (token < 0 || token >= config->spec.n_vocab) {
        log_warning("ignoring eos_token_id %" PRId64 ", which is outside the vocabulary", token);
        return true;
    }
    for (int32_t i = 0; i < config->n_end_tokens; i++)
        if (config->end_tokens[i] == token)
            return true;
    if (config->n_end_tokens == MODEL_MAX_END_TOKENS)
        return fail_as(error, ERROR_INVALID, "eos_token_id has more than %d tokens", MODEL_MAX_END_TOKENS);
    config->end_tokens[config->n_end_tokens++] = (int32_t)token;
    return true;
}

static bool add_special_tokens(const json_t *root, struct model_config *config, struct error *error)
{
    int64_t bos;
    if (config->bos_token < 0 && json_to_integer(json_member(root, "bos_token_id"), &bos) && bos >= 0 &&
        bos < config->spec.n_vocab)
        config->bos_token = (int32_t)bos;

    const json_t *ends = json_member(root, "eos_token_id");
    if (!json_is_array(ends))
        return !ends || add_end_token(ends, config, error);
    for (size_t i = 0; i < json_array_size(ends); i++)
        if (!add_end_token(json_array_get(ends, i), config, error))
            return false;
    return true;
}

static bool read_generation_config(const char *folder, struct model_config *config, struct error *error)
{
    json_t *root = json_input_load(folder, "generation_config.json", error);
    if (!root)
        return error->kind == ERROR_NOT_FOUND;
    bool ok = add_special_tokens(root, config, error) || fail_within(error, "%s/generation_config.json", folder);
    json_decref(root);
    return ok;
}

/* Goes by the bulk of the matrices, because norms and buffers are often kept wider. */
static void choose_precision(const struct tensor_list *tensors, struct model_config *config)
{
    size_t wide_bytes = 0, narrow_bytes = 0;
    for (size_t i = 0; i < tensors->count; i++) {
        const struct stored_tensor *tensor = &tensors->items[i];
        config->is_quantized |= tensor->format != NULL;
        if (tensor->loadable && tensor->rank >= 2)
            *(tensor->dtype == DTYPE_FLOAT32 ? &wide_bytes : &narrow_bytes) += tensor->bytes.length;
    }
    config->precision =
        wide_bytes >= 2 * narrow_bytes && !config->is_quantized ? PRECISION_FLOAT32 : PRECISION_BFLOAT16;
}

static bool read_precision(const char *folder, struct model_config *config, struct error *error)
{
    struct checkpoint checkpoint;
    bool ok = checkpoint_open(folder, &checkpoint, error);
    if (ok)
        choose_precision(&checkpoint.tensors, config);
    checkpoint_close(&checkpoint);
    return ok;
}

/* They are spelled as JSON, so that a key cannot put a control character into the log. */
static void warn_of_unread_keys(const struct model_config *config)
{
    if (json_array_size(config->unread_keys) == 0)
        return;
    char *list = json_dumps(config->unread_keys, JSON_ENSURE_ASCII);
    log_warning("config.json has keys that the %s family does not know. They are ignored, and replies may be wrong if "
                "the model depends on them: %s",
                config->model_type, list ? list : "(out of memory)");
    free(list);
}

/* RoPE has an old and a new spelling. An override in either replaces the file's scaling, and leaves its base. */
static bool clear_rope_scaling(json_t *root, const json_t *overrides)
{
    if (!json_object_get(overrides, "rope_scaling") && !json_object_get(overrides, "rope_parameters"))
        return true;
    json_object_del(root, "rope_scaling");
    json_t *base = json_member(json_member(root, "rope_parameters"), "rope_theta");
    return !base || json_object_set(root, "rope_theta", base) == 0;
}

/* As in vLLM, a key is replaced whole, but a wrapper's text_config is updated member by member. */
static bool apply_overrides(json_t *root, const json_t *overrides)
{
    if (!clear_rope_scaling(root, overrides))
        return false;
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)overrides, key, value)
    {
        json_t *copy = json_deep_copy(value), *own = json_object_get(root, key);
        bool merges = strcmp(key, "text_config") == 0 && json_is_object(own) && json_is_object(value);
        bool is_set = merges ? clear_rope_scaling(own, value) && json_object_update_recursive(own, copy) == 0
                             : json_object_set(root, key, copy) == 0;
        json_decref(copy);
        if (!is_set)
            return false;
    }
    return true;
}

static struct model_config *parse_with_overrides(json_t *root, struct config_options options, struct error *error)
{
    if (apply_overrides(root, options.overrides))
        return model_config_parse(root, options, error);
    fail_no_memory(error);
    return NULL;
}

static struct model_config *load_folder(const char *folder, struct config_options options, struct error *error)
{
    struct arena arena = {0};
    struct watched_file file;
    json_t *root = watched_file_begin(&file, &arena, folder, "config.json", error)
                       ? json_input_load(folder, "config.json", error)
                       : NULL;
    struct model_config *config = root ? parse_with_overrides(root, options, error) : NULL;
    if (config) {
        config->file = file;
        config->arena = arena;
    } else {
        arena_free(&arena);
    }
    if (!root)
        return NULL;
    bool ok = (config && add_special_tokens(root, config, error) &&
               add_special_tokens(json_member(root, "text_config"), config, error)) ||
              fail_within(error, "%s/config.json", folder);
    json_decref(root);
    if (!ok || !read_generation_config(folder, config, error) || !read_precision(folder, config, error)) {
        model_config_free(config);
        return NULL;
    }
    warn_of_unread_keys(config);
    return config;
}

static bool finish_gguf(struct model_config *config, const json_t *root, const struct checkpoint *checkpoint,
                        struct error *error)
{
    const char *path = checkpoint->files[0].path;
    config->file = checkpoint->files[0];
    config->file.path = arena_copy(&config->arena, path, strlen(path));
    config->sampling = gguf_make_sampling(checkpoint->gguf);
    choose_precision(&checkpoint->tensors, config);
    if (!config->file.path || !config->sampling)
        return fail_no_memory(error);
    if (json_array_size(config->unread_keys) > 0)
        return fail_as(error, ERROR_INVALID, "its metadata implies %s, which the %s family does not have",
                       json_string_value(json_array_get(config->unread_keys, 0)), config->model_type);
    return add_special_tokens(root, config, error);
}

static struct model_config *load_gguf(const char *path, struct config_options options, struct error *error)
{
    struct checkpoint checkpoint;
    bool is_open = checkpoint_open_any(path, &checkpoint, error);
    json_t *root = is_open ? gguf_make_config(&checkpoint, error) : NULL;
    struct model_config *config = root ? parse_with_overrides(root, options, error) : NULL;
    if (root && !config)
        fail_within(error, "in the config.json that its metadata implies");
    if (is_open && !(config && finish_gguf(config, root, &checkpoint, error))) {
        fail_within(error, "%s", path);
        model_config_free(config);
        config = NULL;
    }
    json_decref(root);
    checkpoint_close(&checkpoint);
    return config;
}

struct model_config *model_config_load(const char *location, struct config_options options, struct error *error)
{
    char gguf[PATH_MAX];
    if (!gguf_locate(location, gguf, error))
        return NULL;
    struct model_config *config = gguf[0] ? load_gguf(gguf, options, error) : load_folder(location, options, error);
    if (config && !options.max_model_len && config->usual_context < config->max_context)
        log_info("the model's RoPE scaling reaches %d tokens: --max-model-len asks for more than the usual %d",
                 config->max_context, config->usual_context);
    return config;
}

static bool check_size(const char *name, int32_t served, int32_t offered, struct error *error)
{
    return served == offered ||
           fail_as(error, ERROR_INVALID, "it has %d %s, and the served model has %d", offered, name, served);
}

static bool check_same_sizes(const struct sublayer_spec *a, const struct sublayer_spec *b, struct error *error)
{
    if (a->kind == SUBLAYER_MLP && b->kind == SUBLAYER_MLP)
        return check_size("feed-forward units", a->mlp.width, b->mlp.width, error);
    if (a->kind == SUBLAYER_EXPERTS && b->kind == SUBLAYER_EXPERTS)
        return check_size("experts", a->experts.n_experts, b->experts.n_experts, error) &&
               check_size("units in an expert", a->experts.expert.width, b->experts.expert.width, error);
    if (a->kind == SUBLAYER_ATTENTION && b->kind == SUBLAYER_ATTENTION)
        return check_size("attention heads", a->attention.n_heads, b->attention.n_heads, error) &&
               check_size("key and value heads", a->attention.n_kv_heads, b->attention.n_kv_heads, error) &&
               check_size("dimensions in a head", a->attention.head_dim, b->attention.head_dim, error);
    return true;
}

/* The programs decide. The sizes come first only because they make a clearer message. */
bool model_config_check_same(const struct model_config *served, const struct model_config *offered, int32_t max_context,
                             struct error *error)
{
    const struct model_spec *a = &served->spec, *b = &offered->spec;
    if (strcmp(offered->model_type, served->model_type) != 0)
        return fail_as(error, ERROR_INVALID, "its model_type is not that of the served model");
    bool same = check_size("layers", a->n_layers, b->n_layers, error) &&
                check_size("hidden units", a->d_model, b->d_model, error);
    for (int32_t i = 0; same && i < a->n_layers; i++)
        for (int j = 0; same && j < MAX_SUBLAYERS; j++)
            same = check_same_sizes(&a->layer[i].sublayer[j], &b->layer[i].sublayer[j], error);
    return same && check_size("tokens in its vocabulary", a->n_vocab, b->n_vocab, error) &&
           check_size("tokens of context", max_context, MIN(max_context, offered->max_context), error) &&
           (program_same_shape(&served->built.program, &offered->built.program) ||
            fail_as(error, ERROR_INVALID,
                    "its multipliers, windows, RoPE or kinds of layer are not the served model's"));
}
