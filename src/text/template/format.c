/* The plain forms of Python's two kinds of format string: no widths, precisions or flags. */
#include <ctype.h>

#include "text/template/print.h"
#include "text/template/strings.h"

static struct value positional(struct run *run, struct value values, size_t index)
{
    if (index >= values.count)
        tpl_fail(run, "the format has too few values");
    return values.items[index];
}

static struct value convert(struct run *run, char conversion, struct value value)
{
    if (conversion == 's')
        return tpl_str(run, value);
    return tpl_repr(run, conversion == 'r' ? value : tpl_int(tpl_need_integer(run, value)));
}

struct value tpl_format_percent(struct run *run, struct value format, struct value values)
{
    if (format.markup)
        tpl_fail_type(run, "format with", format);
    /* Python takes these for mappings, which need not be used. */
    bool optional = values.kind == VALUE_DICT || values.kind == VALUE_LIST || values.kind == VALUE_UNDEFINED;
    if (values.kind != VALUE_TUPLE)
        values = tpl_sequence(VALUE_TUPLE, tpl_box(run, values), 1);
    struct value out = tpl_empty(VALUE_STRING);
    size_t done = 0, used = 0;
    for (size_t at; (at = tpl_find(run, format.text, str_from("%"), done)) != TPL_NOT_FOUND; done = at + 2) {
        if (at + 1 == format.text.length || !tpl_among((struct str){format.text.data + at + 1, 1}, "% s r d i"))
            tpl_fail(run, "only %%s, %%r, %%d and %%%% are supported in a format");
        char conversion = format.text.data[at + 1];
        tpl_append(run, &out, tpl_substring(format, done, at + (conversion == '%')));
        if (conversion != '%')
            tpl_append(run, &out, convert(run, conversion, positional(run, values, used++)));
    }
    if (used < values.count && !optional)
        tpl_fail(run, "the format has too many values");
    tpl_append(run, &out, tpl_substring(format, done, format.text.length));
    return out;
}

struct fields {
    struct value values, keywords;
    size_t counted; /* how many were written as {} */
    bool numbered;
};

static struct value field_value(struct run *run, struct fields *fields, struct value name)
{
    struct str text = name.text;
    bool is_digit = text.length == 1 && isdigit((unsigned char)text.data[0]);
    fields->numbered |= is_digit;
    fields->counted += text.length == 0;
    if (fields->numbered && fields->counted > 0)
        tpl_fail(run, "a format cannot mix {} with numbered fields");
    if (is_digit || text.length == 0)
        return positional(run, fields->values, is_digit ? (size_t)(text.data[0] - '0') : fields->counted - 1);
    bool is_name = !isdigit((unsigned char)text.data[0]);
    for (size_t i = 0; is_name && i < text.length; i++)
        is_name = isalnum((unsigned char)text.data[i]) || text.data[i] == '_';
    const struct value *found = is_name ? tpl_dict_find(run, fields->keywords, name) : NULL;
    if (!found)
        tpl_fail(run, "the format's field {%.*s} is missing or not supported", QUOTED(text));
    return *found;
}

struct value tpl_format_braces(struct run *run, struct value format, struct value values, struct value keywords)
{
    struct fields fields = {.values = values, .keywords = keywords};
    struct value out = tpl_empty(VALUE_STRING);
    struct str text = format.text;
    size_t done = 0;
    tpl_spend_bytes(run, text.length);
    for (size_t at = 0; at < text.length; at++) {
        if (text.data[at] != '{' && text.data[at] != '}')
            continue;
        bool doubled = at + 1 < text.length && text.data[at + 1] == text.data[at];
        size_t last = doubled ? at + 1 : tpl_find(run, text, str_from("}"), at);
        if (last == at || last == TPL_NOT_FOUND)
            tpl_fail(run, "the format has an unmatched brace");
        tpl_append(run, &out, tpl_substring(format, done, at + doubled));
        if (!doubled)
            tpl_append(run, &out, tpl_str(run, field_value(run, &fields, tpl_substring(format, at + 1, last))));
        at = last;
        done = last + 1;
    }
    tpl_append(run, &out, tpl_substring(format, done, text.length));
    return out;
}
