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
    bool is_skipped = call->request->params.skip_special_tokens;
    const struct marker_token *token = reply_syntax_find_token(parser->syntax, event->token, is_skipped);
    if (token)
        reply_parser_expect(parser, (struct placed_token){.spelling = token->spelling,
                                                          .offset = event->text_offset,
                                                          .is_in_text = !is_skipped});
    reply_parser_feed(parser, event->text);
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
