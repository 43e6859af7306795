/* The filters that go through a sequence. */
#include <ctype.h>

#include "text/template/builtins.h"
#include "text/template/operators.h"
#include "text/template/print.h"
#include "text/template/strings.h"

/* A part of a dotted path, which is an index if it is made of digits. */
static struct value path_key(struct run *run, struct value part)
{
    struct value index = tpl_int(0);
    for (size_t i = 0; i < part.text.length; i++) {
        if (!isdigit((unsigned char)part.text.data[i]))
            return part;
        tpl_spend(run, 1);
        index = tpl_operate(run, OP_MULTIPLY, index, tpl_int(10));
        index = tpl_operate(run, OP_ADD, index, tpl_int(part.text.data[i] - '0'));
    }
    return part.text.length > 0 ? index : part;
}

/* What `attribute`, such as 'function.name', selects in each of a list's items, as a new list. */
static struct value pluck(struct run *run, struct value list, struct value attribute, struct value otherwise)
{
    struct value path = tpl_sequence(VALUE_LIST, &attribute, tpl_is_given(attribute)), plucked = tpl_empty(VALUE_LIST);
    if (attribute.kind == VALUE_STRING) {
        path = tpl_split(run, attribute, tpl_literal("."), -1, SIDE_LEFT);
        for (size_t i = 0; i < path.count; i++)
            path.items[i] = path_key(run, path.items[i]);
    }
    tpl_extend(run, &plucked, list.items, list.count);
    for (size_t i = 0; i < plucked.count; i++) {
        tpl_spend(run, path.count);
        for (size_t step = 0; step < path.count; step++) {
            struct value found = tpl_item(run, plucked.items[i], path.items[step]);
            plucked.items[i] = found.kind == VALUE_UNDEFINED && tpl_is_given(otherwise) ? otherwise : found;
        }
    }
    return plucked;
}

static struct value sort_keys(struct run *run, struct value list, struct value attribute, struct value case_sensitive)
{
    struct value keys = pluck(run, list, attribute, tpl_empty(VALUE_NONE));
    for (size_t i = 0; i < keys.count && !tpl_truth(case_sensitive); i++) {
        if (keys.items[i].kind == VALUE_STRING)
            keys.items[i] = tpl_change_case(run, keys.items[i], CASE_LOWER);
    }
    return keys;
}

BUILTIN(length)
{
    return tpl_int((int64_t)tpl_length(run, call->self));
}

BUILTIN(to_list)
{
    return tpl_iterate(run, call->self);
}

BUILTIN(end_item)
{
    struct value self = call->self;
    bool last = call->variant == SIDE_RIGHT;
    if (last && self.kind == VALUE_GENERATOR)
        tpl_fail_type(run, "take the last item of", self);
    self.markup &= last;
    return tpl_item(run, self.kind == VALUE_STRING ? self : tpl_iterate(run, self), tpl_int(last ? -1 : 0));
}

BUILTIN(reverse)
{
    const struct value backward[3] = {[2] = tpl_int(-1)};
    if (call->self.kind == VALUE_STRING)
        return tpl_slice(run, call->self, backward);
    struct value reversed = tpl_slice(run, tpl_iterate(run, call->self), backward);
    return call->self.kind == VALUE_GENERATOR ? reversed : tpl_generator(run, reversed);
}

static struct value pairs_of(struct run *run, struct value dict)
{
    if (dict.kind != VALUE_DICT)
        tpl_fail_type(run, "take the items of", dict);
    return tpl_dict_view(run, dict, VALUE_ITEMS);
}

BUILTIN(items)
{
    return tpl_generator(run, call->self.kind == VALUE_UNDEFINED ? tpl_empty(VALUE_LIST) : pairs_of(run, call->self));
}

