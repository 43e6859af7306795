/* Readers of the fields that hold text to tokenize, token ids or other lists. */
#include "server/fields/readers.h"

#include <stdlib.h>

#include "server/fields/bounds.h"
#include "text/utf8.h"

static bool is_token_id(const struct field_reading *reading, int64_t id)
{
    return id >= 0 && id < reading->context->engine->n_vocab;
}

static bool check_ids(const struct field_reading *reading, const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        int64_t id;
        if (!json_to_integer(json_array_get(list, i), &id) || !is_token_id(reading, id))
            return fail_field(reading, "must hold token ids from 0 to %d, and item %zu is not one",
                              reading->context->engine->n_vocab - 1, i);
    }
    return true;
}

static bool copy_ids(const struct field_reading *reading, const json_t *list, struct token_list *tokens)
{
    if (!check_ids(reading, list))
        return false;
    tokens->count = (int32_t)json_array_size(list);
    tokens->ids = arena_alloc(reading->arena, (size_t)tokens->count, sizeof *tokens->ids);
    if (!tokens->ids)
        return fail_no_memory(reading->error);
    for (int32_t i = 0; i < tokens->count; i++)
        tokens->ids[i] = (int32_t)json_number_value(json_array_get(list, (size_t)i));
    return true;
}

bool read_token_ids(const struct field_reading *reading)
{
    if (!reading->value)
        return true;
    double count = (double)json_array_size(reading->value), min = reading->field->min, max = reading->field->max;
    if (!json_is_array(reading->value) || count < min || count > max)
        return fail_field(reading, "must be a list of %.0f to %.0f token ids", min, max);
    return copy_ids(reading, reading->value, reading->target);
}

bool read_stops(const struct field_reading *reading)
{
    if (!reading->value)
        return true;
    bool is_list = json_is_array(reading->value);
    size_t count = is_list ? json_array_size(reading->value) : 1;
    if (count > MAX_STOPS)
        return fail_field(reading, "must hold at most %d strings", MAX_STOPS);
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
    reading->fields->sampling.stops = stops;
    reading->fields->sampling.n_stops = (int32_t)count;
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

/* Many models have more logits than their tokenizer has tokens. Either count will do: the rest are never drawn. */
static bool read_dense_bias(const struct field_reading *reading)
{
    const struct engine_info *engine = reading->context->engine;
    int32_t count = (int32_t)json_array_size(reading->value);
    if (count != engine->n_vocab && (count > engine->n_vocab || count != tokenizer_size(engine->tokenizer)))
        return fail_field(reading, "as a list must have one number for each of the %d tokens, not %d", engine->n_vocab,
                          count);
    float *biases = arena_alloc(reading->arena, (size_t)engine->n_vocab, sizeof *biases);
    if (!biases)
        return fail_no_memory(reading->error);
    for (int32_t token = 0; token < count; token++)
        if (!read_bias(reading, json_array_get(reading->value, (size_t)token), token, &biases[token]))
            return false;
    reading->fields->sampling.dense_bias = biases;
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
    struct sampling_params *sampling = &reading->fields->sampling;
    int32_t n_vocab = reading->context->engine->n_vocab;
    size_t capacity = MIN(json_object_size(reading->value), (size_t)n_vocab);
    sampling->biases = arena_alloc(reading->arena, capacity, sizeof *sampling->biases);
    if (!sampling->biases)
        return fail_no_memory(reading->error);
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)reading->value, key, value)
    {
        int64_t token = parse_token_key(key);
        if (!is_token_id(reading, token))
            return fail_field(reading, "must have token ids from 0 to %d as keys, not '%.40s'", n_vocab - 1, key);
        if (json_is_null(value))
            continue;
        struct token_bias *bias = &sampling->biases[sampling->n_biases++];
        bias->token = (int32_t)token;
        if (!read_bias(reading, value, bias->token, &bias->bias))
            return false;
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

bool field_keep_tokens(const struct field_reading *reading, struct token_list encoded, struct token_list *tokens)
{
    tokens->count = encoded.count;
    tokens->ids = arena_alloc(reading->arena, (size_t)encoded.count, sizeof *tokens->ids);
    if (tokens->ids && encoded.count > 0)
        memcpy(tokens->ids, encoded.ids, (size_t)encoded.count * sizeof *tokens->ids);
    free(encoded.ids);
    return tokens->ids || fail_no_memory(reading->error);
}

static bool tokenize(const struct field_reading *reading, struct str text, bool add_special_tokens,
                     struct token_list *tokens)
{
    struct token_list encoded;
    if (tokenizer_encode(reading->context->engine->tokenizer, text, add_special_tokens, &encoded, reading->error))
        return field_keep_tokens(reading, encoded, tokens);
    error_fill(reading->error, reading->error->kind, reading->name, "%s", reading->error->message);
    return false;
}

/* A word is spelt in other tokens at the start of a text and after a space, so both spellings are forbidden. */
static bool add_bad_word(const struct field_reading *reading, struct str word)
{
    char spaced[MAX_BAD_WORD_BYTES + 1] = " ";
    memcpy(spaced + 1, word.data, word.length);
    struct sampling_params *sampling = &reading->fields->sampling;
    const struct str spellings[] = {word, {spaced, word.length + 1}};
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        struct token_list *tokens = &sampling->bad_words[sampling->n_bad_words];
        if (!tokenize(reading, spellings[i], false, tokens))
            return false;
        if (tokens->count == 0)
            return fail_field(reading, "holds a word that has no tokens");
        sampling->n_bad_words++;
    }
    return true;
}

