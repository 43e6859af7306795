#include "model/config.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/json_input.h"
#include "base/log.h"
#include "weights/checkpoint.h"

/* Far above real models, and low enough that widths fit int32_t and positions are exact as floats. */
enum {
    MAX_LAYERS = 1 << 10,
    MAX_HEADS = 1 << 10,
    MAX_WIDTH = 1 << 18,
    MAX_VOCAB = 1 << 22,
    MAX_POSITIONS = 1 << 24,
};

enum { REQUIRED = 0 }; /* as a fallback */

/* Always false. Gives `key is value: reason`. */
static bool refuse(const char *key, const json_t *value, const char *reason, struct error *error)
{
    char *spelling = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(9));
    fail_as(error, ERROR_INVALID, "%s is %.160s: %s", key, spelling ? spelling : "missing", reason);
    free(spelling);
    return false;
}

static bool read_size(const json_t *object, const char *key, int32_t fallback, int32_t limit, int32_t *size,
                      struct error *error)
{
    const json_t *value = json_member(object, key);
    int64_t integer = fallback;
    if ((value && !json_to_integer(value, &integer)) || integer < 1 || integer > limit) {
        fail_as(error, ERROR_INVALID, "it must be an integer from 1 to %d", limit);
        refuse(key, value, error->message, error);
        return false;
    }
    *size = (int32_t)integer;
    return true;
}

static bool read_positive(const json_t *object, const char *key, float fallback, float *number, struct error *error)
{
    const json_t *value = json_member(object, key);
    double real = value ? json_number_value(value) : fallback;
    if (real < FLT_MIN || real > FLT_MAX)
        return refuse(key, value, "it must be a positive number", error);
    *number = (float)real;
    return true;
}

static bool read_flag(const json_t *object, const char *key, bool fallback, bool *flag, struct error *error)
{
    const json_t *value = key ? json_member(object, key) : NULL;
    *flag = value ? json_is_true(value) : fallback;
    return !value || json_is_boolean(value) || refuse(key, value, "it must be true or false", error);
}

static bool is_text(const json_t *value, const char *text)
{
    return str_equal(json_to_str(value), str_from(text));
}

static bool check_multiple(const char *key, int32_t size, int32_t multiple, struct error *error)
{
    return size % multiple == 0 ||
           fail_as(error, ERROR_INVALID, "%s is %d: only multiples of %d are supported", key, size, multiple);
}

static bool read_shape(const json_t *root, const struct family *family, struct model_shape *shape, struct error *error)
{
    const struct layout *layout = family->layout;
    if (!read_size(root, "vocab_size", REQUIRED, MAX_VOCAB, &shape->n_vocab, error) ||
        !read_size(root, layout->key.n_layers, REQUIRED, MAX_LAYERS, &shape->n_layers, error) ||
        !read_size(root, layout->key.d_model, REQUIRED, MAX_WIDTH, &shape->d_model, error) ||
        !read_size(root, layout->key.d_ffn, layout->default_ffn_ratio * shape->d_model, MAX_WIDTH, &shape->d_ffn,
                   error) ||
        !read_size(root, layout->key.n_heads, REQUIRED, MAX_HEADS, &shape->n_heads, error) ||
        !read_size(root, "num_key_value_heads", shape->n_heads, MAX_HEADS, &shape->n_kv_heads, error))
        return false;
    int32_t implied = family->default_head_dim ? family->default_head_dim : shape->d_model / shape->n_heads;
    if (!read_size(root, "head_dim", MAX(implied, 1), MAX_WIDTH, &shape->head_dim, error))
        return false;

    if (shape->head_dim > MODEL_MAX_HEAD_DIM)
        return fail_as(error, ERROR_INVALID, "head_dim is %d: at most %d is supported", shape->head_dim,
                       MODEL_MAX_HEAD_DIM);
    if (shape->n_heads % shape->n_kv_heads != 0)
        return fail_as(error, ERROR_INVALID, "num_key_value_heads is %d: it must divide the %d attention heads",
                       shape->n_kv_heads, shape->n_heads);
    return check_multiple(layout->key.d_model, shape->d_model, 8, error) &&
           check_multiple(layout->key.d_ffn, shape->d_ffn, 8, error) &&
           check_multiple("head_dim", shape->head_dim, 16, error);
}

