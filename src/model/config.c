#include "model/config.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/json_input.h"
#include "base/log.h"
#include "model/families/family.h"
#include "weights/checkpoint.h"

/* Keys that change no logit in any family: notes, training's settings, and old defaults for generating. The special
 * tokens are among them, as they are read apart. */
static const char *const harmless_keys[] = {"architectures",
                                            "attention_dropout",
                                            "bad_words_ids",
                                            "bos_token_id",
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
                                            "output_scores",
                                            "pad_token_id",
                                            "pretraining_tp",
                                            "problem_type",
                                            "remove_invalid_values",
                                            "repetition_penalty",
                                            "return_dict",
                                            "return_dict_in_generate",
                                            "sep_token_id",
                                            "task_specific_params",
                                            "temperature",
                                            "tf_legacy_loss",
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
    static const char *const unless_off[] = {"add_cross_attention", "rope_interleaved", "per_layer_config",
                                             "attention_chunk_size"};
    for (size_t i = 0; i < COUNT_OF(unless_off); i++) {
        const json_t *value = keys_get(keys, unless_off[i]);
        if (value && !json_is_false(value) && !(json_is_object(value) && json_object_size(value) == 0))
            keys_refuse(keys, unless_off[i], value, "that is not supported");
    }
    const json_t *value = keys_get(keys, "quantization_config");
    if (value)
        keys_refuse(keys, "quantization_config", value, "use the float32, float16 or bfloat16 checkpoint");
    value = keys_get(keys, "is_causal");
    if (json_is_false(value))
        keys_refuse(keys, "is_causal", value, "only causal attention is supported");
    value = keys_get(keys, "layer_types");
    for (size_t i = 0; i < json_array_size(value); i++) {
        const json_t *type = json_array_get(value, i);
        if (!json_is_text(type, "full_attention") && !json_is_text(type, "sliding_attention"))
            keys_refuse(keys, "one of layer_types", type, "only full_attention and sliding_attention are supported");
    }
}

/* Attention never slides here. It need not while a whole sequence fits the narrowest window. */
static void limit_context(struct model_config *config)
{
    const struct model_spec *spec = &config->spec;
    config->max_context = spec->n_positions;
    for (int32_t i = 0; i < spec->n_layers; i++)
        for (int j = 0; j < MAX_SUBLAYERS; j++) {
            const struct sublayer_spec *sublayer = &spec->layer[i].sublayer[j];
            if (sublayer->kind == SUBLAYER_ATTENTION && sublayer->attention.window > 0)
                config->max_context = MIN(config->max_context, sublayer->attention.window);
        }
    config->window_limited = config->max_context < spec->n_positions;
}

static bool describe(struct keys keys, struct model_config *config)
{
    const struct family *family = family_find(keys);
    if (!family)
        return false;
    config->model_type = family->model_type;
    keys.file->defaults = family->defaults;
    refuse_unsupported(keys);
    family->describe(keys, &config->spec);
    limit_context(config);
    config->unread_keys = keys_unread(keys, harmless_keys, family->harmless);
    return !keys.file->failed;
}

struct model_config *model_config_parse(const json_t *root, struct error *error)
{
    struct key_file file = {.error = error};
    struct keys keys = {.file = &file, .object = root, .read = json_object()};
    struct model_config *config = calloc(1, sizeof *config);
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
static bool read_precision(const char *folder, enum precision *precision, struct error *error)
{
    struct checkpoint checkpoint;
    bool ok = checkpoint_open(folder, &checkpoint, error);
    size_t wide_bytes = 0, narrow_bytes = 0;
    for (size_t i = 0; ok && i < checkpoint.tensors.count; i++) {
        const struct stored_tensor *tensor = &checkpoint.tensors.items[i];
        if (tensor->loadable && tensor->rank == 2)
            *(tensor->dtype == DTYPE_FLOAT32 ? &wide_bytes : &narrow_bytes) += tensor->bytes.length;
    }
    *precision = wide_bytes >= 2 * narrow_bytes ? PRECISION_FLOAT32 : PRECISION_BFLOAT16;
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

struct model_config *model_config_load(const char *folder, struct error *error)
{
    struct arena arena = {0};
    struct watched_file file;
    json_t *root = watched_file_begin(&file, &arena, folder, "config.json", error)
                       ? json_input_load(folder, "config.json", error)
                       : NULL;
    struct model_config *config = root ? model_config_parse(root, error) : NULL;
    if (config) {
        config->file = file;
        config->arena = arena;
    } else {
        arena_free(&arena);
    }
    if (!root)
        return NULL;
    bool ok = (config && add_special_tokens(root, config, error)) || fail_within(error, "%s/config.json", folder);
    json_decref(root);
    if (!ok || !read_generation_config(folder, config, error) || !read_precision(folder, &config->precision, error)) {
        model_config_free(config);
        return NULL;
    }
    warn_of_unread_keys(config);
    if (config->window_limited)
        log_info("the context is limited to the model's sliding window: %d tokens, not %d", config->max_context,
                 config->spec.n_positions);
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
            fail_as(error, ERROR_INVALID, "its multipliers, or its layers without RoPE, are not the served model's"));
}
