/* Attributes, subscripts and slices. Python's own attribute names matter even where we lack the method: they hide a
 * dict's keys, and they count as defined. */
#include "text/template/interpreter.h"
#include "text/template/operators.h"
#include "text/template/strings.h"

#define INTEGER_ATTRIBUTES "as_integer_ratio bit_count bit_length conjugate denominator imag numerator real to_bytes"

static const struct {
    const char *methods;
    const char *forbidden; /* the sandbox makes these undefined, because they would change the value */
    const char *unsupported;
} attributes[VALUE_FUNCTION + 1] = {
    [VALUE_BOOL] = {.unsupported = INTEGER_ATTRIBUTES},
    [VALUE_INT] = {.unsupported = INTEGER_ATTRIBUTES},
    [VALUE_FLOAT] = {.unsupported = "as_integer_ratio conjugate fromhex hex imag is_integer real"},
    [VALUE_STRING] = {.methods = "split startswith endswith strip lstrip rstrip replace capitalize casefold center "
                                 "count encode expandtabs find format format_map index isalnum isalpha isascii "
                                 "isdecimal isdigit isidentifier islower isnumeric isprintable isspace istitle isupper "
                                 "join ljust lower maketrans partition removeprefix removesuffix rfind rindex rjust "
                                 "rpartition rsplit splitlines swapcase title translate upper zfill"},
    [VALUE_LIST] = {.methods = "copy count index"},
    [VALUE_TUPLE] = {.methods = "count index"},
    [VALUE_KEYS] = {.unsupported = "isdisjoint mapping"},
    [VALUE_VALUES] = {.unsupported = "mapping"},
    [VALUE_ITEMS] = {.unsupported = "isdisjoint mapping"},
    [VALUE_DICT] = {.methods = "get items keys values copy fromkeys",
                    .forbidden = "clear pop popitem setdefault update"},
    [VALUE_RANGE] = {.methods = "count index", .unsupported = "start step stop"},
    [VALUE_GENERATOR] = {.unsupported = "close send throw"},
    [VALUE_LOOP] = {.methods = "changed cycle"},
    [VALUE_MACRO] = {.unsupported = "arguments caller catch_kwargs catch_varargs explicit_caller name"},
    [VALUE_FUNCTION] = {.unsupported = "fromkeys"},
};

static struct value found_or_undefined(const struct value *found, struct value key)
{
    return found ? *found : tpl_undefined(key.kind == VALUE_STRING ? key.text : str_from(""));
}

/* What Python's getattr finds, or absent. */
static struct value own_attribute(struct run *run, struct value value, struct value name)
{
    const char *methods = attributes[value.kind].methods, *forbidden = attributes[value.kind].forbidden;
    const char *unsupported = attributes[value.kind].unsupported;
    struct str text = name.text;
    tpl_spend(run, value.kind == VALUE_STRING ? 16 : 4);
    bool is_internal =
        text.length > 4 && memcmp(text.data, "__", 2) == 0 && memcmp(text.data + text.length - 2, "__", 2) == 0;
    if (is_internal || (unsupported && tpl_among(text, unsupported)))
        tpl_fail(run, "the attribute '%.*s' of %s is not supported", QUOTED(text), tpl_type_name(value));
    if (methods && tpl_among(text, methods))
        return (struct value){.kind = VALUE_FUNCTION, .function = {text, tpl_box(run, value)}};
    if (forbidden && tpl_among(text, forbidden))
        return tpl_undefined(text);
    if (value.kind == VALUE_NAMESPACE)
        return found_or_undefined(tpl_dict_find(run, *value.shared, name), name);
    return value.kind == VALUE_LOOP ? tpl_loop_attribute(value.loop, text) : tpl_empty(VALUE_ABSENT);
}

struct value tpl_attribute(struct run *run, struct value value, struct value name)
{
    if (value.kind == VALUE_UNDEFINED)
        tpl_fail_type(run, "look into", value);
    struct value own = own_attribute(run, value, name);
    if (own.kind != VALUE_ABSENT)
        return own;
    return found_or_undefined(value.kind == VALUE_DICT ? tpl_dict_find(run, value, name) : NULL, name);
}