/* Settings that would change the computation in ways that the forward pass does not have. */
static bool check_features(const json_t *root, const struct layout *layout, struct error *error)
{
    static const char *const unsupported[] = {"add_cross_attention", "rope_interleaved", "per_layer_config",
                                              "attention_chunk_size"};
    for (size_t i = 0; i < COUNT_OF(unsupported); i++) {
        const json_t *value = json_member(root, unsupported[i]);
        if (value && !json_is_false(value) && !(json_is_object(value) && json_object_size(value) == 0))
            return refuse(unsupported[i], value, "that is not supported", error);
    }
    const json_t *value = json_member(root, "quantization_config");
    if (value)
        return refuse("quantization_config", value, "use the float32, float16 or bfloat16 checkpoint", error);
    value = json_member(root, "is_causal");
    if (json_is_false(value))
        return refuse("is_causal", value, "only causal attention is supported", error);

    value = json_member(root, layout->key.activation);
    bool known = !value;
    for (size_t i = 0; i < COUNT_OF(layout->activations) && layout->activations[i]; i++)
        known |= is_text(value, layout->activations[i]);
    if (known)
        return true;
    fail_as(error, ERROR_INVALID, "only %s is supported for this model_type", layout->activations[0]);
    return refuse(layout->key.activation, value, error->message, error);
}

/* The first of two objects to have the key. */
static const json_t *holder_of(const char *key, const json_t *first, const json_t *second)
{
    return json_member(first, key) ? first : second;
}

static bool read_llama3_scaling(const json_t *root, const json_t *parameters, struct model_config *config,
                                struct error *error)
{
    const char *key = "original_max_position_embeddings";
    struct rope *rope = &config->rope;
    if (!read_positive(holder_of(key, root, parameters), key, config->n_positions, &rope->original_context, error) ||
        !read_positive(parameters, "low_freq_factor", REQUIRED, &rope->low_factor, error) ||
        !read_positive(parameters, "high_freq_factor", REQUIRED, &rope->high_factor, error))
        return false;
    return rope->high_factor > rope->low_factor ||
           fail_as(error, ERROR_INVALID, "high_freq_factor must be above low_freq_factor");
}

/* Where the old and the new spelling disagree, the one that transformers prefers wins. */
static bool read_rope(const json_t *root, struct model_config *config, struct error *error)
{
    const json_t *parameters = json_member(root, "rope_scaling");
    const char *key = "rope_scaling";
    if (!parameters || (json_is_object(parameters) && json_object_size(parameters) == 0)) {
        key = "rope_parameters";
        parameters = json_member(root, key);
    }
    if (parameters && (!json_is_object(parameters) || json_member(parameters, "full_attention") ||
                       json_member(parameters, "sliding_attention")))
        return refuse(key, parameters, "it must be one object that holds for all layers", error);

    key = "partial_rotary_factor";
    const json_t *part = json_member(holder_of(key, parameters, root), key);
    if (part && json_number_value(part) != 1)
        return refuse(key, part, "only RoPE over the whole head is supported", error);

    struct rope *rope = &config->rope;
    if (!read_positive(holder_of("rope_theta", parameters, root), "rope_theta", 10000, &rope->theta, error))
        return false;
    const json_t *type = json_member(parameters, json_member(parameters, "rope_type") ? "rope_type" : "type");
    if (!type || is_text(type, "default"))
        return true;
    if (!is_text(type, "linear") && !is_text(type, "llama3"))
        return refuse("rope_type", type, "only default, linear and llama3 are supported", error);
    rope->scaling = is_text(type, "linear") ? ROPE_LINEAR : ROPE_LLAMA3;
    return read_positive(parameters, "factor", REQUIRED, &rope->factor, error) &&
           (rope->scaling == ROPE_LINEAR || read_llama3_scaling(root, parameters, config, error));
}