BUILTIN(join)
{
    struct value pieces = pluck(run, tpl_iterate(run, call->self), call->parameters[1], tpl_empty(VALUE_NONE));
    struct value result = tpl_empty(VALUE_STRING), separator = tpl_str(run, tpl_or_else(call->parameters[0], result));
    for (size_t i = 0; i < pieces.count; i++) {
        if (i > 0)
            tpl_append(run, &result, separator);
        tpl_append(run, &result, tpl_str(run, pieces.items[i]));
    }
    return result;
}

BUILTIN(sum)
{
    struct value terms = pluck(run, tpl_iterate(run, call->self), call->parameters[0], tpl_empty(VALUE_NONE));
    struct value total = tpl_or_else(call->parameters[1], tpl_int(0));
    if (total.kind == VALUE_STRING)
        tpl_fail_type(run, "start a sum with", total);
    for (size_t i = 0; i < terms.count; i++)
        total = tpl_operate(run, OP_ADD, total, terms.items[i]);
    return total;
}

static bool sorts_backward(struct run *run, struct value parameter)
{
    return tpl_need_integer(run, tpl_or_else(parameter, tpl_int(0)));
}

BUILTIN(sort)
{
    struct value list = tpl_iterate(run, call->self), attributes = call->parameters[2];
    attributes = attributes.kind == VALUE_STRING ? tpl_split(run, attributes, tpl_literal(","), -1, SIDE_LEFT)
                                                 : tpl_sequence(VALUE_LIST, tpl_box(run, attributes), 1);
    struct value keys = tpl_sequence(VALUE_LIST, tpl_alloc(run, list.count, sizeof(struct value)), list.count);
    for (size_t i = 0; i < list.count; i++)
        keys.items[i] = tpl_empty(VALUE_LIST);
    for (size_t column = 0; column < attributes.count; column++) {
        struct value cells = sort_keys(run, list, attributes.items[column], call->parameters[1]);
        for (size_t i = 0; i < list.count; i++)
            tpl_push(run, &keys.items[i], cells.items[i]);
    }
    return tpl_sort(run, list, keys, sorts_backward(run, call->parameters[0]));
}

BUILTIN(dictsort)
{
    struct value pairs = pairs_of(run, call->self);
    struct str by = tpl_need_string(run, tpl_or_else(call->parameters[1], tpl_literal("key"))).text;
    if (!tpl_among(by, "key value"))
        tpl_fail(run, "'dictsort' sorts by 'key' or by 'value'");
    struct value keys = sort_keys(run, pairs, tpl_int(tpl_spells(by, "value")), call->parameters[0]);
    return tpl_sort(run, pairs, keys, sorts_backward(run, call->parameters[2]));
}

BUILTIN(extreme)
{
    struct value list = tpl_iterate(run, call->self);
    struct value keys = sort_keys(run, list, call->parameters[1], call->parameters[0]);
    size_t best = 0;
    for (size_t i = 1; i < list.count; i++) {
        if ((int)tpl_order(run, keys.items[i], keys.items[best]) == call->variant)
            best = i;
    }
    return list.count > 0 ? list.items[best] : tpl_empty(VALUE_UNDEFINED);
}

BUILTIN(unique)
{
    struct value list = tpl_iterate(run, call->self), seen = tpl_empty(VALUE_DICT);
    struct value keys = sort_keys(run, list, call->parameters[1], call->parameters[0]);
    for (size_t i = 0; i < list.count; i++) {
        if (!tpl_dict_find(run, seen, keys.items[i]))
            tpl_extend(run, &seen, (struct value[]){keys.items[i], list.items[i]}, 2);
    }
    return tpl_generator(run, tpl_dict_view(run, seen, VALUE_VALUES));
}

static struct value take_first(struct run *run, struct arguments *arguments)
{
    if (arguments->positional.count == 0)
        tpl_fail(run, "the filter needs the name of an attribute or of another filter");
    arguments->positional.count--;
    return *arguments->positional.items++;
}