bool read_bad_words(const struct field_reading *reading)
{
    if (!reading->value)
        return true;
    size_t count = json_array_size(reading->value);
    if (!json_is_array(reading->value) || count > MAX_BAD_WORDS)
        return fail_field(reading, "must be a list of at most %d strings", MAX_BAD_WORDS);
    if (!(reading->fields->sampling.bad_words = arena_alloc(reading->arena, 2 * count, sizeof(struct token_list))))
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

static bool read_model_input(const struct field_reading *reading, const json_t *input, struct token_list *tokens)
{
    if (json_is_array(input))
        return copy_ids(reading, input, tokens);
    if (!json_is_string(input))
        return fail_field(reading, "must be text or a list of token ids");
    if (!tokenize(reading, json_to_str(input), reading->fields->add_special_tokens, tokens))
        return false;
    /* A tokenizer may have added tokens that the model has no embedding for. */
    for (int32_t i = 0; i < tokens->count; i++)
        if (!is_token_id(reading, tokens->ids[i]))
            return fail_field(reading, "holds token %d, which the tokenizer has and the model lacks", tokens->ids[i]);
    return true;
}

static bool keep_echo(const struct field_reading *reading, const json_t *input, struct token_list tokens,
                      struct echo *echo)
{
    struct buffer decoded = {0};
    if (json_is_array(input))
        tokenizer_decode(reading->context->engine->tokenizer, tokens, false, &decoded);
    struct str text = json_is_array(input) ? buffer_str(&decoded) : json_to_str(input);
    echo->text = (struct str){decoded.failed ? NULL : arena_copy(reading->arena, text.data, text.length), text.length};
    echo->n_code_points = (int64_t)utf8_count(text);
    buffer_free(&decoded);
    return echo->text.data || fail_no_memory(reading->error);
}

static bool read_prompt(const struct field_reading *reading, const json_t *input, int32_t index)
{
    struct fields *fields = reading->fields;
    struct token_list *tokens = &fields->prompts[index].tokens;
    if (!read_model_input(reading, input, tokens) ||
        (fields->echo && !keep_echo(reading, input, *tokens, &fields->echoes[index])))
        return false;
    if (tokens->count > 0)
        return true;
    int32_t start = reading->context->engine->start_token;
    if (start < 0)
        return fail_field(reading, "is empty, and the model has no token to start from");
    *tokens = (struct token_list){arena_copy(reading->arena, &start, sizeof start), 1};
    return tokens->ids || fail_no_memory(reading->error);
}

bool read_prompts(const struct field_reading *reading)
{
    if (!json_is_string(reading->value) && !json_is_array(reading->value))
        return fail_field(reading, "must be a string, a list of strings, a list of token ids or a list of such lists");
    struct fields *fields = reading->fields;
    const json_t *first = json_array_get(reading->value, 0);
    bool is_batch = json_is_string(first) || json_is_array(first);
    size_t count = is_batch ? json_array_size(reading->value) : 1;
    if (count * (size_t)fields->sampling.n > MAX_CHOICES)
        return fail_field(reading, "holds %zu prompts, and with n = %d that is more than %d choices", count,
                          fields->sampling.n, MAX_CHOICES);

    fields->n_prompts = (int32_t)count;
    fields->prompts = arena_alloc(reading->arena, count, sizeof *fields->prompts);
    fields->echoes = arena_alloc(reading->arena, count, sizeof *fields->echoes);
    if (!fields->prompts || !fields->echoes)
        return fail_no_memory(reading->error);
    if (!is_batch)
        return read_prompt(reading, reading->value, 0);
    for (int32_t i = 0; i < fields->n_prompts; i++)
        if (!read_prompt(reading, json_array_get(reading->value, (size_t)i), i))
            return fail_within(reading->error, "prompt %d", i);
    return true;
}

bool read_negative_prompt(const struct field_reading *reading)
{
    bool empty = !reading->value || (json_is_string(reading->value) && json_string_length(reading->value) == 0);
    return empty || read_model_input(reading, reading->value, reading->target);
}

bool read_text_to_tokenize(const struct field_reading *reading)
{
    if (json_member(reading->body, "messages"))
        return !reading->value || fail_field(reading, "cannot go with 'messages'");
    if (!json_is_string(reading->value))
        return fail_field(reading, "must be a string");
    return tokenize(reading, json_to_str(reading->value), reading->fields->add_special_tokens, reading->target);
}

bool read_tokens_to_detokenize(const struct field_reading *reading)
{
    return reading->value ? read_token_ids(reading) : fail_field(reading, "must be a list of token ids");
}
