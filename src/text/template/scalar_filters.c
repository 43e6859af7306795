/* The filters that make a text or a number. */
#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "text/template/builtins.h"
#include "text/template/operators.h"
#include "text/template/print.h"
#include "text/template/strings.h"
#include "text/utf8.h"

BUILTIN(default_value)
{
    (void)run;
    bool replaced = call->self.kind == VALUE_UNDEFINED || (tpl_truth(call->parameters[1]) && !tpl_truth(call->self));
    return replaced ? tpl_or_else(call->parameters[0], tpl_empty(VALUE_STRING)) : call->self;
}

BUILTIN(to_string)
{
    struct value string = tpl_str(run, call->self);
    string.markup |= call->variant;
    return string;
}

BUILTIN(escape)
{
    return tpl_escape_html(run, tpl_str(run, call->self));
}

BUILTIN(trim)
{
    return tpl_strip(run, tpl_str(run, call->self), call->parameters[0], SIDE_BOTH);
}

BUILTIN(change_case)
{
    return tpl_change_case(run, tpl_str(run, call->self), call->variant);
}

BUILTIN(replace)
{
    int64_t limit = tpl_is_given(call->parameters[2]) ? tpl_need_integer(run, call->parameters[2]) : -1;
    return tpl_replace(run, tpl_str(run, call->self), tpl_str(run, call->parameters[0]),
                       tpl_str(run, call->parameters[1]), limit);
}

BUILTIN(format)
{
    if (call->arguments->keywords.count > 0)
        tpl_fail(run, "named values are not supported in the 'format' filter");
    return tpl_format_percent(run, tpl_str(run, call->self), call->arguments->positional);
}

static struct value indentation(struct run *run, struct value width)
{
    return width.kind == VALUE_STRING ? width : tpl_repeat(run, tpl_literal(" "), tpl_need_integer(run, width));
}

BUILTIN(indent)
{
    struct value text = tpl_need_string(run, call->self), result = tpl_empty(VALUE_STRING);
    struct value margin = indentation(run, tpl_or_else(call->parameters[0], tpl_int(4)));
    bool first = tpl_truth(call->parameters[1]), blank = tpl_truth(call->parameters[2]);
    if (margin.markup)
        tpl_fail_type(run, "indent with", margin);
    tpl_append_literal(run, &text, "\n");
    struct value lines = tpl_split_lines(run, text, false);
    for (size_t i = 0; i < lines.count; i++) {
        if (i > 0) {
            size_t line_end = (size_t)(lines.items[i].text.data - text.text.data) - 1;
            tpl_append_bytes(run, &result, str_from("\n"), tpl_is_untrusted_at(text, line_end));
        }
        if (i == 0 ? first : blank || lines.items[i].text.length > 0)
            tpl_append(run, &result, margin);
        tpl_append(run, &result, lines.items[i]);
    }
    result.markup = text.markup;
    return result;
}

BUILTIN(to_json)
{
    const struct value *given = call->parameters;
    struct json_style style = {
        .ascii = tpl_truth(given[0]),
        .sort_keys = tpl_truth(given[3]),
        .comma = tpl_literal(tpl_is_given(given[1]) ? "," : ", "),
        .colon = tpl_literal(": "),
    };
    if (tpl_is_given(given[1]))
        style.indent = indentation(run, given[1]);
    if (tpl_is_given(given[2])) {
        struct value separators = tpl_iterate(run, given[2]);
        if (separators.count != 2)
            tpl_fail(run, "'tojson' needs two separators");
        style.comma = tpl_need_string(run, separators.items[0]);
        style.colon = tpl_need_string(run, separators.items[1]);
    }
    if (style.indent.markup || style.comma.markup || style.colon.markup)
        tpl_fail(run, "'tojson' does not support separators that are marked safe");
    return tpl_json(run, call->self, &style);
}

