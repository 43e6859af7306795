/* What is written is always the start of valid JSON, spaced as Python's json.dumps spaces it. Each step takes a whole
 * piece or nothing, and gives MATCH_YES to go on. */
#include "server/chat/dialects/literal.h"

#include <ctype.h>
#include <stdlib.h>

#include "text/utf8.h"

#define DIGITS "0123456789"
#define WORD_BYTES DIGITS "+-.EFNTaeflnorstu"

static const char escape_letters[] = "\"\\bfnrt", escaped_bytes[] = "\"\\\b\f\n\r\t";

void append_escaped(struct buffer *json, struct str text)
{
    for (size_t i = 0; i < text.length; i++) {
        char byte = text.data[i];
        if (is_among(byte, escaped_bytes))
            buffer_printf(json, "\\%c", escape_letters[strchr(escaped_bytes, byte) - escaped_bytes]);
        else if ((unsigned char)byte < ' ')
            buffer_printf(json, "\\u%04x", byte);
        else if (byte != TOKEN_MARK)
            buffer_append_byte(json, byte);
    }
}

static enum match pass(struct lookahead *text, size_t length, struct buffer *json, const char *written)
{
    buffer_append_text(json, written);
    lookahead_skip(text, length);
    return MATCH_YES;
}

static enum match wait_for_more(const struct lookahead *text)
{
    return text->is_final ? MATCH_NO : MATCH_UNDECIDED;
}

/* \xHH, \uHHHH or \UHHHHHHHH. */
static enum match read_number_escape(struct lookahead *text, size_t n_digits, struct buffer *json)
{
    char digits[9] = "";
    for (size_t i = 0; i < n_digits; i++) {
        if (2 + i == text->rest.length)
            return wait_for_more(text);
        if (!isxdigit((unsigned char)(digits[i] = text->rest.data[2 + i])))
            return MATCH_NO;
    }
    unsigned long number = strtoul(digits, NULL, 16);
    if (number > 0x10ffff)
        return MATCH_NO;
    if (number > 0xffff)
        utf8_append_code_point(json, (int32_t)number);
    else
        buffer_printf(json, "\\u%04lx", number);
    return pass(text, 2 + n_digits, json, "");
}

static enum match read_escape(struct lookahead *text, struct buffer *json)
{
    if (text->rest.length < 2)
        return wait_for_more(text);
    char letter = text->rest.data[1];
    if (is_among(letter, "xuU"))
        return read_number_escape(text, letter == 'x' ? 2 : letter == 'u' ? 4 : 8, json);
    if (is_among(letter, escape_letters))
        return pass(text, 2, json, (char[]){'\\', letter, '\0'});
    if (is_among(letter, "'/"))
        return pass(text, 2, json, (char[]){letter, '\0'});
    if (is_among(letter, "av\n"))
        return pass(text, 2, json, letter == 'a' ? "\\u0007" : letter == 'v' ? "\\u000b" : "");
    return pass(text, 1, json, "\\\\"); /* as in Python, where '\d' is two characters */
}

static enum match read_in_string(struct literal_reader *reader, const char *quote, struct lookahead *text,
                                 struct buffer *json)
{
    bool is_raw = reader->quote == TOKEN_MARK;
    enum match ends = marker_take(text, is_raw ? quote : (char[]){reader->quote, '\0'});
    if (ends == MATCH_YES) {
        reader->quote = 0;
        reader->wanted = reader->wanted == LITERAL_KEY ? LITERAL_COLON : LITERAL_COMMA;
        return pass(text, 0, json, "\"");
    }
    if (ends == MATCH_UNDECIDED)
        return ends;
    if (!is_raw && *text->rest.data == '\\')
        return read_escape(text, json);
    append_escaped(json, (struct str){text->rest.data, 1});
    return pass(text, 1, json, "");
}

static size_t skip_digits(struct str word, size_t at)
{
    while (at < word.length && is_among(word.data[at], DIGITS))
        at++;
    return at;
}

static bool is_json_number(struct str word)
{
    size_t start = word.length > 0 && *word.data == '-', at = skip_digits(word, start);
    if (at == start || (word.data[start] == '0' && at > start + 1))
        return false;
    if (at < word.length && word.data[at] == '.') {
        start = at + 1;
        if ((at = skip_digits(word, start)) == start)
            return false;
    }
    if (at < word.length && is_among(word.data[at], "eE")) {
        start = at + 1 + (at + 1 < word.length && is_among(word.data[at + 1], "+-"));
        if ((at = skip_digits(word, start)) == start)
            return false;
    }
    return at == word.length;
}

