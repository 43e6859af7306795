/* The methods of strings, lists, dicts and loops. */
#include <ctype.h>

#include "text/template/builtins.h"
#include "text/template/interpreter.h"
#include "text/template/operators.h"
#include "text/template/print.h"
#include "text/template/strings.h"

BUILTIN(strip)
{
    return tpl_strip(run, call->self, call->parameters[0], call->variant);
}

BUILTIN(split)
{
    int64_t limit = tpl_need_integer(run, tpl_or_else(call->parameters[1], tpl_int(-1)));
    return tpl_split(run, call->self, call->parameters[0], limit, call->variant);
}

BUILTIN(split_lines)
{
    return tpl_split_lines(run, call->self, tpl_need_integer(run, tpl_or_else(call->parameters[0], tpl_int(0))));
}

BUILTIN(replace)
{
    return tpl_replace(run, call->self, tpl_need_string(run, call->parameters[0]),
                       tpl_need_string(run, call->parameters[1]),
                       tpl_need_integer(run, tpl_or_else(call->parameters[2], tpl_int(-1))));
}

BUILTIN(change_case)
{
    return tpl_change_case(run, call->self, call->variant);
}

/* The part of the string that a search's start and end select. */
static struct value searched_part(struct run *run, const struct invocation *call, struct value needle)
{
    struct value bounds[3] = {call->parameters[1], call->parameters[2]};
    if (tpl_need_string(run, needle).text.length == 0 && tpl_is_given(bounds[0]))
        tpl_fail(run, "searching for an empty string from a position is not supported");
    return tpl_slice(run, call->self, bounds);
}

static bool has_at_side(struct run *run, struct value string, struct value affix, enum side side)
{
    size_t length = affix.text.length, start = side == SIDE_LEFT ? 0 : string.text.length - length;
    return length <= string.text.length && tpl_equal(run, tpl_substring(string, start, start + length), affix);
}

BUILTIN(has_affix)
{
    struct value given = call->parameters[0];
    size_t count = given.kind == VALUE_TUPLE ? given.count : 1;
    for (size_t i = 0; i < count; i++) {
        struct value affix = given.kind == VALUE_TUPLE ? given.items[i] : given;
        tpl_spend(run, 1);
        if (has_at_side(run, searched_part(run, call, affix), affix, call->variant))
            return tpl_bool(true);
    }
    return tpl_bool(false);
}

BUILTIN(remove_affix)
{
    struct value string = call->self, affix = tpl_need_string(run, call->parameters[0]);
    size_t removed = has_at_side(run, string, affix, call->variant) ? affix.text.length : 0;
    size_t start = call->variant == SIDE_LEFT ? removed : 0;
    return tpl_substring(string, start, start + string.text.length - removed);
}

static size_t find_from(struct run *run, struct str text, struct str needle, enum side side)
{
    return side == SIDE_LEFT ? tpl_find(run, text, needle, 0) : tpl_find_last(run, text, needle);
}

BUILTIN(find)
{
    struct str part = searched_part(run, call, call->parameters[0]).text;
    size_t at = find_from(run, part, call->parameters[0].text, call->variant);
    if (at == TPL_NOT_FOUND)
        return tpl_int(-1);
    at += (size_t)(part.data - call->self.text.data);
    return tpl_int((int64_t)tpl_length(run, tpl_substring(call->self, 0, at)));
}

BUILTIN(find_or_fail)
{
    struct value index = find(run, call);
    if (index.integer < 0)
        tpl_fail(run, "the substring was not found");
    return index;
}

BUILTIN(count_substrings)
{
    struct value needle = call->parameters[0], part = searched_part(run, call, needle);
    if (needle.text.length == 0)
        return tpl_int((int64_t)tpl_length(run, part) + 1);
    int64_t count = 0;
    for (size_t at = 0; (at = tpl_find(run, part.text, needle.text, at)) != TPL_NOT_FOUND; at += needle.text.length)
        count++;
    return tpl_int(count);
}

BUILTIN(partition)
{
    struct value string = call->self, separator = tpl_need_string(run, call->parameters[0]);
    if (separator.text.length == 0)
        tpl_fail(run, "cannot split at an empty separator");
    size_t start = find_from(run, string.text, separator.text, call->variant), end = start + separator.text.length;
    if (start == TPL_NOT_FOUND)
        start = end = call->variant == SIDE_LEFT ? string.text.length : 0;
    struct value *parts = tpl_alloc(run, 3, sizeof *parts);
    parts[0] = tpl_substring(string, 0, start);
    parts[1] = tpl_substring(string, start, end);
    parts[1].markup = separator.markup && start < end;
    parts[2] = tpl_substring(string, end, string.text.length);
    return tpl_sequence(VALUE_TUPLE, parts, 3);
}

BUILTIN(join)
{
    struct value pieces = tpl_iterate(run, call->parameters[0]), result = tpl_empty(VALUE_STRING);
    tpl_spend(run, pieces.count);
    for (size_t i = 0; i < pieces.count; i++) {
        if (i > 0)
            tpl_append(run, &result, call->self);
        tpl_append(run, &result, tpl_need_string(run, pieces.items[i]));
    }
    return result;
}

