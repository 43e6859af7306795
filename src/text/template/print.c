#include "text/template/print.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "text/template/strings.h"
#include "text/utf8.h"

enum { NUMBER_BYTES = 48, ESCAPE_BYTES = 24 };

/* The fewest digits that read back as `real`, which is finite and not negative. Returns the first one's power of 10. */
static int shortest_digits(struct run *run, double real, char digits[NUMBER_BYTES])
{
    for (int decimals = 0;; decimals++) {
        char text[NUMBER_BYTES];
        tpl_spend(run, 32);
        snprintf(text, sizeof text, "%.*e", decimals, real);
        char *end = strchr(text, 'e');
        /* Above a power of two the doubles are twice as far apart, so the farther decimal may be the one that fits. */
        if (strtod(text, NULL) < real && end[-1] != '9')
            end[-1]++;
        if (strtod(text, NULL) == real) {
            snprintf(digits, NUMBER_BYTES, "%c%.*s", text[0], decimals, text + 2);
            return (int)strtol(end + 1, NULL, 10);
        }
    }
}

static void write_float(struct run *run, struct value *out, double real, bool json)
{
    if (signbit(real) && !isnan(real))
        tpl_append_literal(run, out, "-");
    if (!isfinite(real)) {
        tpl_append_literal(run, out, isnan(real) ? (json ? "NaN" : "nan") : (json ? "Infinity" : "inf"));
        return;
    }
    char digits[NUMBER_BYTES], text[2 * NUMBER_BYTES];
    const char *zeros = "0000000000000000";
    int power = shortest_digits(run, fabs(real), digits), count = (int)strlen(digits);
    if (power < -4 || power >= 16)
        snprintf(text, sizeof text, "%c%s%se%+03d", digits[0], count > 1 ? "." : "", digits + 1, power);
    else if (power < 0)
        snprintf(text, sizeof text, "0.%.*s%s", -power - 1, zeros, digits);
    else if (count <= power + 1)
        snprintf(text, sizeof text, "%s%.*s.0", digits, power + 1 - count, zeros);
    else
        snprintf(text, sizeof text, "%.*s.%s", power + 1, digits, digits + power + 1);
    tpl_append_bytes(run, out, str_from(text), false);
}

/* Writes None, a boolean or a number, and returns false for anything else. */
static bool write_scalar(struct run *run, struct value *out, struct value value, bool json)
{
    if (value.kind == VALUE_NONE) {
        tpl_append_literal(run, out, json ? "null" : "None");
    } else if (value.kind == VALUE_BOOL) {
        tpl_append_literal(run, out, value.integer ? (json ? "true" : "True") : (json ? "false" : "False"));
    } else if (value.kind == VALUE_INT) {
        char text[NUMBER_BYTES];
        tpl_spend(run, 4);
        snprintf(text, sizeof text, "%" PRId64, value.integer);
        tpl_append_bytes(run, out, str_from(text), false);
    } else if (value.kind == VALUE_FLOAT) {
        write_float(run, out, value.real, json);
    }
    return value.kind == VALUE_NONE || tpl_is_number(value);
}

static bool is_printable(int32_t c)
{
    if (c < 0x80)
        return c >= ' ' && c != 0x7f;
    utf8proc_category_t category = utf8proc_category(c);
    return category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS;
}

/* Leaves `escape` empty for a character that stands for itself. Without a style, it is for repr(). */
static void escape_char(int32_t c, char quote, const struct json_style *style, char escape[ESCAPE_BYTES])
{
    static const char letters[] = {['\b'] = 'b', ['\t'] = 't', ['\n'] = 'n', ['\f'] = 'f', ['\r'] = 'r'};
    unsigned code = (unsigned)c;
    escape[0] = '\0';
    if (c == quote || c == '\\')
        snprintf(escape, ESCAPE_BYTES, "\\%c", c);
    else if (code < sizeof letters && letters[c] && (style || (c != '\b' && c != '\f')))
        snprintf(escape, ESCAPE_BYTES, "\\%c", letters[c]);
    else if (!style && !is_printable(c))
        snprintf(escape, ESCAPE_BYTES, c < 0x100 ? "\\x%02x" : c < 0x10000 ? "\\u%04x" : "\\U%08x", code);
    else if (style && style->ascii && c >= 0x10000)
        snprintf(escape, ESCAPE_BYTES, "\\u%04x\\u%04x", 0xd7c0 + (code >> 10), 0xdc00 + (code & 0x3ff));
    else if (style && (c < ' ' || (style->ascii && c >= 0x7f)))
        snprintf(escape, ESCAPE_BYTES, "\\u%04x", code);
}

static void write_quoted(struct run *run, struct value *out, struct value string, const struct json_style *style)
{
    struct str text = string.text;
    bool only_single = memchr(text.data, '\'', text.length) && !memchr(text.data, '"', text.length);
    const char *quote = style || only_single ? "\"" : "'";
    size_t done = 0;
    tpl_spend_bytes(run, 4 * text.length);
    tpl_append_literal(run, out, quote);
    for (size_t at = 0; at < text.length;) {
        char escape[ESCAPE_BYTES];
        struct utf8_char c = utf8_read(text, at);
        escape_char(c.code_point, *quote, style, escape);
        if (escape[0]) {
            tpl_append(run, out, tpl_substring(string, done, at));
            tpl_append_bytes(run, out, str_from(escape), tpl_is_untrusted_at(string, at));
            done = at + (size_t)c.length;
        }
        at += (size_t)c.length;
    }
    tpl_append(run, out, tpl_substring(string, done, text.length));
    tpl_append_literal(run, out, quote);
}

