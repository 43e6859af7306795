/* The fields that constrain a choice's text. Grammars are compiled here, on a worker. */
#pragma once

#include "server/fields/reading.h"

struct constraint {
    struct field_reading reading; /* of the field that asked for it */
    enum grammar_kind kind;
    const json_t *source;
    bool is_strict;
};

/* The first two that a body asks for: one to enforce, and one to refuse. */
struct constraints {
    struct constraint asked[2];
    int32_t count;
};

/* The target is a `struct constraints`. These compile nothing. */
field_reader read_response_format, read_text_format, read_grammar_constraint, read_optional_grammar;
field_reader read_schema_constraint, read_object_constraint, read_regex_constraint, read_choice_constraint;
/* The target is a `struct schema_options`. */
field_reader read_compactness, read_closedness;

struct schema_options constraint_options(const struct constraint *constraint, const struct fields *fields);
/* Makes it the request's grammar. A schema that came as text is left parsed. */
bool constraint_compile(struct constraint *constraint, struct fields *fields);
/* Makes a compiler's result the request's grammar, in place of any that it has. NULL is blamed on the field. */
bool constraint_set_grammar(const struct field_reading *reading, struct grammar *grammar,
                            struct sampling_params *sampling);