/* A terminated copy, without the outer white space and the underscores that Python allows between digits. */
static const char *numeral(struct run *run, struct value string)
{
    struct str text = tpl_strip(run, string, tpl_empty(VALUE_NONE), SIDE_BOTH).text;
    char *copy = tpl_alloc(run, text.length + 1, 1), *end = copy;
    tpl_spend(run, text.length);
    for (size_t i = 0; i < text.length; i++) {
        unsigned char byte = (unsigned char)text.data[i];
        if (byte >= 0x80 && utf8proc_category(utf8_read(text, i).code_point) == UTF8PROC_CATEGORY_ND)
            tpl_fail(run, "digits beyond ASCII are not supported");
        if (byte >= 0x80 || byte == '\0' || strchr("xX(", byte)) /* of which C would accept some */
            return "";
        if (byte != '_' || i == 0 || i + 1 == text.length || !isdigit((unsigned char)text.data[i - 1]) ||
            !isdigit((unsigned char)text.data[i + 1]))
            *end++ = (char)byte;
    }
    return copy;
}

/* An integer, a float, or absent. */
static struct value read_number(struct run *run, struct value value, bool prefer_integer)
{
    if (value.kind == VALUE_UNDEFINED)
        tpl_fail_type(run, "make a number of", value);
    if (value.kind != VALUE_STRING)
        return tpl_is_number(value) ? value : tpl_empty(VALUE_ABSENT);
    const char *text = numeral(run, value);
    char *end;
    errno = 0;
    int64_t integer = strtoll(text, &end, 10);
    if (prefer_integer && *text && !*end) {
        if (errno)
            tpl_fail(run, "numbers this large are not supported");
        return tpl_int(integer);
    }
    double real = strtod(text, &end);
    return *text && !*end ? tpl_float(real) : tpl_empty(VALUE_ABSENT);
}

BUILTIN(to_int)
{
    struct value number = read_number(run, call->self, true);
    if (tpl_is_integer(number))
        return tpl_int(number.integer);
    if (number.kind == VALUE_ABSENT || isnan(number.real) || (isinf(number.real) && call->self.kind == VALUE_STRING))
        return tpl_or_else(call->parameters[0], tpl_int(0));
    if (fabs(number.real) >= 0x1p63)
        tpl_fail(run, "numbers this large are not supported");
    return tpl_int((int64_t)number.real);
}

BUILTIN(to_float)
{
    struct value number = read_number(run, call->self, false);
    return number.kind == VALUE_ABSENT ? tpl_or_else(call->parameters[0], tpl_float(0)) : tpl_float(tpl_real(number));
}

BUILTIN(absolute)
{
    struct value negated = tpl_negate(run, call->self);
    return signbit(tpl_real(call->self)) ? negated : tpl_negate(run, negated);
}

BUILTIN(round_number)
{
    int64_t decimals = tpl_need_integer(run, tpl_or_else(call->parameters[0], tpl_int(0)));
    if (!tpl_is_number(call->self))
        tpl_fail_type(run, "round", call->self);
    if (decimals < 0 || decimals > 20)
        tpl_fail(run, "rounding is only supported to between 0 and 20 decimals");
    if (tpl_is_integer(call->self))
        return tpl_int(call->self.integer);
    char text[340];
    tpl_spend(run, sizeof text);
    snprintf(text, sizeof text, "%.*f", (int)decimals, call->self.real);
    return tpl_float(strtod(text, NULL));
}

const struct builtin tpl_scalar_filters[] = {
    {"abs", absolute, .allowed = 0},
    {"capitalize", change_case, .variant = CASE_CAPITALIZE},
    {"d", default_value, .allowed = 2, .keywords = {"default_value", "boolean"}},
    {"default", default_value, .allowed = 2, .keywords = {"default_value", "boolean"}},
    {"e", escape, .allowed = 0},
    {"escape", escape, .allowed = 0},
    {"float", to_float, .allowed = 1, .keywords = {"default"}},
    {"format", format, .allowed = BUILTIN_VARIADIC},
    {"indent", indent, .allowed = 3, .keywords = {"width", "first", "blank"}},
    {"int", to_int, .allowed = 1, .keywords = {"default"}},
    {"lower", change_case, .variant = CASE_LOWER},
    {"replace", replace, .required = 2, .allowed = 3, .keywords = {"old", "new", "count"}},
    {"round", round_number, .allowed = 1, .keywords = {"precision"}},
    {"safe", to_string, .variant = true},
    {"string", to_string, .variant = false},
    {"title", change_case, .variant = CASE_JINJA_TITLE},
    {"tojson", to_json, .allowed = 4, .keywords = {"ensure_ascii", "indent", "separators", "sort_keys"}},
    {"trim", trim, .allowed = 1, .keywords = {"chars"}},
    {"upper", change_case, .variant = CASE_UPPER},
    {0},
};