BUILTIN(format)
{
    return tpl_format_braces(run, call->self, call->arguments->positional, call->arguments->keywords);
}

BUILTIN(is_space)
{
    struct value rest = tpl_strip(run, call->self, tpl_empty(VALUE_NONE), SIDE_LEFT);
    return tpl_bool(call->self.text.length > 0 && rest.text.length == 0);
}

enum { DIGITS = 1, LETTERS = 2 };

BUILTIN(is_made_of)
{
    struct str text = call->self.text;
    tpl_spend_bytes(run, 4 * text.length);
    for (size_t i = 0; i < text.length; i++) {
        unsigned char byte = (unsigned char)text.data[i];
        if (byte >= 0x80)
            tpl_fail(run, "isalnum, isalpha and isdigit are not supported beyond ASCII");
        if (!(call->variant & (isdigit(byte) ? DIGITS : isalpha(byte) ? LETTERS : 0)))
            return tpl_bool(false);
    }
    return tpl_bool(text.length > 0);
}

const struct builtin tpl_string_methods[] = {
    {"capitalize", change_case, .variant = CASE_CAPITALIZE},
    {"count", count_substrings, .required = 1, .allowed = 3},
    {"endswith", has_affix, SIDE_RIGHT, .required = 1, .allowed = 3},
    {"find", find, SIDE_LEFT, .required = 1, .allowed = 3},
    {"format", format, .allowed = BUILTIN_VARIADIC},
    {"index", find_or_fail, SIDE_LEFT, .required = 1, .allowed = 3},
    {"isalnum", is_made_of, .variant = DIGITS | LETTERS},
    {"isalpha", is_made_of, .variant = LETTERS},
    {"isdigit", is_made_of, .variant = DIGITS},
    {"isspace", is_space, .allowed = 0},
    {"join", join, .required = 1, .allowed = 1},
    {"lower", change_case, .variant = CASE_LOWER},
    {"lstrip", strip, SIDE_LEFT, .allowed = 1},
    {"partition", partition, SIDE_LEFT, .required = 1, .allowed = 1},
    {"removeprefix", remove_affix, SIDE_LEFT, .required = 1, .allowed = 1},
    {"removesuffix", remove_affix, SIDE_RIGHT, .required = 1, .allowed = 1},
    {"replace", replace, .required = 2, .allowed = 3},
    {"rfind", find, SIDE_RIGHT, .required = 1, .allowed = 3},
    {"rindex", find_or_fail, SIDE_RIGHT, .required = 1, .allowed = 3},
    {"rpartition", partition, SIDE_RIGHT, .required = 1, .allowed = 1},
    {"rsplit", split, SIDE_RIGHT, .allowed = 2, .keywords = {"sep", "maxsplit"}},
    {"rstrip", strip, SIDE_RIGHT, .allowed = 1},
    {"split", split, SIDE_LEFT, .allowed = 2, .keywords = {"sep", "maxsplit"}},
    {"splitlines", split_lines, .allowed = 1, .keywords = {"keepends"}},
    {"startswith", has_affix, SIDE_LEFT, .required = 1, .allowed = 3},
    {"strip", strip, SIDE_BOTH, .allowed = 1},
    {"title", change_case, .variant = CASE_TITLE},
    {"upper", change_case, .variant = CASE_UPPER},
    {0},
};

BUILTIN(get)
{
    const struct value *found = tpl_dict_find(run, call->self, call->parameters[0]);
    return found ? *found : tpl_or_else(call->parameters[1], tpl_empty(VALUE_NONE));
}

BUILTIN(view)
{
    return tpl_dict_view(run, call->self, call->variant);
}

BUILTIN(copy)
{
    (void)run;
    return call->self;
}

BUILTIN(count_elements)
{
    struct value list = tpl_iterate(run, call->self);
    int64_t count = 0;
    for (size_t i = 0; i < list.count; i++)
        count += tpl_equal(run, list.items[i], call->parameters[0]);
    return tpl_int(count);
}

BUILTIN(index_of_element)
{
    struct value list = tpl_iterate(run, call->self);
    for (size_t i = 0; i < list.count; i++) {
        if (tpl_equal(run, list.items[i], call->parameters[0]))
            return tpl_int((int64_t)i);
    }
    tpl_fail(run, "the item is not in the list");
}

BUILTIN(cycle)
{
    struct value choices = call->arguments->positional;
    if (choices.count == 0 || call->arguments->keywords.count > 0)
        tpl_fail(run, "loop.cycle needs the values to go through");
    return choices.items[(size_t)tpl_loop_attribute(call->self.loop, str_from("index0")).integer % choices.count];
}

/* access.c decides which type has which. */
const struct builtin tpl_container_methods[] = {
    {"copy", copy, .allowed = 0},
    {"count", count_elements, .required = 1, .allowed = 1},
    {"cycle", cycle, .allowed = BUILTIN_VARIADIC},
    {"get", get, .required = 1, .allowed = 2},
    {"index", index_of_element, .required = 1, .allowed = 1},
    {"items", view, .variant = VALUE_ITEMS},
    {"keys", view, .variant = VALUE_KEYS},
    {"values", view, .variant = VALUE_VALUES},
    {0},
};