static bool find_sliding_layers(const json_t *root, const struct model_config *config, bool *found, struct error *error)
{
    const json_t *types = json_member(root, "layer_types");
    bool listed = false;
    for (size_t i = 0; i < json_array_size(types); i++) {
        const json_t *type = json_array_get(types, i);
        if (is_text(type, "sliding_attention"))
            listed = true;
        else if (!is_text(type, "full_attention"))
            return refuse("one of layer_types", type, "only full_attention and sliding_attention are supported", error);
    }
    if (!read_flag(root, config->family->window_switch, !config->family->window_switch, found, error))
        return false;
    if (*found && config->family->window_switch) {
        const json_t *n_full = json_member(root, "max_window_layers");
        *found = types ? listed : json_number_value(n_full) < config->shape.n_layers;
    }
    return true;
}

/* Attention never slides here. It need not while a whole sequence fits the window. */
static bool read_context(const json_t *root, struct model_config *config, struct error *error)
{
    const struct family *family = config->family;
    bool slides;
    if (!read_size(root, family->layout->key.max_context, family->default_context, MAX_POSITIONS, &config->n_positions,
                   error) ||
        !find_sliding_layers(root, config, &slides, error))
        return false;

    /* Here null differs from absent: it overrides the default. */
    const json_t *stated = json_object_get(root, "sliding_window");
    int32_t window = INT32_MAX;
    if (slides && (stated ? !json_is_null(stated) : family->default_window > 0) &&
        !read_size(root, "sliding_window", family->default_window, INT32_MAX, &window, error))
        return false;
    config->window_limited = window < config->n_positions;
    config->max_context = MIN(window, config->n_positions);
    return true;
}

static bool read_options(const json_t *root, struct model_config *config, struct error *error)
{
    const struct family *family = config->family;
    for (int i = 0; i < PROJECTION_COUNT; i++)
        if (!read_flag(root, family->bias[i].key, family->bias[i].always, &config->biased[i], error))
            return false;
    bool scaled;
    if (!read_flag(root, "scale_attn_weights", true, &scaled, error))
        return false;
    config->attention_scale = scaled ? (float)(1 / sqrt(config->shape.head_dim)) : 1;
    return read_flag(root, "scale_attn_by_inverse_layer_idx", false, &config->scale_by_layer, error) &&
           read_flag(root, "tie_word_embeddings", family->default_tied, &config->tied, error) &&
           read_positive(root, family->layout->key.epsilon, family->layout->default_epsilon, &config->epsilon, error);
}

bool model_config_parse(const json_t *root, struct model_config *config, struct error *error)
{
    const json_t *type = json_member(root, "model_type");
    *config = (struct model_config){.family = family_find(json_to_str(type), error), .bos_token = -1};
    if (!config->family)
        return refuse("model_type", type, error->message, error);
    const struct layout *layout = config->family->layout;
    return check_features(root, layout, error) && read_shape(root, config->family, &config->shape, error) &&
           read_context(root, config, error) && read_options(root, config, error) &&
           (layout->positions || read_rope(root, config, error));
}

static bool add_end_token(const json_t *value, struct model_config *config, struct error *error)
{
    int64_t token;
    if (!json_to_integer(value, &token))
        return refuse("eos_token_id", value, "it must be a token id or a list of them", error);
    if (token < 0 || token >= config->shape.n_vocab) {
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
        bos < config->shape.n_vocab)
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

bool model_config_load(const char *folder, struct model_config *config, struct error *error)
{
    json_t *root = json_input_load(folder, "config.json", error);
    if (!root)
        return false;
    bool ok = model_config_parse(root, config, error) && add_special_tokens(root, config, error);
    json_decref(root);
    if (!ok)
        return fail_within(error, "%s/config.json", folder);
    if (!read_generation_config(folder, config, error) || !read_precision(folder, &config->precision, error))
        return false;
    if (config->window_limited)
        log_info("the context is limited to the model's sliding window: %d tokens, not %d", config->max_context,
                 config->n_positions);
    return true;
}