static enum match read_word(struct literal_reader *reader, struct lookahead *text, struct buffer *json)
{
    static const char *const words[][2] = {{"true", "True"}, {"false", "False"}, {"null", "None"}};
    while (reader->n_scanned < text->rest.length && is_among(text->rest.data[reader->n_scanned], WORD_BYTES))
        reader->n_scanned++;
    if (reader->n_scanned == text->rest.length && !text->is_final)
        return MATCH_UNDECIDED;
    struct str word = {text->rest.data, reader->n_scanned}, written = {0};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (str_equal(word, str_from(words[i][0])) || str_equal(word, str_from(words[i][1])))
            written = str_from(words[i][0]);
    if (!written.data && !is_json_number(written = word))
        return MATCH_NO;
    buffer_append(json, written.data, written.length);
    reader->n_scanned = 0;
    reader->wanted = LITERAL_COMMA;
    return pass(text, word.length, json, "");
}

static enum match read_bare_key(struct literal_reader *reader, struct lookahead *text, struct buffer *json)
{
    const char *data = text->rest.data;
    while (reader->n_scanned < text->rest.length && !is_among(data[reader->n_scanned], ":=,(){}<\n\xff"))
        reader->n_scanned++;
    if (reader->n_scanned == text->rest.length)
        return wait_for_more(text);
    struct str key = {data, reader->n_scanned};
    while (key.length > 0 && is_among(data[key.length - 1], WHITESPACE))
        key.length--;
    if (key.length == 0 || !is_among(data[reader->n_scanned], ":="))
        return MATCH_NO;
    buffer_append_byte(json, '"');
    append_escaped(json, key);
    reader->n_scanned = 0;
    reader->wanted = LITERAL_COLON;
    return pass(text, key.length, json, "\"");
}

static enum match open_container(struct literal_reader *reader, struct lookahead *text, struct buffer *json)
{
    char opener = *text->rest.data;
    if (reader->depth == JSON_MAX_DEPTH)
        return MATCH_NO;
    bool is_object = opener == '{' || (opener == '(' && reader->depth == 0);
    reader->open[reader->depth].closer = *(opener == '{' ? "}" : opener == '[' ? "]" : ")");
    reader->open[reader->depth++].is_object = is_object;
    reader->wanted = is_object ? LITERAL_KEY : LITERAL_VALUE;
    return pass(text, 1, json, is_object ? "{" : "[");
}

/* A key or a value. */
static enum match read_item(struct literal_reader *reader, const char *quote, struct lookahead *text,
                            struct buffer *json)
{
    char byte = *text->rest.data;
    buffer_append_text(json, reader->owes_comma ? ", " : "");
    reader->owes_comma = false;
    enum match is_quoted = quote ? marker_take(text, quote) : MATCH_NO;
    if (is_quoted == MATCH_UNDECIDED)
        return is_quoted;
    if (is_quoted == MATCH_YES || is_among(byte, "\"'")) {
        reader->quote = (char)(is_quoted == MATCH_YES ? TOKEN_MARK : byte);
        return pass(text, is_quoted != MATCH_YES, json, "\"");
    }
    if (reader->wanted == LITERAL_KEY)
        return read_bare_key(reader, text, json);
    return is_among(byte, "{[(") ? open_container(reader, text, json) : read_word(reader, text, json);
}

static enum match read_piece(struct literal_reader *reader, const char *quote, struct lookahead *text,
                             struct buffer *json)
{
    char byte = *text->rest.data;
    if (reader->quote)
        return read_in_string(reader, quote, text, json);
    if (is_among(byte, WHITESPACE))
        return pass(text, 1, json, "");
    if (reader->wanted == LITERAL_COLON) {
        reader->wanted = LITERAL_VALUE;
        return is_among(byte, ":=") ? pass(text, 1, json, ": ") : MATCH_NO;
    }
    bool in_object = reader->depth > 0 && reader->open[reader->depth - 1].is_object;
    bool may_close = reader->depth > 0 && !(in_object && reader->wanted == LITERAL_VALUE);
    if (may_close && byte == reader->open[reader->depth - 1].closer) {
        reader->depth--;
        reader->owes_comma = false;
        reader->wanted = LITERAL_COMMA;
        return pass(text, 1, json, in_object ? "}" : "]");
    }
    if (reader->wanted != LITERAL_COMMA)
        return read_item(reader, quote, text, json);
    reader->owes_comma = true;
    reader->wanted = in_object ? LITERAL_KEY : LITERAL_VALUE;
    return byte == ',' ? pass(text, 1, json, "") : MATCH_NO;
}

enum match literal_read(struct literal_reader *reader, const char *quote, struct lookahead *text, struct buffer *json)
{
    enum match match = reader->wanted == LITERAL_BROKEN ? MATCH_NO : MATCH_YES;
    while (match == MATCH_YES && (reader->depth > 0 || reader->wanted != LITERAL_COMMA))
        match = text->rest.length > 0 ? read_piece(reader, quote, text, json) : wait_for_more(text);
    if (match == MATCH_NO)
        reader->wanted = LITERAL_BROKEN;
    return match;
}
