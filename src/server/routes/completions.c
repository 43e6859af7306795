/* POST /v1/completions: the shape of a choice. */
#include "server/call/json_writer.h"
#include "server/routes/choice_list.h"
#include "server/routes/logprobs.h"
#include "server/routes/routes.h"
#include "text/utf8.h"

/* How far ahead a token may lie after text that the tokenizer dropped or normalised. */
enum { MAX_UNMATCHED_BYTES = 256 };

/* The tokens that a part lists in `logprobs`: the echoed prompt's, then its own. */
struct scored_tokens {
    const struct prompt *prompt;
    int32_t n_echoed;
    const struct output_event *const *events;
    int32_t count;
};

static int32_t token_at(const struct scored_tokens *tokens, int32_t i)
{
    return i < tokens->n_echoed ? tokens->prompt->tokens.ids[i] : tokens->events[i - tokens->n_echoed]->token;
}

/* NULL for a token of the prompt that has none. */
static const struct token_score *score_at(const struct logprob_writer *writer, const struct scored_tokens *tokens,
                                          int32_t i)
{
    if (i >= tokens->n_echoed)
        return &tokens->events[i - tokens->n_echoed]->score;
    return logprob_of_prompt(writer, tokens->prompt, i);
}

/* The characters that end within text[start, end). */
static int64_t count_character_ends(struct str text, size_t start, size_t end)
{
    int64_t count = 0;
    for (size_t at = start + 1; at <= end; at++)
        count += at == text.length || !utf8_is_continuation(text.data[at]);
    return count;
}

/* `bytes` in `text`, starting at most `slack` past `at`, or NULL. */
static const char *find_token(struct str text, size_t at, struct str bytes, size_t slack)
{
    return memmem(text.data + at, MIN(text.length - at, bytes.length + slack), bytes.data, bytes.length);
}

/* The echo is the text as it was sent, so each token is looked for in it. One that is not there, such as an added BOS,
 * takes no room. */
static void write_echo_offsets(struct logprob_writer *writer, struct token_list tokens, struct str echo)
{
    size_t at = 0;
    int64_t offset = 0;
    for (int32_t i = 0; i < tokens.count; i++) {
        struct str bytes = tokenizer_bytes(writer->tokenizer, tokens.ids[i]);
        /* SentencePiece puts a space before a text. */
        if (bytes.length > 0 && bytes.data[0] == ' ' && !find_token(echo, at, bytes, 0) &&
            find_token(echo, at, (struct str){bytes.data + 1, bytes.length - 1}, 0))
            bytes = (struct str){bytes.data + 1, bytes.length - 1};
        bool may_be_added = i == 0 && tokenizer_is_special(writer->tokenizer, tokens.ids[i]);
        const char *found = find_token(echo, at, bytes, may_be_added ? 0 : MAX_UNMATCHED_BYTES);
        size_t start = found ? (size_t)(found - echo.data) : at, end = found ? start + bytes.length : at;
        offset += count_character_ends(echo, at, start);
        json_write_integer(writer->json, NULL, offset);
        offset += count_character_ends(echo, start, end);
        at = end;
    }
}

static void write_offsets(struct logprob_writer *writer, const struct call *call, struct choice_part part,
                          const struct scored_tokens *tokens)
{
    const struct echo *echo = &call->fields.echoes[part.prompt];
    json_open_array(writer->json, "text_offset");
    if (tokens->n_echoed > 0)
        write_echo_offsets(writer, tokens->prompt->tokens, echo->text);
    for (int32_t i = 0; i < tokens->count - tokens->n_echoed; i++)
        json_write_integer(writer->json, NULL, echo->n_code_points + part.events[i]->text_offset);
    json_close_array(writer->json);
}

static void write_logprobs(struct logprob_writer *writer, const struct call *call, struct choice_part part)
{
    struct buffer *json = writer->json;
    struct scored_tokens tokens = {.prompt = &call->request->prompts[part.prompt], .events = part.events};
    tokens.n_echoed = call->fields.echo && part.is_first ? tokens.prompt->tokens.count : 0;
    tokens.count = tokens.n_echoed + part_tokens(part);

    json_open_object(json, "logprobs");
    json_open_array(json, "tokens");
    for (int32_t i = 0; i < tokens.count; i++)
        json_write_string(json, NULL, logprob_spell(writer, token_at(&tokens, i)));
    json_close_array(json);

    json_open_array(json, "token_logprobs");
    for (int32_t i = 0; i < tokens.count; i++) {
        const struct token_score *score = score_at(writer, &tokens, i);
        if (score)
            json_write_logprob(json, NULL, score->logprob);
        else
            json_write_null(json, NULL);
    }
    json_close_array(json);

    json_open_array(json, "top_logprobs");
    for (int32_t i = 0; i < tokens.count; i++) {
        const struct token_score *score = score_at(writer, &tokens, i);
        if (score)
            logprob_write_top(writer, token_at(&tokens, i), score, call->request->params.logprobs);
        else
            json_write_null(json, NULL);
    }
    json_close_array(json);

    write_offsets(writer, call, part, &tokens);
    json_close_object(json);
}

static void write_text(struct buffer *json, const struct call *call, struct choice_part part)
{
    json_open_string(json, "text");
    if (part.is_first)
        json_continue_string(json, call->fields.echoes[part.prompt].text);
    for (int32_t i = 0; i < part.n_events; i++)
        json_continue_string(json, part.events[i]->text);
    json_close_string(json);
}

static void write_choice(struct buffer *json, const struct call *call, struct choice_part part)
{
    const struct prompt *prompt = &call->request->prompts[part.prompt];
    struct logprob_writer writer = logprob_writer_open(json, call);
    json_open_object(json, NULL);
    json_write_integer(json, "index", part.choice);
    write_text(json, call, part);
    if (call->request->params.logprobs >= 0)
        write_logprobs(&writer, call, part);
    else
        json_write_null(json, "logprobs");
    choice_write_outcome(json, call, part, "stop");
    if (part.is_first && call->fields.prompt_logprobs >= 0)
        logprob_write_prompt(&writer, prompt, call->fields.prompt_logprobs);
    json_close_object(json);
    logprob_writer_close(&writer);
}

static int64_t part_bytes(const struct call *call, struct choice_part part)
{
    int64_t n_bytes = choice_list_part_bytes(call, part, LOGPROBS_TOP);
    if (!part.is_first || !call->fields.echo)
        return n_bytes;
    const struct prompt *prompt = &call->request->prompts[part.prompt];
    n_bytes += json_string_bytes(call->fields.echoes[part.prompt].text);
    return n_bytes + logprob_prompt_bytes(logprob_list_of(call, LOGPROBS_TOP), prompt, part.events != NULL);
}

static const struct choice_list list = {
    .format.prompt_field = "prompt",
    .format.write_part = choice_list_write,
    .format.part_bytes = part_bytes,
    .format.end_stream = choice_list_end_stream,
    .id_prefix = "cmpl-",
    .object = "text_completion",
    .chunk_object = "text_completion",
    .write_choice = write_choice,
};

enum http_next route_completions(struct call *call)
{
    return generation_start(call, &list.format);
}
