/* Divides a choice's text into reasoning, content and tool calls. The result does not depend on how the text is split,
 * and only grows, so a stream can send each piece as it appears. Whatever turns out not to be a call is content. */
#pragma once

#include "server/chat/dialects/dialect.h"
#include "server/chat/dialects/notation.h"

enum segment_kind { SEGMENT_REASONING, SEGMENT_CONTENT, SEGMENT_CALL };

/* A run of text of one kind. A call's text is its arguments. Only the last segment grows. */
struct reply_segment {
    enum segment_kind kind;
    size_t start, end; /* in the parser's `text` */
    const char *tool_name;
    int32_t call_index;
};

enum parser_state {
    PARSER_START, /* a reasoning block may open */
    PARSER_REASONING,
    PARSER_AFTER_THINK, /* in the gap that follows the block */
    PARSER_TEXT,        /* the rest is content */
    PARSER_SEEKING,     /* a call may open */
    PARSER_CANDIDATE,   /* in what may be the body of a call */
    PARSER_ARGUMENTS,
    PARSER_CLOSING,
};

struct reply_parser {
    const struct reply_syntax *syntax;
    struct buffer text;
    struct buffer segments; /* struct reply_segment */
    int32_t n_segments, n_calls;
    bool failed; /* memory ran out */

    enum parser_state state;
    struct buffer held; /* bytes whose meaning is not known yet */
    size_t n_matched;   /* how much of the marker that the state looks for is in `held` */
    struct call_reader call;
};

/* Borrows `syntax`. */
struct reply_parser reply_parser_start(const struct reply_syntax *syntax);
void reply_parser_free(struct reply_parser *parser);

/* If `text` is whole characters, so is what it adds to each segment. */
void reply_parser_feed(struct reply_parser *parser, struct str text);
/* The dialect's lead token has come, so calls may start even after text. */
void reply_parser_expect_calls(struct reply_parser *parser);
/* Releases what is held. Afterwards there is content, if only empty, or a call. */
void reply_parser_finish(struct reply_parser *parser);

static inline const struct reply_segment *reply_segment(const struct reply_parser *parser, int32_t index)
{
    return (const struct reply_segment *)parser->segments.data + index;
}

/* The part of a segment's text that lies at or after `from`. */
static inline struct str reply_segment_text(const struct reply_parser *parser, int32_t index, size_t from)
{
    const struct reply_segment *segment = reply_segment(parser, index);
    size_t start = MIN(MAX(segment->start, from), segment->end);
    return (struct str){buffer_str(&parser->text).data + start, segment->end - start};
}
