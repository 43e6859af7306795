#include "server/routes/logprobs.h"

#include <stdio.h>

#include "server/call/json_writer.h"
#include "text/utf8.h"

struct logprob_writer logprob_writer_open(struct buffer *json, const struct call *call)
{
    return (struct logprob_writer){
        .json = json,
        .tokenizer = call->service->fields.engine->tokenizer,
        .as_token_ids = call->fields.return_tokens_as_token_ids,
        .n_unscored_rows = call->fields.sampling.n_unscored_rows,
    };
}

void logprob_writer_close(struct logprob_writer *writer)
{
    writer->json->failed |= writer->spelling.failed;
    buffer_free(&writer->spelling);
}

static struct str spell(struct logprob_writer *writer, int32_t token, bool as_id)
{
    struct str bytes = tokenizer_bytes(writer->tokenizer, token);
    struct buffer *spelling = &writer->spelling;
    buffer_truncate(spelling, 0);
    if (as_id || writer->as_token_ids || bytes.length == 0) {
        buffer_printf(spelling, "token_id:%d", token);
    } else if (utf8_is_valid(bytes)) {
        return bytes;
    } else {
        buffer_append_text(spelling, "bytes:");
        for (size_t i = 0; i < bytes.length; i++)
            buffer_printf(spelling, "\\x%02x", (unsigned char)bytes.data[i]);
    }
    return buffer_str(spelling);
}

struct str logprob_spell(struct logprob_writer *writer, int32_t token)
{
    return spell(writer, token, false);
}

/* With byte fallback, two tokens stand for each ASCII character. False if the other one has taken the spelling. */
static bool claim_spelling(const struct logprob_writer *writer, int32_t token, bool taken[UINT8_MAX + 1])
{
    struct str bytes = tokenizer_bytes(writer->tokenizer, token);
    if (bytes.length != 1)
        return true;
    bool was_free = !taken[(uint8_t)bytes.data[0]];
    taken[(uint8_t)bytes.data[0]] = true;
    return was_free;
}

static void write_top_entry(struct logprob_writer *writer, int32_t token, bool as_id, float logprob)
{
    json_write_key(writer->json, spell(writer, token, as_id));
    json_write_logprob(writer->json, NULL, logprob);
}

void logprob_write_top(struct logprob_writer *writer, int32_t token, const struct token_score *score, int32_t n_top)
{
    bool listed = false, taken[UINT8_MAX + 1] = {0};
    claim_spelling(writer, token, taken);
    json_open_object(writer->json, NULL);
    for (int32_t i = 0; i < MIN(n_top, score->n_top); i++) {
        struct token_logprob top = score->top[i];
        listed |= top.token == token;
        write_top_entry(writer, top.token, top.token != token && !claim_spelling(writer, top.token, taken),
                        top.logprob);
    }
    if (!listed)
        write_top_entry(writer, token, false, score->logprob);
    json_close_object(writer->json);
}

/* Leaves the object open. */
static void open_entry(struct logprob_writer *writer, int32_t token, float logprob)
{
    struct str bytes = tokenizer_bytes(writer->tokenizer, token);
    json_open_object(writer->json, NULL);
    json_write_string(writer->json, "token", logprob_spell(writer, token));
    json_write_logprob(writer->json, "logprob", logprob);
    json_open_array(writer->json, "bytes");
    for (size_t i = 0; i < bytes.length; i++)
        json_write_integer(writer->json, NULL, (unsigned char)bytes.data[i]);
    json_close_array(writer->json);
}

void logprob_write_entry(struct logprob_writer *writer, int32_t token, const struct token_score *score, int32_t n_top)
{
    open_entry(writer, token, score->logprob);
    json_open_array(writer->json, "top_logprobs");
    for (int32_t i = 0; i < MIN(n_top, score->n_top); i++) {
        open_entry(writer, score->top[i].token, score->top[i].logprob);
        json_close_object(writer->json);
    }
    json_close_array(writer->json);
    json_close_object(writer->json);
}

