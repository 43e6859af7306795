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

bool read_truncation(const struct field_reading *reading)
{
    int64_t most = 0;
    if (reading->value && (!json_to_integer(reading->value, &most) || most < -1 || most == 0))
        return fail_field(reading, "must be a positive 64-bit integer, or -1");
    *(int32_t *)reading->target = (int32_t)MIN(most, INT32_MAX);
    return true;
}

bool read_truncation_side(const struct field_reading *reading)
{
    struct str side = json_to_str(reading->value);
    bool is_right = *(bool *)reading->target = str_equal(side, str_from("right"));
    return !reading->value || is_right || str_equal(side, str_from("left")) ||
           fail_field(reading, "must be \"left\" or \"right\"");
}

bool prompts_truncate(struct truncation truncation, struct special_counts added, struct token_list *tokens)
{
    int32_t most = truncation.most;
    if (most == 0 || tokens->count <= most)
        return false;
    if (added.n_before + added.n_after > most)
        added = (struct special_counts){0};
    int32_t n_first = truncation.keeps_start ? most - added.n_after : added.n_before, n_last = most - n_first;
    memmove(tokens->ids + n_first, tokens->ids + tokens->count - n_last, (size_t)n_last * sizeof *tokens->ids);
    tokens->count = most;
    return true;
}

static bool read_model_input(const struct field_reading *reading, const json_t *input, bool add_special_tokens,
                             struct truncation truncation, struct token_list *tokens, bool *was_cut)
{
    if (json_is_array(input)) {
        bool is_valid = field_copy_tokens(reading, input, tokens);
        *was_cut = is_valid && prompts_truncate(truncation, (struct special_counts){0}, tokens);
        return is_valid;
    }
    if (!json_is_string(input))
        return fail_field(reading, "must be text or a list of token ids");
    const struct tokenizer *tokenizer = reading->context->engine->tokenizer;
    struct error *error = reading->error;
    struct encode_options options = {
        .add_special_tokens = add_special_tokens,
        .max_tokens = truncation.most == 0 ? prompts_most_counted(reading) : 0,
    };
    struct token_list encoded;
    if (!tokenizer_encode_with(tokenizer, json_to_str(input), options, &encoded, error))
        return error->kind == ERROR_CONTEXT_LENGTH ? prompts_refuse_uncounted(reading, reading->name)
                                                   : field_blame(reading);
    struct special_counts added = add_special_tokens ? tokenizer_special_counts(tokenizer) : (struct special_counts){0};
    *was_cut = prompts_truncate(truncation, added, &encoded);
    return field_keep_tokens(reading, encoded, tokens) && prompts_check_ids(reading, *tokens);
}

/* `input` is the prompt's text, or else anything, and the tokens are decoded. */
static bool keep_echo(const struct field_reading *reading, const json_t *input, struct token_list tokens,
                      struct echo *echo)
{
    struct buffer decoded = {0};
    if (!json_is_string(input))
        tokenizer_decode(reading->context->engine->tokenizer, tokens, false, &decoded);
    struct str text = json_is_string(input) ? json_to_str(input) : buffer_str(&decoded);
    echo->text = (struct str){decoded.failed ? NULL : arena_copy(reading->arena, text.data, text.length), text.length};
    echo->n_code_points = (int64_t)utf8_count(text);
    buffer_free(&decoded);
    return echo->text.data || fail_no_memory(reading->error);
}

static bool read_prompt(const struct field_reading *reading, const json_t *input, struct fields *fields, int32_t index)
{
    struct token_list *tokens = &fields->prompts[index].tokens;
    bool was_cut = false;
    if (!read_model_input(reading, input, fields->add_special_tokens, fields->truncation, tokens, &was_cut) ||
        (fields->echo && !keep_echo(reading, was_cut ? NULL : input, *tokens, &fields->echoes[index])))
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
    bool was_cut;
    return empty || read_model_input(reading, reading->value, fields->add_special_tokens, (struct truncation){0},
                                     &fields->sampling.negative_prompt, &was_cut);
}
