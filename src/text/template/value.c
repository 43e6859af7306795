#include "text/template/value.h"

#include "text/utf8.h"

const char *tpl_type_name(struct value value)
{
    static const char *const names[] = {
        [VALUE_ABSENT] = "nothing",
        [VALUE_UNDEFINED] = "an undefined value",
        [VALUE_NONE] = "None",
        [VALUE_BOOL] = "a boolean",
        [VALUE_INT] = "an integer",
        [VALUE_FLOAT] = "a float",
        [VALUE_STRING] = "a string",
        [VALUE_LIST] = "a list",
        [VALUE_TUPLE] = "a tuple",
        [VALUE_KEYS] = "a dict's keys",
        [VALUE_VALUES] = "a dict's values",
        [VALUE_ITEMS] = "a dict's items",
        [VALUE_DICT] = "a dict",
        [VALUE_RANGE] = "a range",
        [VALUE_GENERATOR] = "a generator",
        [VALUE_NAMESPACE] = "a namespace",
        [VALUE_LOOP] = "a loop",
        [VALUE_MACRO] = "a macro",
        [VALUE_FUNCTION] = "a function",
    };
    return value.markup ? "a string marked safe" : names[value.kind];
}

void tpl_fail_type(struct run *run, const char *action, struct value value)
{
    if (value.kind == VALUE_UNDEFINED && value.text.length > 0)
        tpl_fail(run, "'%.*s' is undefined", QUOTED(value.text));
    tpl_fail(run, "cannot %s %s", action, tpl_type_name(value));
}

int64_t tpl_need_integer(struct run *run, struct value value)
{
    if (!tpl_is_integer(value))
        tpl_fail_type(run, "take an integer from", value);
    return value.integer;
}

struct value tpl_need_string(struct run *run, struct value value)
{
    if (value.kind != VALUE_STRING)
        tpl_fail_type(run, "take a string from", value);
    return value;
}

struct value *tpl_box(struct run *run, struct value value)
{
    struct value *box = tpl_alloc(run, 1, sizeof *box);
    *box = value;
    return box;
}

static bool has_items(struct value value)
{
    return value.kind >= VALUE_LIST && value.kind <= VALUE_DICT;
}

bool tpl_truth(struct value value)
{
    if (tpl_is_number(value))
        return tpl_real(value) != 0;
    if (value.kind == VALUE_STRING)
        return value.text.length > 0;
    if (value.kind == VALUE_RANGE)
        return value.range.count > 0;
    return has_items(value) ? value.count > 0 : value.kind > VALUE_NONE;
}

#define ORDER_OF(a, b) ((a) < (b) ? ORDER_LESS : (a) > (b) ? ORDER_GREATER : (a) == (b) ? ORDER_EQUAL : ORDER_NONE)

static enum order order_numbers(struct value a, struct value b)
{
    /* A long double holds every int64 and every double exactly. */
    long double x = a.kind == VALUE_FLOAT ? a.real : (long double)a.integer;
    long double y = b.kind == VALUE_FLOAT ? b.real : (long double)b.integer;
    return ORDER_OF(x, y);
}

static size_t equal_prefix(struct run *run, struct value a, struct value b)
{
    size_t i = 0;
    while (i < MIN(a.count, b.count) && tpl_equal(run, a.items[i], b.items[i]))
        i++;
    return i;
}

static bool equal_dicts(struct run *run, struct value a, struct value b)
{
    for (size_t i = 0; i < a.count; i += 2) {
        const struct value *other = tpl_dict_find(run, b, a.items[i]);
        if (!other || !tpl_equal(run, a.items[i + 1], *other))
            return false;
    }
    return true;
}