/* Applies the filter or test that the first argument names, with the other arguments, to each item of a new list. */
static void apply_to_each(struct run *run, struct value list, struct arguments arguments, bool is_test)
{
    struct value name = take_first(run, &arguments);
    if (list.count == 0)
        return;
    struct str text = tpl_need_string(run, name).text;
    const struct builtin *builtin = is_test ? tpl_find_builtin(tpl_tests, text) : tpl_find_filter(text);
    if (!builtin)
        tpl_fail_unknown(run, is_test ? "test" : "filter", text);
    for (size_t i = 0; i < list.count; i++)
        list.items[i] = tpl_invoke(run, builtin, list.items[i], &arguments);
}

BUILTIN(map)
{
    struct value none = tpl_empty(VALUE_NONE), keywords = call->arguments->keywords;
    if (!tpl_truth(call->self))
        return tpl_generator(run, tpl_empty(VALUE_LIST));
    struct value list = tpl_iterate(run, call->self);
    const struct value *attribute = tpl_dict_find(run, keywords, tpl_literal("attribute"));
    const struct value *otherwise = tpl_dict_find(run, keywords, tpl_literal("default"));
    if (attribute && call->arguments->positional.count == 0) {
        if (keywords.count > (otherwise ? 4 : 2))
            tpl_fail(run, "unexpected argument for 'map'");
        return tpl_generator(run, pluck(run, list, *attribute, otherwise ? *otherwise : none));
    }
    list = pluck(run, list, none, none);
    apply_to_each(run, list, *call->arguments, false);
    return tpl_generator(run, list);
}

enum { KEEP_PASSING = 1, BY_ATTRIBUTE = 2 };

BUILTIN(choose)
{
    struct value none = tpl_empty(VALUE_NONE), chosen = tpl_empty(VALUE_LIST);
    if (!tpl_truth(call->self))
        return tpl_generator(run, chosen);
    struct arguments arguments = *call->arguments;
    struct value list = tpl_iterate(run, call->self);
    struct value verdicts = pluck(run, list, call->variant & BY_ATTRIBUTE ? take_first(run, &arguments) : none, none);
    if (arguments.positional.count > 0)
        apply_to_each(run, verdicts, arguments, true);
    for (size_t i = 0; i < list.count; i++) {
        if (tpl_truth(verdicts.items[i]) == (call->variant & KEEP_PASSING))
            tpl_push(run, &chosen, list.items[i]);
    }
    return tpl_generator(run, chosen);
}

const struct builtin tpl_sequence_filters[] = {
    {"count", length, .allowed = 0},
    {"dictsort", dictsort, .allowed = 3, .keywords = {"case_sensitive", "by", "reverse"}},
    {"first", end_item, .variant = SIDE_LEFT},
    {"items", items, .allowed = 0},
    {"join", join, .allowed = 2, .keywords = {"d", "attribute"}},
    {"last", end_item, .variant = SIDE_RIGHT},
    {"length", length, .allowed = 0},
    {"list", to_list, .allowed = 0},
    {"map", map, .allowed = BUILTIN_VARIADIC},
    {"max", extreme, ORDER_GREATER, .allowed = 2, .keywords = {"case_sensitive", "attribute"}},
    {"min", extreme, ORDER_LESS, .allowed = 2, .keywords = {"case_sensitive", "attribute"}},
    {"reject", choose, .allowed = BUILTIN_VARIADIC},
    {"rejectattr", choose, BY_ATTRIBUTE, .allowed = BUILTIN_VARIADIC},
    {"reverse", reverse, .allowed = 0},
    {"select", choose, KEEP_PASSING, .allowed = BUILTIN_VARIADIC},
    {"selectattr", choose, KEEP_PASSING | BY_ATTRIBUTE, .allowed = BUILTIN_VARIADIC},
    {"sort", sort, .allowed = 3, .keywords = {"reverse", "case_sensitive", "attribute"}},
    {"sum", sum, .allowed = 2, .keywords = {"attribute", "start"}},
    {"unique", unique, .allowed = 2, .keywords = {"case_sensitive", "attribute"}},
    {0},
};
