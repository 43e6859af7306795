/* A state machine that reads the markers of a dialect, and leaves a call's arguments to the dialect's notation. A state
 * looks ahead, and takes nothing until it is sure, so text that may still become a marker waits in `input`.
 *
 *       +---- GAP <--- REASONING
 *       v      ^          ^
 *     START ---|----------+
 *      | ^ \   | if framed
 *      | |  +-> TEXT <------- refuted
 *      | |       |              |
 *      +-|-------+--------> CANDIDATE, or at once: ARGUMENTS --> CLOSING --> IN_LIST --> the next call
 *        +---------------------------------------------------------------------+
 *
 * A state's function is given some text. It takes a piece or changes the state, or else returns false to wait. */
#include "server/chat/reply_parser.h"

#include "text/utf8.h"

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

static void release(struct reply_parser *parser, enum segment_kind kind)
{
    emit(parser, kind, buffer_str(&parser->held));
    buffer_truncate(&parser->held, 0);
}

/* Holds what lies between `start` and where `text` is now. */
static void hold_since(struct reply_parser *parser, const char *start, const struct lookahead *text)
{
    append_unmarked(&parser->held, (struct str){start, (size_t)(text->rest.data - start)});
}

static bool hold_byte(struct reply_parser *parser, struct lookahead *text)
{
    lookahead_skip(text, 1);
    hold_since(parser, text->rest.data - 1, text);
    return true;
}

static bool emit_byte(struct reply_parser *parser, struct lookahead *text, enum segment_kind kind)
{
    hold_byte(parser, text);
    release(parser, kind);
    return true;
}

static bool is_at_space(const struct lookahead *text)
{
    return is_among(*text->rest.data, WHITESPACE);
}

/* As marker_take, for a marker that must be there to count. */
static enum match take_some(struct lookahead *text, const char *marker)
{
    size_t length = text->rest.length;
    enum match match = marker_take(text, marker);
    return match == MATCH_YES && text->rest.length == length ? MATCH_NO : match;
}

/* If the marker comes, it and what is held are dropped. */
static enum match move_on(struct reply_parser *parser, struct lookahead *text, const char *marker,
                          enum parser_state next)
{
    enum match match = take_some(text, marker);
    if (match == MATCH_YES) {
        buffer_truncate(&parser->held, 0);
        parser->state = next;
    }
    return match;
}

/* A reply that is cut short in a marker which is no part of its text. */
static bool drop_if_last(struct lookahead *text)
{
    if (text->is_final)
        lookahead_skip(text, text->rest.length);
    return text->is_final;
}

static struct lookahead unfinished(const struct lookahead *text)
{
    struct lookahead copy = *text;
    copy.is_final = false;
    return copy;
}

static void begin_arguments(struct reply_parser *parser, size_t start)
{
    open_segment(parser, SEGMENT_CALL, start, parser->call.tool->name);
    buffer_truncate(&parser->held, 0);
    parser->state = PARSER_ARGUMENTS;
}

static enum match try_call(struct reply_parser *parser, struct lookahead *text, const struct dialect *dialect,
                           const char *before)
{
    struct lookahead ahead = *text;
    const struct reply_tool *tool = NULL;
    enum match match = marker_take(&ahead, before);
    if (match == MATCH_YES)
        match = call_take_start(parser->syntax, dialect, &ahead, &tool);
    if (match != MATCH_YES)
        return match;
    hold_since(parser, text->rest.data, &ahead);
    *text = ahead;
    parser->call = (struct call_reader){
        .syntax = parser->syntax,
        .dialect = dialect,
        .tool = tool,
        .held = &parser->held,
        .start = parser->held.length,
    };
    parser->state = PARSER_CANDIDATE;
    if (tool)
        begin_arguments(parser, parser->text.length);
    return MATCH_YES;
}

static enum match try_list(struct reply_parser *parser, struct lookahead *text, bool is_in_text)
{
    const struct reply_syntax *syntax = parser->syntax;
    const struct dialect *const firsts[] = {syntax->dialect, syntax->native};
    for (size_t i = 0; i < COUNT_OF(firsts); i++) {
        for (const struct dialect *dialect = firsts[i]; dialect; dialect = dialect->also) {
            enum match match = !is_in_text || dialect_follows_text(dialect)
                                   ? try_call(parser, text, dialect, dialect->list_opener)
                                   : MATCH_NO;
            if (match != MATCH_NO || syntax->is_enforced)
                return match;
        }
    }
    return MATCH_NO;
}