bool tpl_equal(struct run *run, struct value a, struct value b)
{
    tpl_spend(run, 1);
    if (tpl_is_number(a) && tpl_is_number(b))
        return order_numbers(a, b) == ORDER_EQUAL;
    bool both_sets = (a.kind == VALUE_KEYS || a.kind == VALUE_ITEMS) && (b.kind == VALUE_KEYS || b.kind == VALUE_ITEMS);
    if (a.kind != b.kind && !both_sets)
        return false;
    if (a.kind <= VALUE_NONE)
        return true;
    if (a.kind == VALUE_STRING) {
        tpl_spend(run, a.text.length == b.text.length ? a.text.length / TPL_BYTES_PER_STEP : 0);
        return str_equal(a.text, b.text);
    }
    if (a.kind == VALUE_NAMESPACE || a.kind == VALUE_GENERATOR)
        return a.shared == b.shared;
    if (a.kind != VALUE_DICT && !tpl_is_list_or_tuple(a))
        tpl_fail(run, "comparing %s with another is not supported", tpl_type_name(a));
    if (a.count != b.count)
        return false;
    tpl_enter(run);
    bool equal = a.kind == VALUE_DICT ? equal_dicts(run, a, b) : equal_prefix(run, a, b) == a.count;
    tpl_leave(run);
    return equal;
}

enum order tpl_order(struct run *run, struct value a, struct value b)
{
    tpl_spend(run, 1);
    if (tpl_is_number(a) && tpl_is_number(b))
        return order_numbers(a, b);
    if (a.kind == VALUE_STRING && b.kind == VALUE_STRING) {
        size_t shorter = MIN(a.text.length, b.text.length);
        tpl_spend_bytes(run, shorter);
        int sign = memcmp(a.text.data, b.text.data, shorter);
        return sign ? ORDER_OF(sign, 0) : ORDER_OF(a.text.length, b.text.length);
    }
    if (a.kind != b.kind || !tpl_is_list_or_tuple(a))
        tpl_fail(run, "cannot order %s and %s", tpl_type_name(a), tpl_type_name(b));
    tpl_enter(run);
    size_t i = equal_prefix(run, a, b);
    enum order order = i < MIN(a.count, b.count) ? tpl_order(run, a.items[i], b.items[i]) : ORDER_OF(a.count, b.count);
    tpl_leave(run);
    return order;
}

bool tpl_is_hashable(struct run *run, struct value value)
{
    if (value.kind != VALUE_TUPLE)
        return !has_items(value) || value.kind == VALUE_VALUES;
    bool hashable = true;
    tpl_enter(run);
    tpl_spend(run, value.count);
    for (size_t i = 0; hashable && i < value.count; i++)
        hashable = tpl_is_hashable(run, value.items[i]);
    tpl_leave(run);
    return hashable;
}

void tpl_need_hashable(struct run *run, struct value key)
{
    if (!tpl_is_hashable(run, key))
        tpl_fail_type(run, "make a key of", key);
}

struct value tpl_sort(struct run *run, struct value list, struct value keys, bool reverse)
{
    size_t count = list.count, *order = tpl_alloc(run, count, sizeof *order);
    size_t *merged = tpl_alloc(run, count, sizeof *merged);
    for (size_t i = 0; i < count; i++)
        order[i] = i;
    /* qsort is not stable, and must not be jumped out of. */
    for (size_t width = 1; width < count; width *= 2) {
        for (size_t start = 0; start < count; start += 2 * width) {
            size_t middle = MIN(start + width, count), end = MIN(middle + width, count);
            for (size_t i = start, left = start, right = middle; i < end; i++) {
                bool take_right = left == middle;
                if (left < middle && right < end)
                    take_right = tpl_order(run, keys.items[order[right]], keys.items[order[left]]) ==
                                 (reverse ? ORDER_GREATER : ORDER_LESS);
                merged[i] = order[take_right ? right++ : left++];
            }
        }
        memcpy(order, merged, count * sizeof *order);
    }
    struct value sorted = tpl_sequence(VALUE_LIST, tpl_alloc(run, count, sizeof(struct value)), count);
    for (size_t i = 0; i < count; i++)
        sorted.items[i] = list.items[order[i]];
    return sorted;
}

size_t tpl_length(struct run *run, struct value value)
{
    if (value.kind == VALUE_UNDEFINED)
        return 0;
    if (value.kind == VALUE_RANGE)
        return (size_t)value.range.count;
    if (has_items(value))
        return value.kind == VALUE_DICT ? value.count / 2 : value.count;
    if (value.kind != VALUE_STRING)
        tpl_fail_type(run, "take the length of", value);
    tpl_spend_bytes(run, value.text.length);
    size_t length = 0;
    for (size_t i = 0; i < value.text.length; i++)
        length += !utf8_is_continuation(value.text.data[i]);
    return length;
}

