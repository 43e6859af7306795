/* One byte at a time. A state's function returns false to have the byte read again, in the state that it has set. */
#include "server/chat/reply_parser.h"

enum { MAX_CANDIDATE_VALUES = 1 << 16, NEWLINES_AFTER_THINK = 2 };

static bool is_among(char byte, const char *bytes)
{
    return byte != '\0' && strchr(bytes, byte);
}

static bool last_segment_is(const struct reply_parser *parser, enum segment_kind kind)
{
    return parser->n_segments > 0 && reply_segment(parser, parser->n_segments - 1)->kind == kind;
}

static void open_segment(struct reply_parser *parser, enum segment_kind kind, const char *tool_name)
{
    struct reply_segment segment = {kind, parser->text.length, parser->text.length, tool_name, parser->n_calls};
    buffer_append(&parser->segments, &segment, sizeof segment);
    parser->n_segments = (int32_t)(parser->segments.length / sizeof segment);
    parser->n_calls += kind == SEGMENT_CALL;
}

static void emit(struct reply_parser *parser, enum segment_kind kind, struct str text)
{
    if (text.length == 0)
        return;
    if (!last_segment_is(parser, kind))
        open_segment(parser, kind, NULL);
    if (parser->segments.failed)
        return;
    buffer_append(&parser->text, text.data, text.length);
    ((struct reply_segment *)parser->segments.data)[parser->n_segments - 1].end = parser->text.length;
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
    const struct call_format *format = parser->syntax->format;
    if (format && strncmp(marker, format->syntax.opener, parser->n_matched) == 0)
        parser->state = PARSER_SEEKING;
    else
        release_as_content(parser);
    return false;
}

static bool read_start(struct reply_parser *parser, char byte)
{
    if (!hold_toward(parser, byte, WHITESPACE, THINK_OPENER))
        return seek_instead_of(parser, THINK_OPENER);
    if (parser->n_matched == strlen(THINK_OPENER))
        drop_held(parser, PARSER_REASONING);
    return true;
}

