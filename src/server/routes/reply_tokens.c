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

/* Whether special tokens are skipped makes no difference to what counts as a call or as reasoning. */
void reply_read_event(const struct call *call, struct reply_parser *parser, const struct output_event *event)
{
    const struct tokenizer *tokenizer = call->service->fields.engine->tokenizer;
    const struct dialect *dialect = parser->syntax->dialect;
    bool is_special = tokenizer_is_special(tokenizer, event->token);
    struct str token = tokenizer_bytes(tokenizer, event->token);
    if (!(is_special && dialect && str_equal(event->text, str_from(dialect->lead_token))))
        reply_parser_feed(parser, event->text);
    if (is_special && dialect && dialect->needs_lead_token && str_equal(token, str_from(dialect->lead_token)))
        reply_parser_expect_calls(parser);
    if (is_special && call->request->params.skip_special_tokens && reply_syntax_has_marker(parser->syntax, token))
        reply_parser_feed(parser, token);
    if (event->finish != FINISH_NONE)
        reply_parser_finish(parser);
    call->http->output.failed |= parser->failed;
}

void reply_name_call(const struct call *call, int32_t choice, int32_t call_index, char id[CALL_ID_SIZE])
{
    enum { HEX = 16 };
    uint64_t serial = (uint64_t)call_index * (uint64_t)call->request->params.n + (uint64_t)choice;
    if (!call->fields.syntax.dialect->has_short_ids) {
        snprintf(id, CALL_ID_SIZE, "call_%.20s%04x", call->id, (unsigned)serial);
        return;
    }
    spell_short_id(strtoull(call->id + strlen(call->id) - HEX, NULL, HEX) + serial, id);
}