static bool read_start(struct reply_parser *parser, struct lookahead *text)
{
    const struct reasoning_syntax *reasoning = parser->syntax->reasoning;
    struct lookahead ahead = is_framed(reasoning) ? unfinished(text) : *text;
    enum match match = parser->may_think ? move_on(parser, &ahead, reasoning->opener, PARSER_REASONING) : MATCH_NO;
    if (match == MATCH_NO)
        match = try_list(parser, &ahead, false);
    if (match == MATCH_NO && is_framed(reasoning))
        match = move_on(parser, &ahead, reasoning->answer_opener, PARSER_TEXT);
    text->rest = ahead.rest;
    if (match != MATCH_NO)
        return match == MATCH_YES || drop_if_last(text);
    if (is_at_space(text))
        return hold_byte(parser, text);
    parser->state = PARSER_TEXT;
    return true;
}

static bool read_reasoning(struct reply_parser *parser, struct lookahead *text)
{
    enum match match = move_on(parser, text, parser->syntax->reasoning->closer, PARSER_GAP);
    if (match != MATCH_NO)
        return match == MATCH_YES;
    if (!is_at_space(text))
        return emit_byte(parser, text, SEGMENT_REASONING);
    if (last_segment_is(parser, SEGMENT_REASONING))
        return hold_byte(parser, text);
    lookahead_skip(text, 1);
    return true;
}

static enum parser_state state_at_start(const struct reply_parser *parser)
{
    const struct reply_syntax *syntax = parser->syntax;
    return parser->may_think || syntax->dialect || is_framed(syntax->reasoning) ? PARSER_START : PARSER_TEXT;
}

static bool read_gap(struct reply_parser *parser, struct lookahead *text)
{
    const struct reasoning_syntax *reasoning = parser->syntax->reasoning;
    struct lookahead ahead = unfinished(text);
    if (marker_take(&ahead, reasoning->gap) == MATCH_UNDECIDED)
        return drop_if_last(text);
    text->rest = ahead.rest;
    parser->may_think = is_framed(reasoning);
    parser->state = state_at_start(parser);
    return true;
}

static bool read_text(struct reply_parser *parser, struct lookahead *text)
{
    const struct reply_syntax *syntax = parser->syntax;
    enum match match = is_framed(syntax->reasoning) ? take_some(text, syntax->reasoning->answer_closer) : MATCH_NO;
    if (match == MATCH_YES) {
        release(parser, SEGMENT_CONTENT);
        parser->state = PARSER_GAP;
    }
    if (match == MATCH_NO && syntax->calls_follow_text)
        match = try_list(parser, text, true);
    if (match != MATCH_NO)
        return match == MATCH_YES;
    return syntax->calls_follow_text && is_at_space(text) ? hold_byte(parser, text)
                                                          : emit_byte(parser, text, SEGMENT_CONTENT);
}

/* The notation writes arguments straight into `text`. */
static bool read_call(struct reply_parser *parser, struct lookahead *text)
{
    size_t start = parser->text.length;
    struct lookahead ahead = unfinished(text);
    enum call_progress progress = parser->call.dialect->notation->read(&parser->call, &ahead, &parser->text);
    text->rest = ahead.rest;
    if (progress == CALL_REFUTED) {
        release(parser, SEGMENT_CONTENT);
        parser->state = PARSER_TEXT;
        return true;
    }
    if (progress == CALL_POSSIBLE)
        return false;
    if (parser->state == PARSER_CANDIDATE)
        begin_arguments(parser, start);
    if (progress == CALL_WHOLE)
        parser->state = PARSER_CLOSING;
    else if (text->is_final)
        append_unmarked(&parser->text, text->rest);
    extend_last_segment(parser);
    return progress == CALL_WHOLE || drop_if_last(text);
}

/* What is left of the notation, and then the closer. A model may forget either. */
static bool read_closing(struct reply_parser *parser, struct lookahead *text)
{
    struct call_reader *call = &parser->call;
    struct lookahead ahead = unfinished(text);
    if (marker_take(&ahead, call->ending ? call->ending : call->dialect->closer) == MATCH_UNDECIDED)
        return drop_if_last(text);
    text->rest = ahead.rest;
    if (!call->ending)
        parser->state = PARSER_IN_LIST;
    call->ending = NULL;
    return true;
}