static bool read_reasoning(struct reply_parser *parser, char byte)
{
    if (parser->n_segments == 0 && parser->held.length == 0 && is_among(byte, WHITESPACE))
        return true;
    if (hold_toward(parser, byte, WHITESPACE, THINK_CLOSER)) {
        if (parser->n_matched == strlen(THINK_CLOSER))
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
    if (byte == '\n' && parser->n_matched++ < NEWLINES_AFTER_THINK)
        return true;
    drop_held(parser, parser->syntax->format ? PARSER_SEEKING : PARSER_TEXT);
    return false;
}

static bool read_text(struct reply_parser *parser, char byte)
{
    emit(parser, SEGMENT_CONTENT, (struct str){&byte, 1});
    return true;
}

static bool read_seeking(struct reply_parser *parser, char byte)
{
    const struct call_syntax *syntax = &parser->syntax->format->syntax;
    bool is_open = syntax->opener[parser->n_matched] == '\0';
    if (is_open && byte == '{') {
        parser->candidate = (struct candidate){.start = parser->held.length};
        parser->scan = (struct json_scan){0};
        parser->state = PARSER_CANDIDATE;
        return false;
    }
    if (is_open && is_among(byte, syntax->filler))
        return hold(parser, byte);
    if (hold_toward(parser, byte, syntax->filler, syntax->opener))
        return true;
    bool had_held = parser->held.length > 0;
    release_as_content(parser);
    return !had_held && read_text(parser, byte);
}

/* Returns whether the byte is outside every string. */
static bool scan_json(struct json_scan *scan, char byte)
{
    bool was_in_string = scan->in_string;
    if (byte == '"' && !scan->escaped)
        scan->in_string = !scan->in_string;
    scan->escaped = was_in_string && byte == '\\' && !scan->escaped;
    if (was_in_string || scan->in_string)
        return false;
    scan->depth += is_among(byte, "{[") - is_among(byte, "}]");
    return true;
}

static const char *find_tool(const struct reply_syntax *syntax, const json_t *name)
{
    for (int32_t i = 0; i < syntax->n_tools; i++)
        if (str_equal(json_to_str(name), str_from(syntax->tool_names[i])))
            return syntax->tool_names[i];
    return NULL;
}

/* Models mix the two keys up. */
static const json_t *arguments_of(const json_t *call)
{
    const json_t *arguments = json_object_get(call, "arguments");
    return arguments ? arguments : json_object_get(call, "parameters");
}

/* The held object, with `ending` added, if it holds nothing that a call would not. A null is a value still to come. */
static json_t *parse_candidate(struct reply_parser *parser, const char *ending)
{
    size_t start = parser->candidate.start, length = parser->held.length;
    buffer_append_text(&parser->held, ending);
    struct error error = {0};
    struct str text = {buffer_str(&parser->held).data + start, parser->held.length - start};
    json_t *call = json_input_parse(text, MAX_CANDIDATE_VALUES, &error);
    buffer_truncate(&parser->held, length);
    parser->failed |= error.kind == ERROR_SYSTEM;

    const json_t *name = json_member(call, "name"), *type = json_member(call, "type");
    int32_t n_known = !!json_object_get(call, "name") + !!json_object_get(call, "type") + !!arguments_of(call);
    if (n_known == parser->candidate.n_keys && (!name || find_tool(parser->syntax, name)) &&
        (!type || str_equal(json_to_str(type), str_from("function"))))
        return call;
    json_decref(call);
    return NULL;
}

static void check_key(struct reply_parser *parser)
{
    parser->candidate.n_keys++;
    json_t *call = parse_candidate(parser, "null}");
    if (!call)
        release_as_content(parser);
    else if (json_is_null(arguments_of(call)))
        parser->candidate.awaited_tool = find_tool(parser->syntax, json_member(call, "name"));
    json_decref(call);
}

/* The object has ended without arguments that could be streamed: they came first, as a string or not at all. */
static void judge_whole_candidate(struct reply_parser *parser)
{
    json_t *call = parser->syntax->is_enforced ? NULL : parse_candidate(parser, "");
    const char *tool = find_tool(parser->syntax, json_member(call, "name"));
    const json_t *arguments = arguments_of(call);
    const struct candidate *candidate = &parser->candidate;
    bool has_none = json_is_null(arguments) || (!arguments && *parser->syntax->format->syntax.opener);
    if (tool && (has_none || json_is_object(arguments) || json_is_string(arguments))) {
        struct str inner = {parser->held.data + candidate->inner_start, candidate->inner_end - candidate->inner_start};
        struct str text = json_is_object(arguments) ? inner : json_to_str(arguments);
        open_segment(parser, SEGMENT_CALL, tool);
        emit(parser, SEGMENT_CALL, text.length > 0 ? text : str_from("{}"));
        drop_held(parser, PARSER_CLOSING);
    } else {
        release_as_content(parser);
    }
    json_decref(call);
}

static bool read_candidate(struct reply_parser *parser, char byte)
{
    struct candidate *candidate = &parser->candidate;
    if (candidate->awaited_tool && byte == '{') {
        open_segment(parser, SEGMENT_CALL, candidate->awaited_tool);
        drop_held(parser, PARSER_ARGUMENTS);
        return false;
    }
    if (!is_among(byte, WHITESPACE))
        candidate->awaited_tool = NULL;
    hold(parser, byte);
    bool is_structure = scan_json(&parser->scan, byte);
    int64_t depth = parser->scan.depth;
    if (byte == '\\' && parser->syntax->is_enforced)
        release_as_content(parser);
    else if (is_structure && depth == 0)
        judge_whole_candidate(parser);
    else if (is_structure && depth == 1 && byte == ':')
        check_key(parser);
    else if (is_structure && depth == 2 && byte == '{')
        candidate->inner_start = candidate->inner_end = parser->held.length - 1;
    else if (is_structure && depth == 1 && byte == '}')
        candidate->inner_end = parser->held.length;
    return true;
}

static bool read_arguments(struct reply_parser *parser, char byte)
{
    emit(parser, SEGMENT_CALL, (struct str){&byte, 1});
    if (scan_json(&parser->scan, byte) && parser->scan.depth == 1)
        parser->state = PARSER_CLOSING;
    return true;
}

/* The call's own brace and the closer, either of which a model may forget. */
static bool read_closing(struct reply_parser *parser, char byte)
{
    const char *closer = parser->syntax->format->syntax.closer;
    if (byte == '}' && parser->scan.depth == 1 && parser->n_matched == 0) {
        parser->scan.depth = 0;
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
        [THINKING_OFF] = syntax->format ? PARSER_SEEKING : PARSER_TEXT,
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
    parser->failed |= parser->text.failed || parser->segments.failed || parser->held.failed;
}

void reply_parser_feed(struct reply_parser *parser, struct str text)
{
    static bool (*const readers[])(struct reply_parser * parser, char byte) = {
        [PARSER_START] = read_start,
        [PARSER_REASONING] = read_reasoning,
        [PARSER_AFTER_THINK] = read_after_think,
        [PARSER_TEXT] = read_text,
        [PARSER_SEEKING] = read_seeking,
        [PARSER_CANDIDATE] = read_candidate,
        [PARSER_ARGUMENTS] = read_arguments,
        [PARSER_CLOSING] = read_closing,
    };
    for (size_t at = 0; at < text.length && !parser->failed; note_failure(parser))
        at += readers[parser->state](parser, text.data[at]);
}

void reply_parser_finish(struct reply_parser *parser)
{
    bool trails_call = parser->state == PARSER_CLOSING || (parser->state == PARSER_SEEKING && parser->n_matched == 0 &&
                                                           last_segment_is(parser, SEGMENT_CALL));
    if (!trails_call)
        emit(parser, parser->state == PARSER_REASONING ? SEGMENT_REASONING : SEGMENT_CONTENT,
             buffer_str(&parser->held));
    if (parser->n_calls == 0 && !last_segment_is(parser, SEGMENT_CONTENT))
        open_segment(parser, SEGMENT_CONTENT, NULL);
    note_failure(parser);
}