static void write_ranked_entry(struct logprob_writer *writer, int32_t token, float logprob, int32_t rank)
{
    char key[16];
    snprintf(key, sizeof key, "%d", token);
    json_open_object(writer->json, key);
    json_write_logprob(writer->json, "logprob", logprob);
    json_write_integer(writer->json, "rank", rank);
    json_write_string(writer->json, "decoded_token", logprob_spell(writer, token));
    json_close_object(writer->json);
}

const struct token_score *logprob_of_prompt(const struct logprob_writer *writer, const struct prompt *prompt,
                                            int32_t position)
{
    return prompt->scores && position > writer->n_unscored_rows ? &prompt->scores[position] : NULL;
}

void logprob_write_prompt(struct logprob_writer *writer, const struct prompt *prompt, int32_t n_top)
{
    json_open_array(writer->json, "prompt_logprobs");
    for (int32_t position = 0; position < prompt->tokens.count; position++) {
        int32_t token = prompt->tokens.ids[position];
        const struct token_score *score = logprob_of_prompt(writer, prompt, position);
        if (!score) {
            json_write_null(writer->json, NULL);
            continue;
        }
        json_open_object(writer->json, NULL);
        write_ranked_entry(writer, token, score->logprob, score->rank);
        for (int32_t i = 0; i < MIN(n_top, score->n_top); i++)
            if (score->top[i].token != token)
                write_ranked_entry(writer, score->top[i].token, score->top[i].logprob, i + 1);
        json_close_object(writer->json);
    }
    json_close_array(writer->json);
}

struct logprob_list logprob_list_of(const struct call *call, enum logprob_shape shape)
{
    return (struct logprob_list){
        .tokenizer = call->service->fields.engine->tokenizer,
        .shape = shape,
        .n_top = shape == LOGPROBS_PROMPT ? call->fields.prompt_logprobs : call->fields.sampling.logprobs,
        .n_unscored_rows = call->fields.sampling.n_unscored_rows,
    };
}

static int64_t entry_bytes(enum logprob_shape shape, struct str token)
{
    /* The JSON around a token, with room for `token_id:N`. */
    static const int64_t frames[] = {[LOGPROBS_TOP] = 40, [LOGPROBS_ENTRY] = 88, [LOGPROBS_PROMPT] = 88};
    size_t listed_bytes = shape == LOGPROBS_ENTRY ? strlen("255,") * token.length : 0;
    return frames[shape] + json_string_bytes(token) + (int64_t)listed_bytes;
}

int64_t logprob_token_bytes(struct logprob_list list, int32_t token, const struct token_score *score)
{
    enum { N_MENTIONS = 2 }; /* the token itself may come beside the best ones, too */
    if (list.n_top < 0)
        return 0;
    if (!score)
        return (N_MENTIONS + list.n_top) * entry_bytes(list.shape, str_from(" typical"));
    int64_t n_bytes = N_MENTIONS * entry_bytes(list.shape, tokenizer_bytes(list.tokenizer, token));
    for (int32_t i = 0; i < MIN(list.n_top, score->n_top); i++)
        n_bytes += entry_bytes(list.shape, tokenizer_bytes(list.tokenizer, score->top[i].token));
    return n_bytes;
}

int64_t logprob_prompt_bytes(struct logprob_list list, const struct prompt *prompt, bool is_scored)
{
    static const struct token_score unscored;
    if (list.n_top < 0)
        return 0;
    int64_t n_bytes = 0;
    for (int32_t i = 0; i < prompt->tokens.count; i++) {
        const struct token_score *score = !is_scored ? NULL : prompt->scores ? &prompt->scores[i] : &unscored;
        n_bytes += logprob_token_bytes(list, prompt->tokens.ids[i], i < list.n_unscored_rows ? &unscored : score);
    }
    return n_bytes;
}
