#include "server/fields/lists.h"

#include <stdlib.h>

#include "server/fields/bounds.h"

/* A tokenizer may have more ids than its model. These are never drawn, so a rule that names one has no effect. */
static int32_t count_known_ids(const struct field_reading *reading)
{
    return MAX(reading->context->engine->n_vocab, tokenizer_size(reading->context->engine->tokenizer));
}

static struct token_list drop_undrawable(const struct field_reading *reading, struct token_list tokens)
{
    int32_t n_kept = 0;
    for (int32_t i = 0; i < tokens.count; i++)
        if (field_is_token_id(reading, tokens.ids[i]))
            tokens.ids[n_kept++] = tokens.ids[i];
    return (struct token_list){tokens.ids, n_kept};
}

bool read_token_ids(const struct field_reading *reading)
{
    if (!reading->value)
        return !reading->field->required || fail_field(reading, "must be a list of token ids");
    double count = (double)json_array_size(reading->value), min = reading->field->min, max = reading->field->max;
    if (!json_is_array(reading->value) || count < min || count > max)
        return fail_field(reading, "must be a list of %.0f to %.0f token ids", min, max);
    struct token_list *tokens = reading->target;
    if (!field_copy_ids(reading, reading->value, count_known_ids(reading), tokens))
        return false;
    if (reading->field->scopes != SCOPE_DETOKENIZE)
        *tokens = drop_undrawable(reading, *tokens);
    return tokens->count >= min || fail_field(reading, "holds only tokens that the tokenizer has and the model lacks");
}

bool read_stops(const struct field_reading *reading)
{
    if (!reading->value)
        return true;
    bool is_list = json_is_array(reading->value);
    size_t count = is_list ? json_array_size(reading->value) : 1;
    if (count > (size_t)field_max_items(reading))
        return fail_field(reading, "must hold at most %d strings", field_max_items(reading));
    struct str *stops = arena_alloc(reading->arena, count, sizeof *stops);
    if (!stops)
        return fail_no_memory(reading->error);
    for (size_t i = 0; i < count; i++) {
        struct str stop = json_to_str(is_list ? json_array_get(reading->value, i) : reading->value);
        if (stop.length == 0 || stop.length > MAX_STOP_BYTES)
            return fail_field(reading, "must be a string of 1 to %d bytes, or a list of them", MAX_STOP_BYTES);
        stops[i] = (struct str){arena_copy(reading->arena, stop.data, stop.length), stop.length};
        if (!stops[i].data)
            return fail_no_memory(reading->error);
    }
    struct sampling_params *sampling = reading->target;
    sampling->stops = stops;
    sampling->n_stops = (int32_t)count;
    return true;
}

static bool read_bias(const struct field_reading *reading, const json_t *value, int32_t token, float *bias)
{
    double real = json_number_value(value), min = reading->field->min, max = reading->field->max;
    if (!json_is_number(value) || real < min || real > max)
        return fail_field(reading, "must give token %d a number from %g to %g", token, min, max);
    *bias = (float)real;
    return true;
}

/* A model's logits and its tokenizer's tokens often differ in number. Either will do: the rest are never drawn. */
static bool read_dense_bias(const struct field_reading *reading)
{
    const struct engine_info *engine = reading->context->engine;
    int32_t count = (int32_t)json_array_size(reading->value);
    if (count != engine->n_vocab && count != tokenizer_size(engine->tokenizer))
        return fail_field(reading, "as a list must have one number for each of the %d tokens, not %d", engine->n_vocab,
                          count);
    float *biases = arena_alloc(reading->arena, (size_t)count_known_ids(reading), sizeof *biases);
    if (!biases)
        return fail_no_memory(reading->error);
    for (int32_t token = 0; token < count; token++)
        if (!read_bias(reading, json_array_get(reading->value, (size_t)token), token, &biases[token]))
            return false;
    struct sampling_params *sampling = reading->target;
    sampling->dense_bias = biases;
    return true;
}

/* Only plain decimal, so that two keys never name one token. -1 for anything else. */
static int64_t parse_token_key(const char *key)
{
    size_t n_digits = strspn(key, "0123456789");
    bool plain = n_digits > 0 && key[n_digits] == '\0' && (key[0] != '0' || n_digits == 1);
    return plain ? strtoll(key, NULL, 10) : -1;
}

static int compare_biases(const void *a, const void *b)
{
    return ((const struct token_bias *)a)->token - ((const struct token_bias *)b)->token;
}

