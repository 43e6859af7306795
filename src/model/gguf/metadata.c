#include "model/gguf/metadata.h"

#include <math.h>

#include "model/gguf/architectures.h"
#include "model/spec/spec.h"

enum { MAX_OWN_KEYS = 256, MAX_TEXT = 256 };

/* The embedding's shape gives the first, and the others change no logit. */
static const char *const harmless[] = {"vocab_size", "pooling_type", "rope.scaling.finetuned", NULL};

/* Keys outside the architecture are notes, but for these, which change what the tensors mean. */
static const char *const refused_groups[] = {"adapter.", "prism."};

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static json_t *json_of_item(const struct gguf_value *value, size_t index)
{
    double number = gguf_item(value, index);
    if (value->type == GGUF_BOOL)
        return json_boolean(number != 0);
    bool is_real = value->type == GGUF_FLOAT32 || value->type == GGUF_FLOAT64 || fabs(number) > 0x1p53;
    return is_real ? json_real(number) : json_integer((json_int_t)number);
}

static bool is_plain(const struct gguf_value *value)
{
    if (value->type == GGUF_STRING) {
        struct str text = value->is_array ? str_from("\n") : gguf_next_string(&(const char *){value->items});
        size_t length = 0;
        while (length < MIN(text.length, MAX_TEXT) && text.data[length] >= ' ' && text.data[length] <= '~')
            length++;
        return length == text.length;
    }
    size_t count = 0;
    while (count < MIN(value->count, MAX_LAYERS) && isfinite(gguf_item(value, count)))
        count++;
    return count == value->count;
}

static json_t *json_of_value(const struct gguf_value *value)
{
    if (value->type == GGUF_STRING) {
        struct str text = gguf_next_string(&(const char *){value->items});
        return json_stringn(text.data, text.length);
    }
    json_t *json = value->is_array ? json_array() : json_of_item(value, 0);
    for (size_t i = 0; json && value->is_array && i < value->count; i++)
        if (json_array_append_new(json, json_of_item(value, i)) != 0) {
            json_decref(json);
            json = NULL;
        }
    return json;
}

static bool gather_own_keys(const struct gguf_header *header, const char *architecture, json_t *own,
                            struct error *error)
{
    size_t length = strlen(architecture);
    for (const struct gguf_value *value = header->values; value < header->values + header->n_values; value++) {
        for (size_t i = 0; i < COUNT_OF(refused_groups); i++)
            if (starts_with(value->key, refused_groups[i]))
                return fail_as(error, ERROR_INVALID, "key %s is not supported", value->key);
        if (!starts_with(value->key, architecture) || value->key[length] != '.')
            continue;
        if (json_object_size(own) == MAX_OWN_KEYS)
            return fail_as(error, ERROR_INVALID, "its architecture may have at most %d keys", MAX_OWN_KEYS);
        if (!is_plain(value))
            return fail_as(error, ERROR_INVALID, "key %s must be a short text, or up to %d finite numbers", value->key,
                           MAX_LAYERS);
        if (json_object_set_new(own, value->key + length + 1, json_of_value(value)) != 0)
            return fail_no_memory(error);
    }
    return true;
}

static void add_token_id(struct translation *translation, json_t *list, double id)
{
    if (id >= 0 && id < MAX_VOCAB && json_array_append_new(list, json_integer((json_int_t)id)) != 0)
        keys_fail_no_memory(translation->keys);
}

/* A file names one end token, where generation_config.json has a list, so the others are known by their spelling.
 * gpt-oss goes on after its <|end|>. */
static bool ends_reply(struct str token, const char *architecture)
{
    static const char *const spellings[] = {
        "<|endoftext|>", "<|end_of_text|>", "<|eot_id|>", "<|eom_id|>",       "<|im_end|>", "<end_of_turn>",
        "<eos>",         "<turn|>",         "<|call|>",   "<|tool_response>", "<|return|>",
    };
    for (size_t i = 0; i < COUNT_OF(spellings); i++)
        if (str_equal(token, str_from(spellings[i])))
            return true;
    return str_equal(token, str_from("<|end|>")) && strcmp(architecture, "gpt-oss") != 0;
}

