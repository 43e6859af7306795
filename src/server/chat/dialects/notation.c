/* What the notations share. */
#include "server/chat/dialects/notation.h"

static enum match take_name(const struct dialect *dialect, struct lookahead *text, const char *name)
{
    struct lookahead ahead = *text;
    ahead.name = name;
    enum match match = marker_take(&ahead, NAME);
    if (match == MATCH_YES)
        match = marker_take(&ahead, dialect->after_name);
    if (match == MATCH_YES)
        match = dialect->notation->begins(dialect, ahead);
    if (match == MATCH_YES)
        text->rest = ahead.rest;
    return match;
}

enum match call_take_start(const struct reply_syntax *syntax, const struct dialect *dialect, struct lookahead *text,
                           const struct reply_tool **tool)
{
    const struct notation *notation = dialect->notation;
    struct lookahead ahead = *text;
    *tool = NULL;
    enum match match = marker_take(&ahead, dialect->opener);
    if (match == MATCH_YES && notation->before_name && !text->is_strict) {
        match = notation->begins(dialect, ahead);
    } else if (match == MATCH_YES && (match = marker_take(&ahead, notation->before_name)) == MATCH_YES) {
        match = MATCH_NO;
        for (int32_t i = 0; i < syntax->n_tools && match == MATCH_NO; i++) {
            *tool = &syntax->tools[i];
            match = take_name(dialect, &ahead, syntax->tools[i].name);
        }
    }
    if (match == MATCH_YES)
        *text = ahead;
    return match;
}

enum call_progress call_read_wreck(const struct dialect *dialect, struct lookahead *text, struct buffer *arguments)
{
    const char *end = dialect->closer ? dialect->closer : dialect->list_closer;
    for (; text->rest.length > 0; lookahead_skip(text, 1)) {
        enum match match = marker_peek(*text, 0, end);
        if (match != MATCH_NO)
            return match == MATCH_YES ? CALL_WHOLE : CALL_IN_ARGUMENTS;
        append_unmarked(arguments, (struct str){text->rest.data, 1});
    }
    return CALL_IN_ARGUMENTS;
}
