/* A state machine that reads the markers of a dialect one byte at a time, and leaves the body of a call to the
 * dialect's notation. Bytes that may be a marker are held back, and become text if the rest does not come.
 *
 *     START --> REASONING --> AFTER_THINK --> TEXT, if no call can come any more
 *       |                         |
 *       +---------> SEEKING <-----+
 *                    |   ^
 *                    v   +---------------------------+
 *                CANDIDATE --> ARGUMENTS --> CLOSING-+
 *
 * A state's function returns false to have the byte read again, in the state that it has set. */
#include "server/chat/reply_parser.h"

static bool is_among(char byte, const char *bytes)
{
    return byte != '\0' && strchr(bytes, byte);
}

static bool last_segment_is(const struct reply_parser *parser, enum segment_kind kind)
{
    return parser->n_segments > 0 && reply_segment(parser, parser->n_segments - 1)->kind == kind;
}

/* The text from `start` on will be its own. */
static void open_segment(struct reply_parser *parser, enum segment_kind kind, size_t start, const char *tool_name)
{
    struct reply_segment segment = {
        .kind = kind,
        .start = start,
        .end = start,
        .tool_name = tool_name,
        .call_index = parser->n_calls,
    };
    buffer_append(&parser->segments, &segment, sizeof segment);
    parser->n_segments = (int32_t)(parser->segments.length / sizeof segment);
    parser->n_calls += kind == SEGMENT_CALL;
}

static void extend_last_segment(struct reply_parser *parser)
{
    if (!parser->segments.failed)
        ((struct reply_segment *)parser->segments.data)[parser->n_segments - 1].end = parser->text.length;
}

static void emit(struct reply_parser *parser, enum segment_kind kind, struct str text)
{
    if (text.length == 0)
        return;
    if (!last_segment_is(parser, kind))
        open_segment(parser, kind, parser->text.length, NULL);
    buffer_append(&parser->text, text.data, text.length);
    extend_last_segment(parser);
}

static bool hold(struct reply_parser *parser, char byte)
{
    buffer_append_byte(&parser->held, byte);
    return true;
}

/* Holds the byte if it is the marker's next, or filler before the marker. */
static bool hold_toward(struct reply_parser *parser, char byte, const char *filler, const char *marker)
{
    bool continues = byte != '\0' && marker[parser->n_matched] == byte;
    if (!continues && (parser->n_matched > 0 || !is_among(byte, filler)))
        return false;
    parser->n_matched += continues;
    return hold(parser, byte);
}

static void drop_held(struct reply_parser *parser, enum parser_state next)
{
    buffer_truncate(&parser->held, 0);
    parser->n_matched = 0;
    parser->state = next;
}

static void release_as_content(struct reply_parser *parser)
{
    emit(parser, SEGMENT_CONTENT, buffer_str(&parser->held));
    drop_held(parser, parser->syntax->calls_follow_text ? PARSER_SEEKING : PARSER_TEXT);
}

/* `marker` did not come, but what there is of it may also be the start of a call. */
static bool seek_instead_of(struct reply_parser *parser, const char *marker)
{
    const struct dialect *dialect = parser->syntax->dialect;
    if (dialect && strncmp(marker, dialect->opener, parser->n_matched) == 0)
        parser->state = PARSER_SEEKING;
    else
        release_as_content(parser);
    return false;
}

static bool read_start(struct reply_parser *parser, char byte)
{
    const char *opener = parser->syntax->reasoning->opener;
    if (!hold_toward(parser, byte, WHITESPACE, opener))
        return seek_instead_of(parser, opener);
    if (parser->n_matched == strlen(opener))
        drop_held(parser, PARSER_REASONING);
    return true;
}

static bool read_reasoning(struct reply_parser *parser, char byte)
{
    const char *closer = parser->syntax->reasoning->closer;
    if (parser->n_segments == 0 && parser->held.length == 0 && is_among(byte, WHITESPACE))
        return true;
    if (hold_toward(parser, byte, WHITESPACE, closer)) {
        if (parser->n_matched == strlen(closer))
            drop_held(parser, PARSER_AFTER_THINK);
        return true;
    }
    bool had_held = parser->held.length > 0;
    emit(parser, SEGMENT_REASONING, had_held ? buffer_str(&parser->held) : (struct str){&byte, 1});
    drop_held(parser, PARSER_REASONING);
    return !had_held;
}

static bool read_after_think(struct reply_parser *parser, char byte)
{
    if (byte != '\0' && byte == parser->syntax->reasoning->gap[parser->n_matched]) {
        parser->n_matched++;
        return true;
    }
    drop_held(parser, parser->syntax->dialect ? PARSER_SEEKING : PARSER_TEXT);
    return false;
}

