/* A row of the field table, one field of one body as it is read, and what all readers share. */
#pragma once

#include "server/fields/fields.h"

/* A reader sees its own field and no other, so rows may come in any order. combine.c relates them. */
struct field_reading {
    const struct field_context *context;
    const struct field *field;
    const char *name;        /* as the body spelt it */
    const json_t *value;     /* NULL where absent or null */
    void *target;            /* where the row says that the result goes */
    struct arena *arena;     /* for what the request keeps */
    struct arena *temporary; /* freed once the body is read */
    struct error *error;
};

typedef bool field_reader(const struct field_reading *reading);

struct field {
    const char *name; /* "a.b" is member b of object a */
    unsigned scopes;
    field_reader *read; /* or NULL */
    size_t target_at;   /* an offset in `struct parsed_body` */
    size_t kept_at;     /* another, or 0: where the reading itself is kept for combine.c */
    const char *alias;
    bool required;
    double min, max;          /* of a number, of a string's bytes or of a list's items */
    double neutral;           /* what an absent number or boolean means */
    const char *neutral_json; /* for read_unimplemented: the values let through, with commas between, or NULL */

    /* For api/openapi.yaml. A reader of one of JSON's plain types implies the schema. Any other needs one here: the
     * name of one in that file, to which `min` and `max` add a count of items, or a short and whole one in braces. */
    const char *schema;
    const char *about;
};

/* False. The message is the field's name and then `format`. */
#define fail_field(reading, format, ...)                                                                               \
    fail_param((reading)->error, (reading)->name, "'%s' " format, (reading)->name, ##__VA_ARGS__)
/* False. Makes the error at hand this field's: `param` is the body's own key, also for "structured_outputs.json". */
bool field_blame(const struct field_reading *reading);

/* False, with ERROR_NOT_FOUND, for any model but the served one and its adapters. */
bool field_check_model(const struct field_context *context, struct str name, struct error *error);

/* False once nobody waits for the result. It comes before each piece of work that takes time. */
bool field_check_wanted(const struct field_reading *reading);

/* Keeps a new value until the body is read. NULL, with the error filled, if it is NULL or memory runs out. */
json_t *field_keep(const struct field_reading *reading, json_t *value);

static inline int32_t field_max_items(const struct field_reading *reading)
{
    return (int32_t)reading->field->max;
}

static inline bool field_is_token_id(const struct field_reading *reading, int64_t id)
{
    return id >= 0 && id < reading->context->engine->n_vocab;
}

/* Each leaves `tokens` in the arena: from a JSON list, which it checks; from text; and from the heap, which it frees.
 */
bool field_copy_tokens(const struct field_reading *reading, const json_t *list, struct token_list *tokens);
bool field_tokenize(const struct field_reading *reading, struct str text, bool add_special_tokens,
                    struct token_list *tokens);
bool field_keep_tokens(const struct field_reading *reading, struct token_list encoded, struct token_list *tokens);
/* As field_copy_tokens, for ids below `n_ids`, which the model may lack. */
bool field_copy_ids(const struct field_reading *reading, const json_t *list, int32_t n_ids, struct token_list *tokens);

/* Adds a name, percent-encoded, to a header's list. False if the list is full, and it then ends in "..." instead. */
bool header_list_add(struct buffer *list, const char *name);
