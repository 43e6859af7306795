/* Python's values, as far as a template can tell. All but namespaces, loops and generators are immutable, so slices
 * share their memory. Memory belongs to the run, the compiled template or the caller's JSON. */
#pragma once

#include "text/template/run.h"

enum value_kind {
    VALUE_ABSENT, /* an argument that was left out; templates never see it */
    VALUE_UNDEFINED,
    VALUE_NONE,
    VALUE_BOOL,
    VALUE_INT,
    VALUE_FLOAT,
    VALUE_STRING,
    VALUE_LIST,
    VALUE_TUPLE,
    VALUE_KEYS,
    VALUE_VALUES,
    VALUE_ITEMS,
    VALUE_DICT,
    VALUE_RANGE,
    VALUE_GENERATOR,
    VALUE_NAMESPACE,
    VALUE_LOOP,
    VALUE_MACRO,
    VALUE_FUNCTION,
};

/* Room behind a string or a list. A value that ends where the used part ends can grow in place without any other value
 * noticing, which keeps `ns.text = ns.text + more` linear. */
struct block {
    void *start;
    size_t used, capacity;
    bool *untrusted; /* of a string: one for each byte */
};

struct value {
    enum value_kind kind;
    bool untrusted; /* of a string without a block: all of its bytes */
    bool markup;    /* of a string: it went through `safe`, so + escapes the other side as HTML */
    union {
        int64_t integer; /* and bool */
        double real;
        struct {
            union {
                struct str text; /* valid UTF-8; for undefined, the name that was missing */
                struct {
                    struct value *items; /* from list to dict; a dict's are key, value, key, value... */
                    size_t count;
                };
            };
            struct block *block; /* or NULL */
        };
        struct {
            int64_t start, step, count;
        } range;
        struct value *shared; /* a namespace's dict, or a generator's list, which is absent once read */
        struct loop *loop;
        struct {
            const struct node *node;
            struct frame *frame;
            int64_t serial; /* the frame's, when the macro was defined */
        } macro;
        struct {
            struct str name;
            const struct value *self; /* NULL unless it is a method */
        } function;
    };
};

static inline struct value tpl_empty(enum value_kind kind)
{
    return (struct value){.kind = kind, .text = {"", 0}};
}

static inline struct value tpl_undefined(struct str name)
{
    return (struct value){.kind = VALUE_UNDEFINED, .text = name};
}

static inline struct value tpl_bool(bool truth)
{
    return (struct value){.kind = VALUE_BOOL, .integer = truth};
}

static inline struct value tpl_int(int64_t integer)
{
    return (struct value){.kind = VALUE_INT, .integer = integer};
}

static inline struct value tpl_float(double real)
{
    return (struct value){.kind = VALUE_FLOAT, .real = real};
}

static inline struct value tpl_string(struct str text, bool untrusted)
{
    return (struct value){.kind = VALUE_STRING, .untrusted = untrusted, .text = text};
}

static inline struct value tpl_substring(struct value string, size_t start, size_t end)
{
    string.text = (struct str){string.text.data + start, end - start};
    return string;
}

static inline struct value tpl_literal(const char *terminated)
{
    return tpl_string(str_from(terminated), false);
}

static inline struct value tpl_sequence(enum value_kind kind, struct value *items, size_t count)
{
    return (struct value){.kind = kind, .items = items, .count = count};
}

static inline bool tpl_is_integer(struct value value)
{
    return value.kind == VALUE_BOOL || value.kind == VALUE_INT;
}

static inline bool tpl_is_number(struct value value)
{
    return tpl_is_integer(value) || value.kind == VALUE_FLOAT;
}

static inline bool tpl_is_list_or_tuple(struct value value)
{
    return value.kind == VALUE_LIST || value.kind == VALUE_TUPLE;
}

/* Whether an argument is there and is not None. */
static inline bool tpl_is_given(struct value value)
{
    return value.kind != VALUE_ABSENT && value.kind != VALUE_NONE;
}

static inline double tpl_real(struct value number)
{
    return number.kind == VALUE_FLOAT ? number.real : (double)number.integer;
}

const char *tpl_type_name(struct value value);
/* Fails with "cannot <action> <type>", or says what is undefined. */
_Noreturn void tpl_fail_type(struct run *run, const char *action, struct value value);
int64_t tpl_need_integer(struct run *run, struct value value);
struct value tpl_need_string(struct run *run, struct value value);
struct value *tpl_box(struct run *run, struct value value);

bool tpl_truth(struct value value);
bool tpl_equal(struct run *run, struct value a, struct value b);

enum order { ORDER_LESS = 1, ORDER_EQUAL = 2, ORDER_GREATER = 4, ORDER_NONE = 8 /* NaN */ };
enum order tpl_order(struct run *run, struct value a, struct value b);
/* A stable sort of `list` by the list `keys`. */
struct value tpl_sort(struct run *run, struct value list, struct value keys, bool reverse);

size_t tpl_length(struct run *run, struct value value);
/* What iterating gives, as a list. */
struct value tpl_iterate(struct run *run, struct value value);
/* Of a list, a tuple or a range. */
struct value tpl_element(struct value sequence, size_t index);
void tpl_extend(struct run *run, struct value *list, const struct value *items, size_t count);
void tpl_push(struct run *run, struct value *list, struct value item);
struct value tpl_generator(struct run *run, struct value list);

bool tpl_is_hashable(struct run *run, struct value value);
void tpl_need_hashable(struct run *run, struct value key);
/* NULL where the key is missing. */
struct value *tpl_dict_find(struct run *run, struct value dict, struct value key);
/* Only for a dict that nothing else refers to. */
void tpl_dict_set(struct run *run, struct value *dict, struct value key, struct value value);
/* `kind` is keys, values or items. */
struct value tpl_dict_view(struct run *run, struct value dict, enum value_kind kind);
