/* Lets the Python tests drive a tokenizer. `tokenizer_probe FOLDER` prints a line of JSON about the tokenizer, and then
 * answers each line of its input: {"text", "add_special_tokens", "max_tokens", "shielded": [[start, end], ...]} or
 * {"ids"}. */
#include <stdio.h>
#include <stdlib.h>

#include "base/json_input.h"
#include "text/stream.h"
#include "text/tokenizer.h"

enum { MAX_RANGES = 64 };

static void print_line(json_t *value)
{
    json_dumpf(value, stdout, JSON_COMPACT);
    putchar('\n');
    json_decref(value);
}

static json_t *take_text(struct buffer *text)
{
    json_t *value = text->failed ? NULL : json_stringn(buffer_str(text).data, text->length);
    buffer_free(text);
    return value;
}

static json_t *decoded(const struct tokenizer *tokenizer, struct token_list tokens, bool skip_special_tokens)
{
    struct buffer text = {0};
    tokenizer_decode(tokenizer, tokens, skip_special_tokens, &text);
    return take_text(&text);
}

static json_t *streamed(const struct tokenizer *tokenizer, struct token_list tokens)
{
    struct buffer text = {0};
    struct text_stream *stream = text_stream_create(NULL, false);
    if (!stream)
        return NULL;
    for (int32_t i = 0; i < tokens.count; i++)
        text_stream_push(stream, tokenizer_bytes(tokenizer, tokens.ids[i]), true, &text);
    text_stream_finish(stream, &text);
    text_stream_free(stream);
    return take_text(&text);
}

static bool read_tokens(const struct tokenizer *tokenizer, const json_t *request, struct token_list *tokens,
                        struct error *error)
{
    const json_t *ids = json_member(request, "ids"), *shielded = json_member(request, "shielded");
    if (ids) {
        *tokens = (struct token_list){calloc(json_array_size(ids) + 1, sizeof(int32_t)), json_array_size(ids)};
        for (int32_t i = 0; tokens->ids && i < tokens->count; i++)
            tokens->ids[i] = json_integer_value(json_array_get(ids, i));
        return tokens->ids || fail_no_memory(error);
    }
    struct str text = json_to_str(json_member(request, "text"));
    struct byte_range ranges[MAX_RANGES];
    size_t n_ranges = MIN(json_array_size(shielded), MAX_RANGES);
    for (size_t i = 0; i < n_ranges; i++) {
        ranges[i].start = json_integer_value(json_array_get(json_array_get(shielded, i), 0));
        ranges[i].end = json_integer_value(json_array_get(json_array_get(shielded, i), 1));
    }
    struct encode_options options = {
        .add_special_tokens = json_is_true(json_member(request, "add_special_tokens")),
        .shielded = ranges,
        .n_shielded = n_ranges,
        .max_tokens = json_integer_value(json_member(request, "max_tokens")),
    };
    return tokenizer_encode_with(tokenizer, text, options, tokens, error);
}

static json_t *answer(const struct tokenizer *tokenizer, struct str line)
{
    struct error error;
    struct token_list tokens;
    json_t *request = json_input_parse(line, SIZE_MAX, &error);
    bool ok = request && read_tokens(tokenizer, request, &tokens, &error);
    json_decref(request);
    if (!ok)
        return json_pack("{ss}", "error", error.message);

    json_t *ids = json_array();
    for (int32_t i = 0; i < tokens.count; i++)
        json_array_append_new(ids, json_integer(tokens.ids[i]));
    json_t *reply = json_pack("{so so so so}", "ids", ids, "text", decoded(tokenizer, tokens, false), "plain_text",
                              decoded(tokenizer, tokens, true), "streamed", streamed(tokenizer, tokens));
    free(tokens.ids);
    return reply;
}

static json_t *describe(const struct tokenizer *tokenizer)
{
    const struct tokenizer_info *info = tokenizer_info(tokenizer);
    struct unicode_versions unicode = tokenizer_unicode_versions();
    return json_pack("{si si si si si ss% ss% sI s[ss] sO}", "size", tokenizer_size(tokenizer), "bos", info->bos, "eos",
                     info->eos, "pad", info->pad, "unk", info->unk, "chat_template", info->chat_template.data,
                     info->chat_template.length, "tool_chat_template", info->tool_chat_template.data,
                     info->tool_chat_template.length, "digest", (json_int_t)tokenizer_digest(tokenizer), "unicode",
                     unicode.utf8proc, unicode.pcre2, "named_tokens", info->named_tokens);
}

int main(int argc, char **argv)
{
    struct error error = {.message = "usage: tokenizer_probe FOLDER"};
    struct tokenizer *tokenizer = argc == 2 ? tokenizer_load(argv[1], &error) : NULL;
    if (!tokenizer) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    print_line(describe(tokenizer));
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t length; (length = getline(&line, &capacity, stdin)) > 0;)
        print_line(answer(tokenizer, (struct str){line, length}));
    free(line);
    tokenizer_free(tokenizer);
    return 0;
}