static bool read_sparse_bias(const struct field_reading *reading)
{
    struct sampling_params *sampling = reading->target;
    int32_t n_ids = count_known_ids(reading);
    size_t capacity = MIN(json_object_size(reading->value), (size_t)n_ids);
    sampling->biases = arena_alloc(reading->arena, capacity, sizeof *sampling->biases);
    if (!sampling->biases)
        return fail_no_memory(reading->error);
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)reading->value, key, value)
    {
        int64_t token = parse_token_key(key);
        if (token < 0 || token >= n_ids)
            return fail_field(reading, "must have token ids from 0 to %d as keys, not '%.40s'", n_ids - 1, key);
        if (json_is_null(value))
            continue;
        struct token_bias *bias = &sampling->biases[sampling->n_biases];
        bias->token = (int32_t)token;
        if (!read_bias(reading, value, bias->token, &bias->bias))
            return false;
        sampling->n_biases += field_is_token_id(reading, token);
    }
    qsort(sampling->biases, (size_t)sampling->n_biases, sizeof *sampling->biases, compare_biases);
    return true;
}

bool read_logit_bias(const struct field_reading *reading)
{
    if (json_is_object(reading->value))
        return read_sparse_bias(reading);
    if (json_is_array(reading->value))
        return json_array_size(reading->value) == 0 || read_dense_bias(reading);
    return !reading->value || fail_field(reading, "must be an object of token id to number, or a list of numbers");
}

/* A word is spelt in other tokens at the start of a text and after a space, so both spellings are forbidden. */
static bool add_bad_word(const struct field_reading *reading, struct str word)
{
    char spaced[MAX_BAD_WORD_BYTES + 1] = " ";
    memcpy(spaced + 1, word.data, word.length);
    struct sampling_params *sampling = reading->target;
    const struct str spellings[] = {word, {spaced, word.length + 1}};
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        struct token_list *tokens = &sampling->bad_words[sampling->n_bad_words];
        if (!field_tokenize(reading, spellings[i], false, tokens))
            return false;
        if (tokens->count == 0)
            return fail_field(reading, "holds a word that has no tokens");
        sampling->n_bad_words += drop_undrawable(reading, *tokens).count == tokens->count;
    }
    return true;
}

bool read_bad_words(const struct field_reading *reading)
{
    if (!reading->value)
        return true;
    size_t count = json_array_size(reading->value);
    if (!json_is_array(reading->value) || count > (size_t)field_max_items(reading))
        return fail_field(reading, "must be a list of at most %d strings", field_max_items(reading));
    struct sampling_params *sampling = reading->target;
    if (!(sampling->bad_words = arena_alloc(reading->arena, 2 * count, sizeof(struct token_list))))
        return fail_no_memory(reading->error);
    for (size_t i = 0; i < count; i++) {
        struct str word = json_to_str(json_array_get(reading->value, i));
        if (word.length == 0 || word.length > MAX_BAD_WORD_BYTES)
            return fail_field(reading, "must hold strings of 1 to %d bytes", MAX_BAD_WORD_BYTES);
        while (word.length > 1 && word.data[0] == ' ')
            word = (struct str){word.data + 1, word.length - 1};
        if (!add_bad_word(reading, word))
            return false;
    }
    return true;
}

/* A request can only name the plug-ins that the operator has loaded. */
static bool refuse_name(const struct field_reading *reading, struct str name)
{
    const struct plugins *plugins = reading->context->engine->plugins;
    struct buffer loaded = {0};
    for (int32_t i = 0; i < plugins->count; i++)
        buffer_printf(&loaded, "%s%s", i > 0 ? ", " : "", plugins->processor[i]->name);
    fail_field(reading, "names '%.*s', which is not loaded; this server has %s", (int)MIN(name.length, 64), name.data,
               loaded.length > 0 ? loaded.data : "none (--logits-processor)");
    buffer_free(&loaded);
    return false;
}

static bool read_call(const struct field_reading *reading, const json_t *item, struct processor_call *call)
{
    const json_t *name = json_member(item, "name"), *args = json_member(item, "args");
    if (!json_is_string(name) || (args && !json_is_object(args)) ||
        json_object_size(item) > 1 + (size_t)(json_object_get(item, "args") != NULL))
        return fail_field(reading, "must hold objects with a name and, optionally, an object of args");
    if (!(call->processor = plugins_find(reading->context->engine->plugins, json_to_str(name))))
        return refuse_name(reading, json_to_str(name));
    call->args = "{}";
    if (!args)
        return true;
    char *text = json_dumps(args, JSON_COMPACT);
    call->args = text;
    return (text && arena_adopt_counted(reading->arena, text, free, strlen(text))) || fail_no_memory(reading->error);
}

bool read_processors(const struct field_reading *reading)
{
    if (!reading->value)
        return true;
    size_t count = json_array_size(reading->value);
    if (!json_is_array(reading->value) || count > (size_t)field_max_items(reading))
        return fail_field(reading, "must be a list of at most %d processors", field_max_items(reading));
    struct sampling_params *sampling = reading->target;
    if (!(sampling->processors = arena_alloc(reading->arena, count, sizeof *sampling->processors)))
        return fail_no_memory(reading->error);
    sampling->n_processors = (int32_t)count;
    for (size_t i = 0; i < count; i++)
        if (!read_call(reading, json_array_get(reading->value, i), &sampling->processors[i]))
            return false;
    return true;
}