static bool read_in_list(struct reply_parser *parser, struct lookahead *text)
{
    const struct dialect *dialect = parser->call.dialect;
    const char *start = text->rest.data;
    enum match match = try_call(parser, text, dialect, NULL);
    if (match != MATCH_NO)
        return match == MATCH_YES;
    if (is_at_space(text))
        return hold_byte(parser, text);
    struct lookahead ahead = unfinished(text);
    match = move_on(parser, &ahead, dialect->list_closer, PARSER_START);
    if (match == MATCH_NO && (match = take_some(&ahead, dialect->separator)) == MATCH_YES)
        hold_since(parser, start, &ahead);
    text->rest = ahead.rest;
    if (match == MATCH_NO)
        parser->state = PARSER_START;
    return match != MATCH_UNDECIDED || drop_if_last(text);
}

struct reply_parser reply_parser_start(const struct reply_syntax *syntax)
{
    struct reply_parser parser = {.syntax = syntax, .may_think = syntax->thinking == THINKING_POSSIBLE};
    parser.state = syntax->thinking == THINKING_BEGUN  ? PARSER_REASONING
                   : syntax->thinking == THINKING_OVER ? PARSER_TEXT
                                                       : state_at_start(&parser);
    return parser;
}

void reply_parser_free(struct reply_parser *parser)
{
    struct buffer *buffers[] = {&parser->text, &parser->segments, &parser->input, &parser->held, &parser->tokens};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        buffer_free(buffers[i]);
}

static bool has_failed(struct reply_parser *parser)
{
    return parser->failed |= parser->text.failed || parser->segments.failed || parser->input.failed ||
                             parser->held.failed || parser->tokens.failed || parser->call.failed;
}

static void read_input(struct reply_parser *parser, bool is_final)
{
    static bool (*const readers[])(struct reply_parser * parser, struct lookahead * text) = {
        [PARSER_START] = read_start,     [PARSER_REASONING] = read_reasoning, [PARSER_GAP] = read_gap,
        [PARSER_TEXT] = read_text,       [PARSER_CANDIDATE] = read_call,      [PARSER_ARGUMENTS] = read_call,
        [PARSER_CLOSING] = read_closing, [PARSER_IN_LIST] = read_in_list,
    };
    struct lookahead text = {
        .rest = buffer_str(&parser->input), .tokens = parser->syntax->tokens, .is_final = is_final};
    bool goes_on = true;
    while (!has_failed(parser) && goes_on && text.rest.length > 0) {
        goes_on = readers[parser->state](parser, &text);
        parser->may_think &= parser->n_calls == 0 || is_framed(parser->syntax->reasoning);
    }
    if (text.rest.length < parser->input.length) {
        memmove(parser->input.data, text.rest.data, text.rest.length);
        buffer_truncate(&parser->input, text.rest.length);
    }
}

void reply_parser_expect(struct reply_parser *parser, struct placed_token token)
{
    buffer_append(&parser->tokens, &token, sizeof token);
}

/* `next` is the character that comes, or NULL. It may be the U+FFFD for one that the token broke off. */
static void place_tokens(struct reply_parser *parser, const char *next)
{
    const struct placed_token *tokens = (const struct placed_token *)parser->tokens.data;
    while (parser->n_placed < parser->tokens.length / sizeof *tokens) {
        struct placed_token token = tokens[parser->n_placed];
        if (token.offset > parser->n_code_points || (token.is_in_text && !(next && *next == *token.spelling.data)))
            return;
        parser->n_placed++;
        buffer_append_byte(&parser->input, TOKEN_MARK);
        if (token.is_in_text)
            return;
        buffer_append(&parser->input, token.spelling.data, token.spelling.length);
    }
    buffer_truncate(&parser->tokens, parser->n_placed = 0);
}

void reply_parser_feed(struct reply_parser *parser, struct str text)
{
    for (const char *at = text.data; at < text.data + text.length; at++) {
        if (!utf8_is_continuation(*at)) {
            place_tokens(parser, at);
            parser->n_code_points++;
        }
        buffer_append_byte(&parser->input, *at);
    }
    place_tokens(parser, NULL);
    read_input(parser, false);
}

void reply_parser_finish(struct reply_parser *parser)
{
    read_input(parser, true);
    bool trails_call =
        last_segment_is(parser, SEGMENT_CALL) && parser->state != PARSER_CANDIDATE && parser->state != PARSER_TEXT;
    if (!trails_call)
        release(parser, parser->state == PARSER_REASONING ? SEGMENT_REASONING : SEGMENT_CONTENT);
    if (parser->n_calls == 0 && !last_segment_is(parser, SEGMENT_CONTENT))
        open_segment(parser, SEGMENT_CONTENT, parser->text.length, NULL);
    has_failed(parser);
}
