#include "server/fields/constraints.h"

#include "grammar/compose.h"
#include "server/fields/bounds.h"
#include "server/fields/scalars.h"

static bool record(struct constraint constraint)
{
    struct constraints *constraints = constraint.reading.target;
    if (constraints->count < (int32_t)COUNT_OF(constraints->asked))
        constraints->asked[constraints->count++] = constraint;
    return true;
}

static bool ask(const struct field_reading *reading, enum grammar_kind kind, const json_t *source)
{
    return record((struct constraint){.reading = *reading, .kind = kind, .source = source});
}

bool read_schema_constraint(const struct field_reading *reading)
{
    return !reading->value || ask(reading, GRAMMAR_JSON_SCHEMA, reading->value);
}

bool read_object_constraint(const struct field_reading *reading)
{
    return read_switch(reading) && (!json_is_true(reading->value) || ask(reading, GRAMMAR_JSON_OBJECT, NULL));
}

bool read_regex_constraint(const struct field_reading *reading)
{
    return !reading->value || ask(reading, GRAMMAR_REGEX, reading->value);
}

bool read_choice_constraint(const struct field_reading *reading)
{
    return !reading->value || ask(reading, GRAMMAR_CHOICE, reading->value);
}

bool read_grammar_constraint(const struct field_reading *reading)
{
    return !reading->value || ask(reading, GRAMMAR_GBNF, reading->value);
}

/* llama.cpp's clients send "" for none. */
bool read_optional_grammar(const struct field_reading *reading)
{
    return (json_is_string(reading->value) && json_string_length(reading->value) == 0) ||
           read_grammar_constraint(reading);
}

static bool read_format(const struct field_reading *reading, const json_t *holder, const char *schema_path)
{
    struct str type = json_to_str(json_member(reading->value, "type"));
    if (!reading->value || str_equal(type, str_from("text")))
        return true;
    if (str_equal(type, str_from("json_object"))) {
        /* llama.cpp's clients put a schema here. */
        const json_t *schema = json_member(reading->value, "schema");
        return schema ? ask(reading, GRAMMAR_JSON_SCHEMA, schema) : ask(reading, GRAMMAR_JSON_OBJECT, NULL);
    }
    if (!str_equal(type, str_from("json_schema")))
        return fail_field(reading, "must be an object whose type is text, json_object or json_schema");
    const json_t *schema = json_member(holder, "schema");
    if (!schema)
        return fail_field(reading, "of type json_schema must have the schema in %s", schema_path);
    return record((struct constraint){
        .reading = *reading,
        .kind = GRAMMAR_JSON_SCHEMA,
        .source = schema,
        .is_strict = json_is_true(json_member(holder, "strict")),
    });
}

bool read_response_format(const struct field_reading *reading)
{
    return read_format(reading, json_member(reading->value, "json_schema"), "json_schema.schema");
}

bool read_text_format(const struct field_reading *reading)
{
    return read_format(reading, reading->value, "schema");
}

bool read_compactness(const struct field_reading *reading)
{
    struct schema_options *options = reading->target;
    options->is_compact = reading->value ? json_is_true(reading->value) : reading->context->schema_options.is_compact;
    return read_switch(reading);
}

bool read_closedness(const struct field_reading *reading)
{
    struct schema_options *options = reading->target;
    options->closes_objects =
        reading->value ? json_is_true(reading->value) : reading->context->schema_options.closes_objects;
    return read_switch(reading);
}

struct schema_options constraint_options(const struct constraint *constraint, const struct fields *fields)
{
    struct schema_options options = fields->schema_options;
    options.closes_objects |= constraint->is_strict;
    return options;
}

static void release_grammar(void *grammar)
{
    grammar_release(grammar);
}

bool constraint_set_grammar(const struct field_reading *reading, struct grammar *grammar,
                            struct sampling_params *sampling)
{
    if (!grammar)
        return field_blame(reading);
    sampling->grammar = grammar;
    return arena_adopt_counted(reading->arena, grammar, release_grammar, grammar_size(grammar)) ||
           fail_no_memory(reading->error);
}

bool constraint_compile(struct constraint *constraint, struct fields *fields)
{
    const struct field_reading *reading = &constraint->reading;
    /* As in vLLM, the schema may come as a string of JSON. */
    if (constraint->kind == GRAMMAR_JSON_SCHEMA && json_is_string(constraint->source)) {
        json_t *parsed = json_input_parse(json_to_str(constraint->source), MAX_BODY_VALUES, reading->error);
        if (!parsed)
            return field_blame(reading);
        if (!(constraint->source = field_keep(reading, parsed)))
            return false;
    }
    struct grammar_compiler *compiler = reading->context->engine->grammars;
    struct composition composition = {.constraint_options = constraint_options(constraint, fields)};
    int32_t root = compose_constraint(&composition, constraint->kind, constraint->source);
    struct grammar *grammar = grammar_compile_composition(compiler, &composition, root, reading->error);
    composition_free(&composition);
    return constraint_set_grammar(reading, grammar, &fields->sampling);
}
