/* Arguments that are JSON but for their spelling: Python's keyword arguments, and Gemma's objects. The reader takes any
 * Python literal. The grammar allows those that are also JSON, and True, False and None. */
#include "server/chat/dialects/notation.h"

/* What the reader gives back unchanged as a bare key. */
#define KEY_EDGE "[^\\s:=,(){}<\"']"
#define KEY_PATTERN KEY_EDGE "(?:[^\\n:=,(){}<]*" KEY_EDGE ")?"

static enum match begins(const struct dialect *dialect, struct lookahead text)
{
    return marker_take(&text, dialect->quote ? "{" : "(");
}

static int32_t compose_python(struct marker_writer *writer, const struct dialect *dialect, const json_t *schema,
                              const char *label)
{
    (void)dialect;
    struct member_syntax syntax = plain_member_syntax(VALUES_AS_JSON);
    syntax.names = compose_regex(writer->composition, str_from(KEY_PATTERN));
    syntax.open = marker_compose(writer, "(");
    syntax.after_name = marker_compose(writer, "=");
    syntax.separator = marker_compose(writer, "," GAP);
    syntax.close = marker_compose(writer, ")");
    return compose_arguments(writer->composition, schema, &syntax, label);
}

static int32_t compose_gemma(struct marker_writer *writer, const struct dialect *dialect, const json_t *schema,
                             const char *label)
{
    struct member_syntax syntax = plain_member_syntax(VALUES_QUOTED);
    syntax.names = compose_regex(writer->composition, str_from(KEY_PATTERN));
    syntax.strings = marker_compose_absence(writer, dialect->quote);
    syntax.open = marker_compose(writer, "{");
    syntax.after_name = marker_compose(writer, ":");
    syntax.before_string = syntax.after_string = marker_compose(writer, dialect->quote);
    syntax.separator = marker_compose(writer, ",");
    syntax.close = marker_compose(writer, "}");
    return compose_arguments(writer->composition, schema, &syntax, label);
}

static enum call_progress read_literal(struct call_reader *reader, struct lookahead *text, struct buffer *arguments)
{
    enum match match = literal_read(&reader->literal, reader->dialect->quote, text, arguments);
    if (match == MATCH_NO)
        return call_read_wreck(reader->dialect, text, arguments);
    return match == MATCH_YES ? CALL_WHOLE : CALL_IN_ARGUMENTS;
}

const struct notation python_notation = {.begins = begins, .compose = compose_python, .read = read_literal};
const struct notation gemma_notation = {.begins = begins, .compose = compose_gemma, .read = read_literal};
