#include "server/fields/prompts.h"

#include "text/utf8.h"

/* Twice the context, so that the refusal of a prompt that is not far too long can say by how much. */
int32_t prompts_most_counted(const struct field_reading *reading)
{
    return (int32_t)MIN(2 * (int64_t)reading->context->engine->max_model_len, INT32_MAX);
}

/* The words are the engine's, which clients look for. */
bool prompts_refuse_uncounted(const struct field_reading *reading, const char *param)
{
    error_fill(reading->error, ERROR_CONTEXT_LENGTH, param,
               "This model's maximum context length is %d tokens. However, the %s has more than %d tokens.",
               reading->context->engine->max_model_len, param, prompts_most_counted(reading));
    return false;
}

bool prompts_check_ids(const struct field_reading *reading, struct token_list tokens)
{
    for (int32_t i = 0; i < tokens.count; i++)
        if (!field_is_token_id(reading, tokens.ids[i]))
            return fail_field(reading, "holds token %d, which the tokenizer has and the model lacks", tokens.ids[i]);
    return true;
}

static bool read_model_input(const struct field_reading *reading, const json_t *input, bool add_special_tokens,
                             struct token_list *tokens)
{
    if (json_is_array(input))
        return field_copy_tokens(reading, input, tokens);
    if (!json_is_string(input))
        return fail_field(reading, "must be text or a list of token ids");
    struct error *error = reading->error;
    struct encode_options options = {
        .add_special_tokens = add_special_tokens,
        .max_tokens = prompts_most_counted(reading),
    };
    struct token_list encoded;
    if (tokenizer_encode_with(reading->context->engine->tokenizer, json_to_str(input), options, &encoded, error))
        return field_keep_tokens(reading, encoded, tokens) && prompts_check_ids(reading, *tokens);
    return error->kind == ERROR_CONTEXT_LENGTH ? prompts_refuse_uncounted(reading, reading->name)
                                               : field_blame(reading);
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

static bool read_prompt(const struct field_reading *reading, const json_t *input, struct fields *fields, int32_t index)
{
    struct token_list *tokens = &fields->prompts[index].tokens;
    if (!read_model_input(reading, input, fields->add_special_tokens, tokens) ||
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

static bool is_batch(const json_t *value)
{
    const json_t *first = json_array_get(value, 0);
    return json_is_string(first) || json_is_array(first);
}

size_t prompts_count(const json_t *value)
{
    return is_batch(value) ? json_array_size(value) : 1;
}

bool prompts_make(const struct field_reading *reading, struct fields *fields)
{
    if (!json_is_string(reading->value) && !json_is_array(reading->value))
        return fail_field(reading, "must be a string, a list of strings, a list of token ids or a list of such lists");
    size_t count = prompts_count(reading->value);
    fields->n_prompts = (int32_t)count;
    fields->prompts = arena_alloc(reading->arena, count, sizeof *fields->prompts);
    fields->echoes = arena_alloc(reading->arena, count, sizeof *fields->echoes);
    if (!fields->prompts || !fields->echoes)
        return fail_no_memory(reading->error);
    if (!is_batch(reading->value))
        return read_prompt(reading, reading->value, fields, 0);
    for (int32_t i = 0; i < fields->n_prompts; i++)
        if (!read_prompt(reading, json_array_get(reading->value, (size_t)i), fields, i))
            return reading->error->kind != ERROR_CONTEXT_LENGTH && fail_within(reading->error, "prompt %d", i);
    return true;
}

bool prompts_make_from_ids(const struct field_reading *reading, struct fields *fields)
{
    if (json_array_size(reading->value) == 0 || is_batch(reading->value))
        return fail_field(reading, "must be a list of at least one token id");
    return prompts_make(reading, fields);
}

bool prompts_make_negative(const struct field_reading *reading, struct fields *fields)
{
    bool empty = !reading->value || (json_is_string(reading->value) && json_string_length(reading->value) == 0);
    return empty ||
           read_model_input(reading, reading->value, fields->add_special_tokens, &fields->sampling.negative_prompt);
}
