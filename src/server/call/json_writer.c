#include "server/call/json_writer.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "text/utf8.h"

static void begin_value(struct buffer *json, const char *key)
{
    /* A space ends the "data: " of a server-sent event; no value ends in one. */
    if (json->length > 0 && !strchr("[{:, ", json->data[json->length - 1]))
        json_write_separator(json);
    if (key) {
        buffer_append_byte(json, '"');
        buffer_append_text(json, key);
        buffer_append_text(json, "\":");
    }
}

void json_write_separator(struct buffer *json)
{
    buffer_append_byte(json, ',');
}

void json_open_object(struct buffer *json, const char *key)
{
    begin_value(json, key);
    buffer_append_byte(json, '{');
}

void json_close_object(struct buffer *json)
{
    buffer_append_byte(json, '}');
}

void json_open_array(struct buffer *json, const char *key)
{
    begin_value(json, key);
    buffer_append_byte(json, '[');
}

void json_close_array(struct buffer *json)
{
    buffer_append_byte(json, ']');
}

void json_write_key(struct buffer *json, struct str key)
{
    json_write_string(json, NULL, key);
    buffer_append_byte(json, ':');
}

void json_write_raw(struct buffer *json, const char *key, struct str text)
{
    begin_value(json, key);
    buffer_append(json, text.data, text.length);
}

void json_write_null(struct buffer *json, const char *key)
{
    begin_value(json, key);
    buffer_append_text(json, "null");
}

void json_write_boolean(struct buffer *json, const char *key, bool value)
{
    json_write_raw(json, key, str_from(value ? "true" : "false"));
}

void json_write_integer(struct buffer *json, const char *key, int64_t value)
{
    begin_value(json, key);
    buffer_printf(json, "%" PRId64, value);
}

void json_write_logprob(struct buffer *json, const char *key, float value)
{
    char digits[32];
    snprintf(digits, sizeof digits, "%.9g", isfinite(value) ? (double)value : -9999.0);
    begin_value(json, key);
    buffer_append_text(json, digits);
    if (!strpbrk(digits, ".e"))
        buffer_append_text(json, ".0");
}

/* Beyond what JSON demands: the line breaks at which Python's splitlines would cut a streamed event in two. */
static bool needs_escape(struct utf8_char character)
{
    int32_t code = character.code_point;
    return character.kind != UTF8_WHOLE || code < ' ' || code == '"' || code == '\\' || code == 0x85 ||
           code == 0x2028 || code == 0x2029;
}

static void append_escape(struct buffer *json, int32_t code)
{
    if (code == '"' || code == '\\')
        buffer_printf(json, "\\%c", code);
    else if (code == '\n' || code == '\t' || code == '\r')
        buffer_append_text(json, code == '\n' ? "\\n" : code == '\t' ? "\\t" : "\\r");
    else
        buffer_printf(json, "\\u%04x", (unsigned)code);
}

int64_t json_string_bytes(struct str text)
{
    int64_t n_bytes = 0;
    for (size_t i = 0; i < text.length; i++) {
        unsigned char byte = (unsigned char)text.data[i];
        if (byte < ' ' || byte > '~')
            n_bytes += strlen("\\u0000");
        else
            n_bytes += byte == '"' || byte == '\\' ? 2 : 1;
    }
    return n_bytes;
}

void json_open_string(struct buffer *json, const char *key)
{
    begin_value(json, key);
    buffer_append_byte(json, '"');
}

void json_continue_string(struct buffer *json, struct str text)
{
    size_t n_copied = 0;
    for (size_t at = 0; at < text.length;) {
        struct utf8_char character = utf8_read(text, at);
        if (needs_escape(character)) {
            buffer_append(json, text.data + n_copied, at - n_copied);
            append_escape(json, character.code_point);
            n_copied = at + (size_t)character.length;
        }
        at += (size_t)character.length;
    }
    if (n_copied < text.length)
        buffer_append(json, text.data + n_copied, text.length - n_copied);
}

void json_close_string(struct buffer *json)
{
    buffer_append_byte(json, '"');
}

void json_write_string(struct buffer *json, const char *key, struct str text)
{
    json_open_string(json, key);
    json_continue_string(json, text);
    json_close_string(json);
}

void json_write_text(struct buffer *json, const char *key, const char *terminated)
{
    if (terminated)
        json_write_string(json, key, str_from(terminated));
    else
        json_write_null(json, key);
}

void json_write_tokens(struct buffer *json, const char *key, struct token_list tokens)
{
    json_open_array(json, key);
    for (int32_t i = 0; i < tokens.count; i++)
        json_write_integer(json, NULL, tokens.ids[i]);
    json_close_array(json);
}
