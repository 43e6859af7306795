/* The tokenizer, for clients that count or score tokens themselves. */
#include "server/call/json_writer.h"
#include "server/chat/chat_model.h"
#include "server/routes/routes.h"

enum http_next route_tokenize(struct call *call)
{
    struct buffer *json = call_begin_json(call);
    json_open_object(json, NULL);
    json_write_integer(json, "count", call->fields.tokens.count);
    json_write_integer(json, "max_model_len", call->service->fields.engine->max_model_len);
    json_write_tokens(json, "tokens", call->fields.tokens);
    json_close_object(json);
    return HTTP_FINISH;
}

enum http_next route_detokenize(struct call *call)
{
    struct buffer text = {0};
    tokenizer_decode(call->service->fields.engine->tokenizer, call->fields.tokens,
                     call->fields.sampling.skip_special_tokens, &text);
    struct buffer *json = call_begin_json(call);
    json_open_object(json, NULL);
    json_write_string(json, "prompt", buffer_str(&text));
    json_close_object(json);
    json->failed |= text.failed;
    buffer_free(&text);
    return HTTP_FINISH;
}

static void write_unless_empty(struct buffer *json, const char *key, struct str text)
{
    if (text.length > 0)
        json_write_string(json, key, text);
    else
        json_write_null(json, key);
}

enum http_next route_tokenizer_info(struct call *call)
{
    const struct tokenizer *tokenizer = call->service->fields.engine->tokenizer;
    const struct tokenizer_info *info = tokenizer_info(tokenizer);
    struct buffer *json = call_begin_json(call);
    json_open_object(json, NULL);
    write_unless_empty(json, "bos_token", tokenizer_bytes(tokenizer, info->bos));
    write_unless_empty(json, "eos_token", tokenizer_bytes(tokenizer, info->eos));
    write_unless_empty(json, "pad_token", tokenizer_bytes(tokenizer, info->pad));
    write_unless_empty(json, "chat_template", buffer_str(&call->service->fields.chat->source));
    json_close_object(json);
    return HTTP_FINISH;
}
