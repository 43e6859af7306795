/* The global functions of Jinja and of transformers. */
#include "text/template/builtins.h"
#include "text/template/operators.h"
#include "text/template/print.h"
#include "text/template/strings.h"

enum { MAX_RANGE = 100000 /* the sandbox's */ };

BUILTIN(make_range)
{
    bool has_start = call->parameters[1].kind != VALUE_ABSENT;
    struct value start = has_start ? call->parameters[0] : tpl_int(0), stop = call->parameters[has_start];
    int64_t first = tpl_need_integer(run, start), last = tpl_need_integer(run, stop);
    int64_t step = tpl_need_integer(run, tpl_or_else(call->parameters[2], tpl_int(1)));
    if (step == 0)
        tpl_fail(run, "a range's step cannot be zero");
    int64_t span = tpl_operate(run, OP_SUBTRACT, stop, start).integer;
    bool is_empty = step > 0 ? first >= last : first <= last;
    int64_t steps = is_empty ? -1 : (span + (step > 0 ? -1 : 1)) / step;
    if (steps >= MAX_RANGE)
        tpl_fail(run, "a range cannot have more than %d items", MAX_RANGE);
    return (struct value){.kind = VALUE_RANGE, .range = {first, step, steps + 1}};
}

BUILTIN(make_dict)
{
    struct value positional = call->arguments->positional, keywords = call->arguments->keywords;
    struct value dict = tpl_empty(VALUE_DICT), source = positional.count > 0 ? positional.items[0] : dict;
    if (positional.count > 1)
        tpl_fail(run, "too many arguments for a dict or a namespace");
    if (source.kind == VALUE_UNDEFINED)
        tpl_fail_type(run, "make a dict of", source);
    if (source.kind == VALUE_DICT) {
        tpl_extend(run, &dict, source.items, source.count);
    } else {
        struct value pairs = tpl_iterate(run, source);
        for (size_t i = 0; i < pairs.count; i++) {
            struct value pair = tpl_iterate(run, pairs.items[i]);
            if (pair.count != 2)
                tpl_fail(run, "a dict needs pairs");
            tpl_dict_set(run, &dict, pair.items[0], pair.items[1]);
        }
    }
    for (size_t i = 0; i < keywords.count; i += 2)
        tpl_dict_set(run, &dict, keywords.items[i], keywords.items[i + 1]);
    return dict;
}

static void check_namespace_name(struct run *run, struct value name)
{
    if (name.kind == VALUE_STRING && name.text.length > 0 && name.text.data[0] == '_')
        tpl_fail(run, "a namespace cannot hold '%.*s', which starts with an underscore", QUOTED(name.text));
}

void tpl_namespace_set(struct run *run, struct value namespace, struct value name, struct value value)
{
    if (namespace.kind != VALUE_NAMESPACE)
        tpl_fail_type(run, "set an attribute of", namespace);
    check_namespace_name(run, name);
    tpl_dict_set(run, namespace.shared, name, value);
}

BUILTIN(make_namespace)
{
    struct value dict = make_dict(run, call);
    for (size_t i = 0; i < dict.count; i += 2)
        check_namespace_name(run, dict.items[i]);
    return (struct value){.kind = VALUE_NAMESPACE, .shared = tpl_box(run, dict)};
}

BUILTIN(raise_exception)
{
    tpl_raise(run, tpl_str(run, call->parameters[0]).text);
}

/* Appends the directive that starts at `at`, and returns where it ends. */
static size_t append_directive(struct run *run, struct value *out, struct value format, size_t at, const struct tm *now)
{
    struct str rest = tpl_substring(format, at, format.text.length).text;
    struct str directive = {rest.data, rest.length > 2 && rest.data[1] == '-' ? 3 : 2};
    char terminated[4] = {0}, text[64] = "";
    char letter = directive.length <= rest.length ? directive.data[directive.length - 1] : '\0';
    /* Python's datetime.now() has no time zone to print. */
    bool is_zone = directive.length == 2 && (letter == 'z' || letter == 'Z');
    if (!is_zone && !(letter && strchr("aAbBcCdDeFgGhHIjklmMnpPrRStTuUVwWxXyY%", letter)))
        tpl_fail(run, "the date format '%.*s' is not supported", QUOTED(rest));
    memcpy(terminated, directive.data, directive.length);
    tpl_spend(run, 16);
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
    size_t length = is_zone ? 0 : strftime(text, sizeof text, terminated, now);
#pragma GCC diagnostic pop
    tpl_append_bytes(run, out, (struct str){text, length}, tpl_is_untrusted_at(format, at));
    return at + directive.length;
}

BUILTIN(strftime_now)
{
    struct value format = tpl_need_string(run, call->parameters[0]), out = tpl_empty(VALUE_STRING);
    struct tm now;
    if (!localtime_r(&run->now, &now) || tpl_find(run, format.text, (struct str){"", 1}, 0) != TPL_NOT_FOUND)
        tpl_fail(run, "cannot format the date");
    size_t done = 0;
    for (size_t at; (at = tpl_find(run, format.text, str_from("%"), done)) != TPL_NOT_FOUND;) {
        tpl_append(run, &out, tpl_substring(format, done, at));
        done = append_directive(run, &out, format, at, &now);
    }
    tpl_append(run, &out, tpl_substring(format, done, format.text.length));
    return out;
}

BUILTIN(unsupported)
{
    (void)call;
    tpl_fail(run, "cycler, joiner and lipsum are not supported");
}

const struct builtin tpl_functions[] = {
    {"cycler", unsupported, .allowed = BUILTIN_VARIADIC},
    {"dict", make_dict, .allowed = BUILTIN_VARIADIC},
    {"joiner", unsupported, .allowed = BUILTIN_VARIADIC},
    {"lipsum", unsupported, .allowed = BUILTIN_VARIADIC},
    {"namespace", make_namespace, .allowed = BUILTIN_VARIADIC},
    {"raise_exception", raise_exception, .required = 1, .allowed = 1, .keywords = {"message"}},
    {"range", make_range, .required = 1, .allowed = 3},
    {"strftime_now", strftime_now, .required = 1, .allowed = 1, .keywords = {"format"}},
    {0},
};
