/* A row of the field table, and the readers that rows name. */
#pragma once

#include "server/fields/fields.h"

enum tool_mode { TOOLS_AUTO, TOOLS_REQUIRED, TOOLS_NAMED };

/* What rows leave for later ones. It lasts only while the body is read. */
struct field_draft {
    struct arena arena;
    enum grammar_kind constraint_kind; /* these two made `sampling.grammar`, if there is one */
    const json_t *constraint;

    json_t *tools;    /* for the prompt, in chat's shape, or NULL */
    json_t *callable; /* from name to function, or NULL if no tool may be called */
    enum tool_mode tool_mode;
    json_t *variables; /* for the template */
};

/* One field of one body. */
struct field_reading {
    const struct field_context *context;
    const json_t *body;
    const struct field *field;
    const char *name;      /* as the body spelt it */
    const json_t *value;   /* NULL where absent or null */
    void *target;          /* the member of `fields` that the row names */
    struct fields *fields; /* filled as far as the row before */
    struct field_draft *draft;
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
/* These only check the type. An object's members are rows of their own; a map's are not. */
field_reader read_object, read_map, read_switch, read_text;
field_reader read_unimplemented;
field_reader read_model, read_best_of, read_temperature, read_top_k, read_seed, read_min_tokens;
field_reader read_logprob_count, read_top_logprobs, read_logprobs_mode;

/* field_lists.c */
/* The target is a `struct token_list`, of `min` to `max` ids. */
field_reader read_token_ids;
field_reader read_stops, read_bad_words, read_logit_bias;
field_reader read_prompts, read_negative_prompt, read_text_to_tokenize, read_tokens_to_detokenize;

/* field_constraints.c and field_processors.c */
field_reader read_response_format, read_text_format, read_schema_constraint, read_object_constraint;
field_reader read_regex_constraint, read_choice_constraint;
field_reader read_processors;

/* chat/ and responses/ */
field_reader read_tools, read_flat_tools, read_tool_choice;
field_reader read_template_variables, read_reasoning_effort;
field_reader read_messages, read_negative_messages, read_messages_to_tokenize;
field_reader read_input, read_stored_state;

/* Hands a new value to the draft. NULL, with the error filled, if it is NULL or memory runs out. */
json_t *field_keep(const struct field_reading *reading, json_t *value);
/* Moves ids from the heap to the arena. */
bool field_keep_tokens(const struct field_reading *reading, struct token_list encoded, struct token_list *tokens);
/* False. Makes the error at hand this field's: `param` is the body's own key, also for "structured_outputs.json". */
bool field_blame(const struct field_reading *reading);
/* Makes a compiler's result the request's grammar, in place of any that it has. */
bool field_set_grammar(const struct field_reading *reading, struct grammar *grammar);

/* False. The message is the field's name and then `format`. */
#define fail_field(reading, format, ...)                                                                               \
    fail_param((reading)->error, (reading)->name, "'%s' " format, (reading)->name, ##__VA_ARGS__)
