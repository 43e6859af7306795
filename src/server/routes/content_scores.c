/* Text can come later than its token, held back for a stop string or a possible marker, so tokens are placed by their
 * offsets in code points. The parser is fed a character at a time. What it then adds to the content ends where the text
 * that it still holds begins. */
#include "server/routes/content_scores.h"

#include "server/call/json_writer.h"
#include "server/routes/logprobs.h"
#include "server/routes/reply_tokens.h"
#include "text/utf8.h"

struct scored_token {
    const struct output_event *event;
    int32_t segment; /* the content at or after it, so these ascend */
    bool is_in_it;
};

static struct scored_token *tokens_of(const struct content_scores *scores, size_t *count)
{
    *count = scores->tokens.length / sizeof(struct scored_token);
    return (struct scored_token *)scores->tokens.data;
}

/* The code points from `start` to `end` have become content. A part of a character has that character's offset. */
static void judge(struct content_scores *scores, const struct call *call, int32_t segment, int64_t start, int64_t end)
{
    size_t count;
    struct scored_token *tokens = tokens_of(scores, &count);
    for (; scores->n_judged < count && tokens[scores->n_judged].event->text_offset < end; scores->n_judged++) {
        struct scored_token *token = &tokens[scores->n_judged];
        bool is_skipped = call->request->params.skip_special_tokens &&
                          tokenizer_is_special(call->service->fields.engine->tokenizer, token->event->token);
        bool reaches =
            token->event->text_offset >= start || scores->n_judged + 1 == count || token[1].event->text_offset > start;
        token->segment = segment;
        token->is_in_it = reaches && !is_skipped;
    }
}

static void read_piece(struct content_scores *scores, const struct call *call, struct reply_parser *parser,
                       const struct output_event *piece)
{
    int32_t first = MAX(parser->n_segments - 1, 0);
    size_t first_new_byte = parser->text.length;
    reply_read_event(call, parser, piece);
    for (int32_t i = first; i < parser->n_segments && !parser->failed; i++) {
        struct str added = reply_segment_text(parser, i, first_new_byte);
        if (reply_segment(parser, i)->kind != SEGMENT_CONTENT || added.length == 0)
            continue;
        size_t n_waiting = utf8_count(buffer_str(&parser->held)) + utf8_count(buffer_str(&parser->input));
        int64_t end = parser->n_code_points - (int64_t)n_waiting;
        judge(scores, call, i, end - (int64_t)utf8_count(added), end);
    }
}

void content_scores_read_event(struct content_scores *scores, const struct call *call, struct reply_parser *parser,
                               const struct output_event *event)
{
    if (event->token >= 0)
        buffer_append(&scores->tokens, &(struct scored_token){.event = event}, sizeof(struct scored_token));
    call->http->output.failed |= scores->tokens.failed;

    /* The token is announced first, and the choice ends last. Other members of the event may be the engine's still. */
    struct output_event piece = {.token = event->token, .text_offset = event->text_offset, .finish = FINISH_NONE};
    for (size_t at = 0, end; at < event->text.length; at = end, piece.token = -1) {
        for (end = at + 1; end < event->text.length && utf8_is_continuation(event->text.data[end]);)
            end++;
        piece.text = (struct str){event->text.data + at, end - at};
        read_piece(scores, call, parser, &piece);
    }
    piece.text = str_from("");
    piece.finish = event->finish;
    read_piece(scores, call, parser, &piece);
}

void content_scores_write(const struct content_scores *scores, const struct call *call, int32_t segment, size_t first)
{
    size_t count;
    const struct scored_token *tokens = tokens_of(scores, &count);
    for (size_t high = scores->n_judged; first < high;) {
        size_t middle = first + (high - first) / 2;
        if (tokens[middle].segment < segment)
            first = middle + 1;
        else
            high = middle;
    }
    struct logprob_writer writer = logprob_writer_open(&call->http->output, call);
    json_open_array(writer.json, "logprobs");
    for (size_t i = first; i < scores->n_judged && tokens[i].segment == segment; i++)
        if (tokens[i].is_in_it)
            logprob_write_entry(&writer, tokens[i].event->token, &tokens[i].event->score,
                                call->request->params.logprobs);
    json_close_array(writer.json);
    logprob_writer_close(&writer);
}
