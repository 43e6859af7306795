#include "server/chat/recognize.h"

#include "server/chat/reply_parser.h"

static size_t shared_length(struct str a, struct str b)
{
    size_t length = 0;
    while (length < MIN(a.length, b.length) && a.data[length] == b.data[length])
        length++;
    return length;
}

/* Strictly, since a lenient reading could take another dialect's call for a sloppy one. */
static bool starts_call(const struct reply_syntax *syntax, struct str text)
{
    struct lookahead ahead = {.rest = text, .is_final = true, .is_strict = true};
    const struct reply_tool *tool;
    return marker_take(&ahead, syntax->dialect->list_opener) == MATCH_YES &&
           call_take_start(syntax, syntax->dialect, &ahead, &tool) == MATCH_YES;
}

static bool reads_sample(const struct reply_syntax *syntax, struct str text, bool *failed)
{
    struct reply_parser parser = reply_parser_start(syntax);
    reply_parser_feed(&parser, text);
    bool reads = parser.n_segments > 0 && reply_segment(&parser, 0)->kind == SEGMENT_CALL;
    struct buffer arguments = {0};
    struct str written = reads ? reply_segment_text(&parser, 0, 0) : (struct str){0};
    for (size_t i = 0; i < written.length; i++) {
        if (!is_among(written.data[i], WHITESPACE))
            buffer_append_byte(&arguments, written.data[i]);
        buffer_append_text(&arguments, is_among(written.data[i], ":,") ? " " : "");
    }
    reads = str_equal(buffer_str(&arguments), str_from(SAMPLE_ARGUMENTS));
    *failed |= parser.failed || arguments.failed;
    buffer_free(&arguments);
    reply_parser_free(&parser);
    return reads;
}

bool recognize_call(struct str rendered, struct str prompt, const struct dialect **dialect)
{
    const char *end = rendered.data + rendered.length;
    const char *question = memmem(rendered.data, rendered.length, SAMPLE_QUESTION, strlen(SAMPLE_QUESTION));
    const char *name = memmem(rendered.data, rendered.length, SAMPLE_CALLED_TOOL, strlen(SAMPLE_CALLED_TOOL));
    const char *reply = rendered.data + shared_length(rendered, prompt);
    struct reply_tool tool = {.name = SAMPLE_CALLED_TOOL};
    struct reply_syntax syntax = {.reasoning = &think_block, .tools = &tool, .n_tools = 1, .is_enforced = true};
    bool failed = false;
    for (size_t i = 0; question && name && (*dialect = syntax.dialect = dialect_at(i)); i++) {
        /* What starts a reply could be the inside of a call in a dialect that we do not know. */
        bool is_fixed = syntax.dialect->starts_reply;
        const char *last = is_fixed ? reply + strspn(reply, WHITESPACE) : name;
        for (const char *at = is_fixed ? reply : question; at <= last; at++) {
            struct str text = {at, (size_t)(end - at)};
            if (starts_call(&syntax, text) && reads_sample(&syntax, text, &failed))
                return !failed;
        }
    }
    *dialect = NULL;
    return !failed;
}

const struct dialect *recognize_sign(struct buffer *prompt, struct str source)
{
    size_t n_kept = 0;
    for (size_t i = 0; i < prompt->length; i++)
        if (!is_among(prompt->data[i], WHITESPACE))
            prompt->data[n_kept++] = prompt->data[i];
    buffer_truncate(prompt, n_kept);
    const struct dialect *dialect;
    for (size_t i = 0; (dialect = dialect_at(i)); i++)
        if (dialect->sign && strstr(dialect->offer_member ? source.data : buffer_str(prompt).data, dialect->sign))
            break;
    return dialect;
}

const struct reasoning_syntax *recognize_reasoning(struct str source)
{
    const struct reasoning_syntax *const *each = reasoning_syntaxes;
    while (*each && !strstr(source.data, (*each)->opener))
        each++;
    return *each;
}