static struct value character_at(struct run *run, struct value string, int64_t index)
{
    size_t at = tpl_offset(run, string.text, index);
    bool before_start = index < -1 && tpl_offset(run, string.text, index + 1) == 0;
    if (at == string.text.length || before_start)
        return tpl_empty(VALUE_UNDEFINED);
    return tpl_substring(string, at, tpl_next_char(string.text, at));
}

struct value tpl_item(struct run *run, struct value value, struct value key)
{
    if (value.kind == VALUE_UNDEFINED)
        tpl_fail_type(run, "look into", value);
    if (tpl_is_integer(key) && value.kind == VALUE_STRING)
        return character_at(run, value, key.integer);
    if (tpl_is_integer(key) && (tpl_is_list_or_tuple(value) || value.kind == VALUE_RANGE)) {
        int64_t count = (int64_t)tpl_length(run, value), index = key.integer + (key.integer < 0 ? count : 0);
        return index >= 0 && index < count ? tpl_element(value, (size_t)index) : tpl_empty(VALUE_UNDEFINED);
    }
    bool may_be_key = value.kind == VALUE_DICT && tpl_is_hashable(run, key);
    const struct value *found = may_be_key ? tpl_dict_find(run, value, key) : NULL;
    struct value own = !found && key.kind == VALUE_STRING ? own_attribute(run, value, key) : tpl_empty(VALUE_ABSENT);
    return own.kind != VALUE_ABSENT ? own : found_or_undefined(found, key);
}

static int64_t clamp_bound(struct run *run, struct value bound, int64_t count, bool backward, int64_t otherwise)
{
    if (!tpl_is_given(bound))
        return otherwise;
    int64_t index = tpl_need_integer(run, bound);
    return index < 0 ? MAX(index + count, -(int64_t)backward) : MIN(index, count - backward);
}

static struct value slice_elements(struct run *run, struct value sequence, const struct value bounds[3], int64_t step)
{
    int64_t count = (int64_t)sequence.count;
    bool backward = step < 0;
    int64_t start = clamp_bound(run, bounds[0], count, backward, backward ? count - 1 : 0);
    int64_t stop = clamp_bound(run, bounds[1], count, backward, backward ? -1 : count);
    if (step == 1 && start < stop) {
        sequence.items += start;
        sequence.count = (size_t)(stop - start);
        return sequence;
    }
    struct value result = tpl_empty(sequence.kind);
    step = MAX(MIN(step, count + 1), -count - 1);
    for (int64_t i = start; backward ? i > stop : i < stop; i += step)
        tpl_push(run, &result, sequence.items[i]);
    return result;
}

static size_t offset_of(struct run *run, struct str text, struct value bound, size_t otherwise)
{
    return tpl_is_given(bound) ? tpl_offset(run, text, tpl_need_integer(run, bound)) : otherwise;
}

struct value tpl_slice(struct run *run, struct value value, const struct value bounds[3])
{
    if (value.kind != VALUE_STRING && !tpl_is_list_or_tuple(value))
        tpl_fail_type(run, "slice", value);
    int64_t step = tpl_is_given(bounds[2]) ? tpl_need_integer(run, bounds[2]) : 1;
    if (step == 0)
        tpl_fail(run, "a slice's step cannot be zero");
    if (value.kind != VALUE_STRING)
        return slice_elements(run, value, bounds, step);
    if (step == 1) {
        size_t start = offset_of(run, value.text, bounds[0], 0);
        size_t stop = offset_of(run, value.text, bounds[1], value.text.length);
        return tpl_substring(value, start, MAX(start, stop));
    }
    struct value chars = slice_elements(run, tpl_iterate(run, value), bounds, step);
    struct value result = tpl_substring(value, 0, 0);
    for (size_t i = 0; i < chars.count; i++)
        tpl_append(run, &result, chars.items[i]);
    return result;
}
