/* The keys are vLLM's. A draft changes no reply, so none of this is in the fingerprint. */
#include "cli/draft.h"

#include "base/log.h"
#include "cli/device.h"
#include "hub/hub.h"

#define FLAG "--speculative-config"

static const char *const quantizations[] = {
    [QUANTIZATION_NONE] = "none", [QUANTIZATION_INT8] = "int8", [QUANTIZATION_INT4] = "int4"};

static bool is_text(const json_t *value, const char *text)
{
    return str_equal(json_to_str(value), str_from(text));
}

static bool read_quantization(struct draft *draft, const json_t *value, struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(quantizations); i++)
        if (is_text(value, quantizations[i])) {
            draft->quantization = (enum quantization)i;
            return true;
        }
    return fail_as(error, ERROR_INVALID, "quantization must be none, int8 or int4; a quantized checkpoint needs none");
}

static bool read_key(struct draft *draft, const char *key, const json_t *value, struct error *error)
{
    if (strcmp(key, "model") == 0 || strcmp(key, "revision") == 0) {
        struct str text = json_to_str(value);
        return (text.length > 0 && strlen(text.data) == text.length) ||
               fail_as(error, ERROR_INVALID, "%s must be a name", key);
    }
    if (strcmp(key, "method") == 0)
        return is_text(value, "draft_model") || fail_as(error, ERROR_INVALID, "method must be draft_model or ngram");
    if (strcmp(key, "quantization") == 0)
        return read_quantization(draft, value, error);
    if (strcmp(key, "num_speculative_tokens") == 0) {
        int64_t count;
        if (!json_to_integer(value, &count) || count < 1)
            return fail_as(error, ERROR_INVALID, "%s must be a whole number above 0", key);
        draft->setup.most_guesses = (int32_t)MIN(count, MAX_DRAFT_TOKENS);
        return true;
    }
    if (strcmp(key, "enable_adaptive_verification") == 0) {
        draft->setup.is_adaptive = json_is_true(value);
        return json_is_boolean(value) || fail_as(error, ERROR_INVALID, "%s must be true or false", key);
    }
    return fail_as(error, ERROR_INVALID,
                   "unknown key \"%.64s\"; the keys are model, revision, quantization, num_speculative_tokens, "
                   "enable_adaptive_verification and method",
                   key);
}

static bool read_settings(struct draft *draft, const struct options *options, struct error *error)
{
    if (!options->limits.speculates)
        return fail_as(error, ERROR_INVALID, "it does not go with --no-speculation");
    draft->setup = (struct draft_setup){.most_guesses = MAX_DRAFT_TOKENS, .is_adaptive = true};
    const char *key;
    json_t *value;
    json_object_foreach(options->speculative_config, key,
                        value) if (!json_is_null(value) && !read_key(draft, key, value, error)) return false;
    draft->name = json_string_value(json_member(options->speculative_config, "model"));
    return draft->name || fail_as(error, ERROR_INVALID, "write {\"model\": MODEL}, with a folder or a hub id");
}

bool draft_locate(struct draft *draft, const struct options *options, struct error *error)
{
    if (!options->speculative_config)
        return true;
    if (is_text(json_member(options->speculative_config, "method"), "ngram")) {
        log_info(FLAG " has no effect: n-gram lookup needs no flag, and has no settings");
        return true;
    }
    if (!read_settings(draft, options, error))
        return fail_within(error, FLAG);
    const char *revision = json_string_value(json_member(options->speculative_config, "revision"));
    if (hub_locate(draft->name, revision, false, draft->folder, error))
        draft->config = model_config_load(
            draft->folder, (struct config_options){.max_model_len = options->limits.max_model_len}, error);
    return draft->config || fail_within(error, FLAG);
}

/* Relatives rename the special tokens that they keep in reserve, and fill the end of a padded vocabulary or not. */
static bool is_same_token(const struct tokenizer *one, const struct tokenizer *other, int32_t id)
{
    return !tokenizer_has(one, id) || !tokenizer_has(other, id) ||
           (tokenizer_is_special(one, id) && tokenizer_is_special(other, id)) ||
           str_equal(tokenizer_bytes(one, id), tokenizer_bytes(other, id));
}

static bool check_vocabulary(const struct draft *draft, const struct engine_setup *target, struct error *error)
{
    int32_t n_vocab = target->config->spec.n_vocab;
    if (draft->config->spec.n_vocab != n_vocab)
        return fail_as(error, ERROR_INVALID, "%s has another vocabulary: %d tokens, where the model has %d",
                       draft->name, draft->config->spec.n_vocab, n_vocab);
    struct tokenizer *tokenizer = tokenizer_load(draft->folder, error);
    if (!tokenizer)
        return false;
    int32_t id = 0;
    while (id < n_vocab && is_same_token(tokenizer, target->tokenizer, id))
        id++;
    tokenizer_free(tokenizer);
    return id == n_vocab ||
           fail_as(error, ERROR_INVALID, "%s has another vocabulary: token %d is not the model's", draft->name, id);
}

bool draft_open(struct draft *draft, const struct options *options, struct engine_setup *target, struct error *error)
{
    if (!draft->config)
        return true;
    struct backend_config config = options->backend;
    config.program = &draft->config->built.program;
    config.precision = draft->config->precision;
    config.quantization = draft->quantization;
    config.is_stored_quantized = draft->config->is_quantized;
    config.has_int8_cache = false;
    config.adapters = (struct adapter_limits){0};
    if (!check_vocabulary(draft, target, error) ||
        !(draft->setup.backend = device_open(target->backend->is_gpu ? "cuda" : "cpu", &config, error)))
        return fail_within(error, FLAG);
    draft->setup.folder = draft->folder;
    draft->setup.config = draft->config;
    target->draft = draft->setup;
    log_info("loading the draft model %s on %s", draft->name, draft->setup.backend->description);
    return true;
}

void draft_close(struct draft *draft)
{
    if (draft->setup.backend)
        draft->setup.backend->ops->close(draft->setup.backend);
    model_config_free(draft->config);
}