static void write_repr(struct run *run, struct value *out, struct value value)
{
    static const char *const brackets[][2] = {
        [VALUE_LIST] = {"[", "]"},
        [VALUE_TUPLE] = {"(", ")"},
        [VALUE_KEYS] = {"dict_keys([", "])"},
        [VALUE_VALUES] = {"dict_values([", "])"},
        [VALUE_ITEMS] = {"dict_items([", "])"},
        [VALUE_DICT] = {"{", "}"},
    };
    tpl_enter(run);
    if (value.kind == VALUE_UNDEFINED) {
        tpl_append_literal(run, out, "Undefined");
    } else if (value.kind == VALUE_STRING) {
        tpl_append_literal(run, out, value.markup ? "Markup(" : "");
        write_quoted(run, out, value, NULL);
        tpl_append_literal(run, out, value.markup ? ")" : "");
    } else if (value.kind >= VALUE_LIST && value.kind <= VALUE_DICT) {
        tpl_append_literal(run, out, brackets[value.kind][0]);
        for (size_t i = 0; i < value.count; i++) {
            tpl_append_literal(run, out, i == 0 ? "" : value.kind == VALUE_DICT && i % 2 ? ": " : ", ");
            write_repr(run, out, value.items[i]);
        }
        tpl_append_literal(run, out, value.kind == VALUE_TUPLE && value.count == 1 ? ",)" : brackets[value.kind][1]);
    } else if (!write_scalar(run, out, value, false)) {
        tpl_fail(run, "printing %s is not supported", tpl_type_name(value));
    }
    tpl_leave(run);
}

struct value tpl_repr(struct run *run, struct value value)
{
    struct value out = tpl_empty(VALUE_STRING);
    write_repr(run, &out, value);
    return out;
}

struct value tpl_str(struct run *run, struct value value)
{
    if (value.kind == VALUE_STRING)
        return value;
    return value.kind == VALUE_UNDEFINED ? tpl_empty(VALUE_STRING) : tpl_repr(run, value);
}

struct json_writer {
    struct run *run;
    const struct json_style *style;
    struct value out;
};

static void write_json(struct json_writer *writer, struct value value, int32_t level);

static void start_line(struct json_writer *writer, int32_t level)
{
    if (writer->style->indent.kind == VALUE_ABSENT)
        return;
    tpl_spend(writer->run, (size_t)level);
    tpl_append_literal(writer->run, &writer->out, "\n");
    for (int32_t i = 0; i < level; i++)
        tpl_append(writer->run, &writer->out, writer->style->indent);
}

static void write_member(struct json_writer *writer, const struct value pair[2], int32_t level)
{
    struct value key = pair[0].kind == VALUE_STRING ? pair[0] : tpl_empty(VALUE_STRING);
    if (pair[0].kind != VALUE_STRING && !write_scalar(writer->run, &key, pair[0], true))
        tpl_fail_type(writer->run, "make a JSON key of", pair[0]);
    write_quoted(writer->run, &writer->out, key, writer->style);
    tpl_append(writer->run, &writer->out, writer->style->colon);
    write_json(writer, pair[1], level);
}

static void write_container(struct json_writer *writer, struct value value, int32_t level)
{
    struct run *run = writer->run;
    bool is_dict = value.kind == VALUE_DICT;
    if (is_dict)
        value = tpl_dict_view(run, value, VALUE_ITEMS);
    if (is_dict && writer->style->sort_keys)
        value = tpl_sort(run, value, value, false);
    tpl_append_literal(run, &writer->out, is_dict ? "{" : "[");
    for (size_t i = 0; i < value.count; i++) {
        if (i > 0)
            tpl_append(run, &writer->out, writer->style->comma);
        start_line(writer, level + 1);
        if (is_dict)
            write_member(writer, value.items[i].items, level + 1);
        else
            write_json(writer, value.items[i], level + 1);
    }
    if (value.count > 0)
        start_line(writer, level);
    tpl_append_literal(run, &writer->out, is_dict ? "}" : "]");
}

static void write_json(struct json_writer *writer, struct value value, int32_t level)
{
    tpl_enter(writer->run);
    if (value.kind == VALUE_STRING)
        write_quoted(writer->run, &writer->out, value, writer->style);
    else if (value.kind == VALUE_DICT || tpl_is_list_or_tuple(value))
        write_container(writer, value, level);
    else if (!write_scalar(writer->run, &writer->out, value, true))
        tpl_fail_type(writer->run, "make JSON of", value);
    tpl_leave(writer->run);
}

struct value tpl_json(struct run *run, struct value value, const struct json_style *style)
{
    struct json_writer writer = {run, style, tpl_empty(VALUE_STRING)};
    write_json(&writer, value, 0);
    return writer.out;
}
