/* Each argument between tags, as in <parameter=city>Oslo</parameter>. A value ends at the first closer, and nothing in
 * it is escaped, so only the tool's schema can tell the string "5" from the number:
 *
 *     the schema allows    the value is
 *     only strings         a string, which is streamed
 *     no string            the literal that it spells, or else a string, for the client to refuse
 *     both                 the literal that it spells if the schema allows that type, or else a string
 *
 * The grammar goes by the same types (grammar/schema/types.h), and allows no string that would be read as a literal
 * which might not fit. */
#include "grammar/schema/types.h"
#include "server/chat/dialects/notation.h"

#define KEY_PATTERN "[^\\n<>\"]+"

enum { MAX_WORD_BYTES = 16 }; /* with the whitespace around it */

static enum match begins(const struct dialect *dialect, struct lookahead text)
{
    enum match match = marker_peek(text, 0, dialect->tags.opener);
    return match == MATCH_NO ? marker_peek(text, 0, dialect->closer) : match;
}

static int32_t compose(struct marker_writer *writer, const struct dialect *dialect, const json_t *schema,
                       const char *label)
{
    const struct parameter_tags *tags = &dialect->tags;
    struct member_syntax syntax = plain_member_syntax(tags->before_json ? VALUES_ANNOUNCED : VALUES_BARE);
    syntax.names = compose_regex(writer->composition, str_from(KEY_PATTERN));
    syntax.strings = marker_compose_absence(writer, tags->closer);
    syntax.before_name = marker_compose(writer, tags->opener);
    syntax.before_string = marker_compose(writer, tags->before_value);
    syntax.before_other = tags->before_json ? marker_compose(writer, tags->before_json) : syntax.before_string;
    int32_t closer = marker_compose(writer, tags->closer);
    syntax.after_value = COMPOSE_SEQUENCE(writer->composition, closer, marker_compose(writer, GAP));
    return compose_arguments(writer->composition, schema, &syntax, label);
}

/* Each of these takes a piece and gives MATCH_YES, or waits. MATCH_NO is the end of the arguments. */

static enum match read_between(struct call_reader *reader, struct lookahead *text, struct buffer *json)
{
    struct tag_state *tag = &reader->tag;
    if (is_among(*text->rest.data, WHITESPACE)) {
        lookahead_skip(text, 1);
        return MATCH_YES;
    }
    enum match match = marker_take(text, reader->dialect->tags.opener);
    if (match == MATCH_NO)
        buffer_append_text(json, tag->has_members ? "}" : "{}");
    if (match == MATCH_YES) {
        buffer_append_text(json, tag->has_members ? ", " : "{");
        *tag = (struct tag_state){.place = TAG_KEY, .has_members = true};
    }
    return match;
}

static enum match read_key(struct call_reader *reader, struct lookahead *text, struct buffer *json)
{
    const struct parameter_tags *tags = &reader->dialect->tags;
    struct tag_state *tag = &reader->tag;
    struct str key = {text->rest.data, tag->n_scanned};
    struct lookahead ahead = *text;
    lookahead_skip(&ahead, key.length);
    enum match match = marker_take(&ahead, tags->before_value);
    unsigned types = TYPE_STRING;
    if (match == MATCH_NO && tags->before_json) {
        match = marker_take(&ahead, tags->before_json);
        types = ALL_TYPES & ~TYPE_STRING;
    }
    tag->n_scanned += match == MATCH_NO;
    if (match != MATCH_YES)
        return match == MATCH_NO ? MATCH_YES : match;

    *text = ahead;
    tag->n_scanned = 0;
    tag->types = tags->before_json ? types : reply_tool_types(reader->tool, key);
    tag->place = TAG_HELD_VALUE;
    buffer_append_byte(json, '"');
    append_escaped(json, key);
    buffer_append_text(json, "\": ");
    return MATCH_YES;
}

/* The types of a literal that starts with this byte. */
static unsigned types_by_first_byte(char byte)
{
    if (is_among(byte, "-0123456789"))
        return TYPE_INTEGER | TYPE_FRACTION;
    if (is_among(byte, "tTfF"))
        return TYPE_BOOLEAN;
    if (is_among(byte, "nN"))
        return TYPE_NULL;
    return byte == '[' ? TYPE_ARRAY : byte == '{' ? TYPE_OBJECT : 0;
}

/* Whether a value that starts so is a string, however it goes on. */
static bool must_be_string(struct str start, unsigned types)
{
    if (types == TYPE_STRING || !(types & TYPE_STRING))
        return types == TYPE_STRING;
    for (size_t i = 0; i < MIN(start.length, MAX_WORD_BYTES); i++) {
        if (is_among(start.data[i], WHITESPACE))
            continue;
        unsigned possible = types_by_first_byte(start.data[i]) & types;
        return !possible || (possible & (TYPE_BOOLEAN | TYPE_NULL) && start.length > MAX_WORD_BYTES);
    }
    return start.length >= MAX_WORD_BYTES;
}

static bool write_literal(struct str value, struct buffer *json)
{
    size_t start = json->length;
    struct lookahead text = {.rest = value, .is_final = true};
    bool is_whole = literal_read(&(struct literal_reader){0}, NULL, &text, json) == MATCH_YES;
    for (size_t i = 0; i < text.rest.length; i++)
        is_whole &= is_among(text.rest.data[i], WHITESPACE);
    if (!is_whole)
        buffer_truncate(json, start);
    return is_whole;
}

static enum match read_held_value(struct call_reader *reader, struct lookahead *text, struct buffer *json)
{
    struct tag_state *tag = &reader->tag;
    struct str value = {text->rest.data, tag->n_scanned};
    struct lookahead ahead = *text;
    lookahead_skip(&ahead, value.length);
    if (!must_be_string(value, tag->types)) {
        enum match ends = marker_take(&ahead, reader->dialect->tags.closer);
        tag->n_scanned += ends == MATCH_NO;
        if (ends != MATCH_YES)
            return ends == MATCH_NO ? MATCH_YES : ends;
        if (write_literal(value, json)) {
            *text = ahead;
            tag->place = TAG_BETWEEN;
            return MATCH_YES;
        }
    }
    buffer_append_byte(json, '"');
    tag->place = TAG_STRING;
    return MATCH_YES;
}

static enum match read_string(struct call_reader *reader, struct lookahead *text, struct buffer *json)
{
    enum match ends = marker_take(text, reader->dialect->tags.closer);
    if (ends == MATCH_YES) {
        buffer_append_byte(json, '"');
        reader->tag.place = TAG_BETWEEN;
    } else if (ends == MATCH_NO) {
        append_escaped(json, (struct str){text->rest.data, 1});
        lookahead_skip(text, 1);
    }
    return ends == MATCH_UNDECIDED ? ends : MATCH_YES;
}

static enum call_progress read_tags(struct call_reader *reader, struct lookahead *text, struct buffer *arguments)
{
    static enum match (*const readers[])(struct call_reader * reader, struct lookahead * text, struct buffer * json) = {
        [TAG_BETWEEN] = read_between,
        [TAG_KEY] = read_key,
        [TAG_HELD_VALUE] = read_held_value,
        [TAG_STRING] = read_string,
    };
    enum match match = MATCH_YES;
    while (match == MATCH_YES && text->rest.length > 0)
        match = readers[reader->tag.place](reader, text, arguments);
    return match == MATCH_NO ? CALL_WHOLE : CALL_IN_ARGUMENTS;
}

const struct notation tag_notation = {.begins = begins, .compose = compose, .read = read_tags};
