/* A row of the field table, and the readers that rows name. */
#pragma once

#include "server/fields.h"

/* One field of one body. */
struct field_reading {
    const struct field_context *context;
    const struct field *field;
    const char *name;      /* as the body spelt it */
    const json_t *value;   /* NULL where absent or null */
    void *target;          /* the member of `fields` that the row names */
    struct fields *fields; /* filled as far as the row before */
    struct arena *arena;
    struct error *error;
};

typedef bool field_reader(const struct field_reading *reading);

struct field {
    const char *name; /* "a.b" is member b of object a */
    unsigned scopes;
    field_reader *read;
    size_t offset; /* of the target in `struct fields` */
    double min, max, neutral;
    const char *alias;
    const char *neutral_json; /* for read_unimplemented: the one value that is let through, or NULL for none */
};

/* field_scalars.c. These take the row's range and neutral value. */
field_reader read_boolean, read_integer, read_real;
/* The target is a `struct str`, of at most `max` bytes. */
field_reader read_string;
field_reader read_object, read_unimplemented;
field_reader read_model, read_best_of, read_temperature, read_top_k, read_seed, read_min_tokens;
field_reader read_logprob_count, read_logprobs_mode;

/* field_lists.c */
/* The target is a `struct token_list`, of `min` to `max` ids. */
field_reader read_token_ids;
field_reader read_stops, read_bad_words, read_logit_bias;
field_reader read_prompts, read_negative_prompt, read_text_to_tokenize, read_tokens_to_detokenize;

/* field_constraints.c and field_processors.c */
field_reader read_response_format, read_schema_constraint, read_object_constraint;
field_reader read_regex_constraint, read_choice_constraint;
field_reader read_processors;

/* False. The message is the field's name and then `format`. */
#define fail_field(reading, format, ...)                                                                               \
    fail_param((reading)->error, (reading)->name, "'%s' " format, (reading)->name, ##__VA_ARGS__)
