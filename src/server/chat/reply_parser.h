/* Divides a choice's text into reasoning, content and tool calls. The result does not depend on how the text is split,
 * and only grows, so a stream can send each piece as it appears. Whatever turns out not to be a call is content. */
#pragma once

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
    PARSER_START, /* of the reply, or of one of its parts */
    PARSER_REASONING,
    PARSER_GAP, /* after reasoning, or after a framed answer */
    PARSER_TEXT,
    PARSER_CANDIDATE, /* in what may be a call */
    PARSER_ARGUMENTS,
    PARSER_CLOSING,
    PARSER_IN_LIST, /* after a call */
};

/* A special token of a marker. The text around it may be held back for a stop string, so it is placed by its offset. */
struct placed_token {
    struct str spelling;
    int64_t offset;  /* in the text's code points */
    bool is_in_text; /* otherwise it was skipped */
};

struct reply_parser {
    const struct reply_syntax *syntax;
    struct buffer text;
    struct buffer segments; /* struct reply_segment */
    int32_t n_segments, n_calls;
    bool failed; /* memory ran out */

    enum parser_state state;
    bool may_think;
    struct buffer input; /* what has come and cannot be read yet, with marks (marker.h) */
    struct buffer held;  /* what has been read, and is text unless a marker or a call follows */
    struct call_reader call;

    struct buffer tokens; /* struct placed_token, of which `n_placed` are in `input` or before it */
    size_t n_placed;
    int64_t n_code_points;
};

/* Borrows `syntax`. */
struct reply_parser reply_parser_start(const struct reply_syntax *syntax);
void reply_parser_free(struct reply_parser *parser);

/* Announces a token before the text at its offset is fed. */
void reply_parser_expect(struct reply_parser *parser, struct placed_token token);
/* If `text` is whole characters, so is what it adds to each segment. */
void reply_parser_feed(struct reply_parser *parser, struct str text);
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
