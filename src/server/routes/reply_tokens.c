#include "server/routes/reply_tokens.h"

#include <stdio.h>
#include <stdlib.h>

static void release_parser(void *parser)
{
    reply_parser_free(parser);
}

bool reply_open(struct call *call, struct reply_parser *parser, struct error *error)
{
    *parser = reply_parser_start(&call->fields.syntax);
    return arena_adopt(&call->arena, parser, release_parser) || fail_no_memory(error);
}

static bool is_marker(const struct reply_syntax *syntax, struct str token)
{
    const struct call_syntax *calls = syntax->format ? &syntax->format->syntax : NULL;
    return (syntax->thinking != THINKING_OFF &&
            (str_equal(token, str_from(THINK_OPENER)) || str_equal(token, str_from(THINK_CLOSER)))) ||
           (calls && (str_equal(token, str_from(calls->opener)) || str_equal(token, str_from(calls->closer))));
}

/* Whether special tokens are skipped makes no difference to what counts as a call or as reasoning. */
void reply_read_event(const struct call *call, struct reply_parser *parser, const struct output_event *event)
{
    const struct tokenizer *tokenizer = call->service->fields.engine->tokenizer;
    const struct call_format *format = parser->syntax->format;
    bool is_special = tokenizer_is_special(tokenizer, event->token);
    struct str token = tokenizer_bytes(tokenizer, event->token);
    if (!(is_special && format && str_equal(event->text, str_from(format->lead_token))))
        reply_parser_feed(parser, event->text);
    if (is_special && call->request->params.skip_special_tokens && is_marker(parser->syntax, token))
        reply_parser_feed(parser, token);
    if (event->finish != FINISH_NONE)
        reply_parser_finish(parser);
    call->http->output.failed |= parser->failed;
}

void reply_name_call(const struct call *call, int32_t choice, int32_t call_index, char id[CALL_ID_SIZE])
{
    enum { SHORT_ID_LENGTH = 9, HEX = 16, BASE = 36 };
    uint64_t serial = (uint64_t)call_index * (uint64_t)call->request->params.n + (uint64_t)choice;
    if (!call->fields.syntax.format->has_short_ids) {
        snprintf(id, CALL_ID_SIZE, "call_%.20s%04x", call->id, (unsigned)serial);
        return;
    }
    uint64_t number = strtoull(call->id + strlen(call->id) - HEX, NULL, HEX) + serial;
    for (int32_t i = 0; i < SHORT_ID_LENGTH; i++, number /= BASE)
        id[i] = "0123456789abcdefghijklmnopqrstuvwxyz"[number % BASE];
    id[SHORT_ID_LENGTH] = '\0';
}