struct value tpl_element(struct value sequence, size_t index)
{
    if (sequence.kind == VALUE_RANGE)
        return tpl_int(sequence.range.start + (int64_t)index * sequence.range.step);
    return sequence.items[index];
}

static struct value new_list(struct run *run, size_t count)
{
    struct value list = tpl_sequence(VALUE_LIST, tpl_alloc(run, count, sizeof(struct value)), count);
    tpl_spend(run, count);
    return list;
}

struct value tpl_iterate(struct run *run, struct value value)
{
    if (value.kind == VALUE_GENERATOR) {
        /* Ours run to the end at once, so they cannot tell what Python would have left for a second reader. */
        if (value.shared->kind == VALUE_ABSENT)
            tpl_fail(run, "reading a generator twice is not supported");
        value.shared->kind = VALUE_ABSENT;
        return tpl_sequence(VALUE_LIST, value.shared->items, value.shared->count);
    }
    if (value.kind == VALUE_DICT)
        value = tpl_dict_view(run, value, VALUE_KEYS);
    if (has_items(value)) {
        value.kind = VALUE_LIST;
        return value;
    }
    if (value.kind != VALUE_STRING && value.kind != VALUE_RANGE && value.kind != VALUE_UNDEFINED)
        tpl_fail_type(run, "iterate over", value);
    struct value list = new_list(run, tpl_length(run, value));
    value.markup = false;
    for (size_t i = 0, at = 0; i < list.count; i++) {
        if (value.kind == VALUE_RANGE) {
            list.items[i] = tpl_element(value, i);
        } else {
            list.items[i] = tpl_substring(value, at, at + (size_t)utf8_read(value.text, at).length);
            at += list.items[i].text.length;
        }
    }
    return list;
}

void tpl_extend(struct run *run, struct value *list, const struct value *items, size_t count)
{
    if (count == 0)
        return;
    struct block *block = list->block;
    if (!block || list->items + list->count != (struct value *)block->start + block->used ||
        count > block->capacity - block->used) {
        block = tpl_alloc(run, 1, sizeof *block);
        block->used = list->count;
        block->capacity = 2 * list->count + count;
        block->start = tpl_alloc(run, block->capacity, sizeof *items);
        tpl_spend(run, list->count);
        if (list->count > 0)
            memcpy(block->start, list->items, list->count * sizeof *items);
        list->items = block->start;
        list->block = block;
    }
    tpl_spend(run, count);
    memcpy(list->items + list->count, items, count * sizeof *items);
    list->count += count;
    block->used += count;
}

void tpl_push(struct run *run, struct value *list, struct value item)
{
    tpl_extend(run, list, &item, 1);
}

struct value tpl_generator(struct run *run, struct value list)
{
    return (struct value){.kind = VALUE_GENERATOR, .shared = tpl_box(run, list)};
}

struct value *tpl_dict_find(struct run *run, struct value dict, struct value key)
{
    tpl_need_hashable(run, key);
    tpl_spend(run, dict.count / 16);
    for (size_t i = 0; i < dict.count; i += 2) {
        const struct value *other = &dict.items[i];
        if (key.kind == VALUE_STRING && (other->kind != VALUE_STRING || other->text.length != key.text.length))
            continue;
        if (tpl_equal(run, *other, key))
            return &dict.items[i + 1];
    }
    return NULL;
}

void tpl_dict_set(struct run *run, struct value *dict, struct value key, struct value value)
{
    struct value *found = tpl_dict_find(run, *dict, key);
    if (found)
        *found = value;
    else
        tpl_extend(run, dict, (struct value[]){key, value}, 2);
}

struct value tpl_dict_view(struct run *run, struct value dict, enum value_kind kind)
{
    struct value view = new_list(run, dict.count / 2);
    view.kind = kind;
    for (size_t i = 0; i < view.count; i++) {
        struct value *pair = &dict.items[2 * i];
        view.items[i] = kind == VALUE_ITEMS ? tpl_sequence(VALUE_TUPLE, pair, 2) : pair[kind == VALUE_VALUES];
    }
    return view;
}