static bool read_text(struct reply_parser *parser, char byte)
{
    emit(parser, SEGMENT_CONTENT, (struct str){&byte, 1});
    return true;
}

static bool read_seeking(struct reply_parser *parser, char byte)
{
    const struct dialect *dialect = parser->syntax->dialect;
    bool is_open = dialect->opener[parser->n_matched] == '\0';
    if (is_open && is_among(byte, dialect->notation->first_bytes)) {
        parser->call = (struct call_reader){.syntax = parser->syntax, .start = parser->held.length};
        parser->state = PARSER_CANDIDATE;
        return false;
    }
    if (is_open && is_among(byte, dialect->filler))
        return hold(parser, byte);
    if (hold_toward(parser, byte, dialect->filler, dialect->opener))
        return true;
    bool had_held = parser->held.length > 0;
    release_as_content(parser);
    return !had_held && read_text(parser, byte);
}

/* The notation writes arguments straight into `text`. */
static bool read_body(struct reply_parser *parser, char byte)
{
    bool was_candidate = parser->state == PARSER_CANDIDATE;
    if (was_candidate)
        hold(parser, byte);
    size_t start = parser->text.length;
    const struct notation *notation = parser->syntax->dialect->notation;
    enum call_progress progress = notation->read(&parser->call, byte, &parser->held, &parser->text);
    if (progress == CALL_REFUTED) {
        release_as_content(parser);
    } else if (progress != CALL_POSSIBLE) {
        if (was_candidate)
            open_segment(parser, SEGMENT_CALL, start, parser->call.tool);
        extend_last_segment(parser);
        drop_held(parser, progress == CALL_WHOLE ? PARSER_CLOSING : PARSER_ARGUMENTS);
    }
    return true;
}

/* The end of the body and the closer, either of which a model may forget. */
static bool read_closing(struct reply_parser *parser, char byte)
{
    const char *closer = parser->syntax->dialect->closer;
    if (parser->n_matched == 0 && byte != '\0' && byte == *parser->call.ending) {
        parser->call.ending++;
        drop_held(parser, PARSER_CLOSING);
        return true;
    }
    if (!hold_toward(parser, byte, WHITESPACE, closer))
        return seek_instead_of(parser, closer);
    if (*closer && parser->n_matched == strlen(closer))
        drop_held(parser, PARSER_SEEKING);
    return true;
}

struct reply_parser reply_parser_start(const struct reply_syntax *syntax)
{
    const enum parser_state states[] = {
        [THINKING_OFF] = syntax->dialect ? PARSER_SEEKING : PARSER_TEXT,
        [THINKING_POSSIBLE] = PARSER_START,
        [THINKING_BEGUN] = PARSER_REASONING,
    };
    return (struct reply_parser){.syntax = syntax, .state = states[syntax->thinking]};
}

void reply_parser_free(struct reply_parser *parser)
{
    buffer_free(&parser->text);
    buffer_free(&parser->segments);
    buffer_free(&parser->held);
}

static void note_failure(struct reply_parser *parser)
{
    parser->failed |= parser->text.failed || parser->segments.failed || parser->held.failed || parser->call.failed;
}

void reply_parser_feed(struct reply_parser *parser, struct str text)
{
    static bool (*const readers[])(struct reply_parser * parser, char byte) = {
        [PARSER_START] = read_start,    [PARSER_REASONING] = read_reasoning, [PARSER_AFTER_THINK] = read_after_think,
        [PARSER_TEXT] = read_text,      [PARSER_SEEKING] = read_seeking,     [PARSER_CANDIDATE] = read_body,
        [PARSER_ARGUMENTS] = read_body, [PARSER_CLOSING] = read_closing,
    };
    for (size_t at = 0; at < text.length && !parser->failed; note_failure(parser))
        at += readers[parser->state](parser, text.data[at]);
}

void reply_parser_expect_calls(struct reply_parser *parser)
{
    if (parser->state == PARSER_TEXT)
        parser->state = PARSER_SEEKING;
}

void reply_parser_finish(struct reply_parser *parser)
{
    bool trails_call = parser->state == PARSER_CLOSING || (parser->state == PARSER_SEEKING && parser->n_matched == 0 &&
                                                           last_segment_is(parser, SEGMENT_CALL));
    if (!trails_call)
        emit(parser, parser->state == PARSER_REASONING ? SEGMENT_REASONING : SEGMENT_CONTENT,
             buffer_str(&parser->held));
    if (parser->n_calls == 0 && !last_segment_is(parser, SEGMENT_CONTENT))
        open_segment(parser, SEGMENT_CONTENT, parser->text.length, NULL);
    note_failure(parser);
}