static void add_special_tokens(struct translation *translation, const char *architecture)
{
    static const char *const end_keys[] = {"tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id",
                                           "tokenizer.ggml.eom_token_id"};
    const struct gguf_header *header = translation->checkpoint->gguf;
    json_t *ends = json_array();
    for (size_t i = 0; i < COUNT_OF(end_keys); i++)
        add_token_id(translation, ends, gguf_number(header, end_keys[i], -1));
    const struct gguf_value *tokens = gguf_find(header, "tokenizer.ggml.tokens");
    const char *cursor = tokens && tokens->type == GGUF_STRING ? tokens->items : NULL;
    for (size_t id = 0; cursor && id < tokens->count; id++) {
        struct str token = gguf_next_string(&cursor);
        if (token.length > 0 && token.data[0] == '<' && ends_reply(token, architecture))
            add_token_id(translation, ends, (double)id);
    }
    translation_put(translation, translation->config, "eos_token_id", ends);
    double bos = gguf_number(header, "tokenizer.ggml.bos_token_id", -1);
    if (bos >= 0 && bos < MAX_VOCAB)
        translation_put(translation, translation->config, "bos_token_id", json_integer((json_int_t)bos));
}

static void refuse_unread(struct keys keys, const char *architecture)
{
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)keys.object, key, value)
    {
        if (!json_object_get(keys.read, key) && !is_listed(harmless, key))
            keys_refuse(keys, key, value, "that key is not supported for the %s architecture", architecture);
    }
}

static bool translate(struct translation *translation, const struct architecture *architecture)
{
    struct keys keys = translation->keys;
    const struct stored_tensor *tokens = checkpoint_find(translation->checkpoint, "token_embd.weight");
    if (!tokens)
        return fail_as(keys.file->error, ERROR_INVALID, "tensor token_embd.weight is missing");
    int32_t n_stored = keys_size(keys, "block_count", REQUIRED, MAX_LAYERS);
    translation->n_layers = n_stored - keys_count(keys, "nextn_predict_layers", 0, n_stored - 1);
    if (!keys_flag(keys, "attention.causal", true))
        keys_refuse(keys, "attention.causal", json_false(), "only causal attention is supported");
    json_t *config = translation->config;
    translation_put(translation, config, "model_type", json_string(architecture->model_type));
    translation_put(translation, config, "vocab_size", json_integer(tokens->dims[0]));
    translation_put(translation, config, "tie_word_embeddings",
                    json_boolean(!checkpoint_find(translation->checkpoint, "output.weight")));
    add_special_tokens(translation, architecture->name);
    architecture->translate(translation);
    refuse_unread(keys, architecture->name);
    return !keys.file->failed;
}

json_t *gguf_make_config(const struct checkpoint *checkpoint, struct error *error)
{
    const struct architecture *architecture = architecture_find(checkpoint->gguf, error);
    if (!architecture)
        return NULL;
    json_t *own = json_object();
    struct key_file file = {.error = error};
    struct translation translation = {
        .keys = {.file = &file, .object = own, .read = json_object()},
        .checkpoint = checkpoint,
        .config = json_object(),
    };
    bool ok = ((own && translation.keys.read && translation.config) || fail_no_memory(error)) &&
              gather_own_keys(checkpoint->gguf, architecture->name, own, error) &&
              translate(&translation, architecture);
    json_decref(own);
    json_decref(translation.keys.read);
    if (ok)
        return translation.config;
    json_decref(translation.config);
    return NULL;
}

json_t *gguf_make_sampling(const struct gguf_header *header)
{
    static const struct key_alias names[] = {
        {"temperature", "general.sampling.temp"},
        {"top_k", "general.sampling.top_k"},
        {"top_p", "general.sampling.top_p"},
        {"min_p", "general.sampling.min_p"},
        {"repetition_penalty", "general.sampling.penalty_repeat"},
    };
    json_t *sampling = json_object();
    for (size_t i = 0; sampling && i < COUNT_OF(names); i++) {
        double number = gguf_number(header, names[i].alias, NAN);
        if (isfinite(number) &&
            json_object_set_new(sampling, names[i].key, json_of_item(gguf_find(header, names[i].alias), 0)) != 0) {
            json_decref(sampling);
            sampling = NULL;
        }
    }
    return sampling;
}
