/* Readers of the fields that constrain a choice's text. Grammars are compiled here, on a worker. */
#include "server/field_readers.h"

#include <stdio.h>

#include "server/bounds.h"

static void release_grammar(void *grammar)
{
    grammar_release(grammar);
}

/* Blames the error on the body's own key, also for "structured_outputs.json". */
static bool blame(const struct field_reading *reading)
{
    struct error *error = reading->error;
    snprintf(error->param, sizeof error->param, "%.*s", (int)strcspn(reading->name, "."), reading->name);
    return fail_within(error, "'%s'", reading->name);
}

static bool constrain(const struct field_reading *reading, enum grammar_kind kind, const json_t *source)
{
    struct sampling_params *sampling = &reading->fields->sampling;
    if (sampling->grammar)
        return fail_field(reading, "is a second constraint, and a request may have only one");
    sampling->grammar = grammar_compile(reading->context->engine->grammars, kind, source, reading->error);
    if (!sampling->grammar)
        return blame(reading);
    return arena_adopt(reading->arena, sampling->grammar, release_grammar) || fail_no_memory(reading->error);
}

/* As in vLLM, the schema may come as a string of JSON. */
static bool constrain_by_schema(const struct field_reading *reading, const json_t *schema)
{
    if (!json_is_string(schema))
        return constrain(reading, GRAMMAR_JSON_SCHEMA, schema);
    json_t *parsed = json_input_parse(json_to_str(schema), MAX_BODY_VALUES, reading->error);
    bool constrained = parsed ? constrain(reading, GRAMMAR_JSON_SCHEMA, parsed) : blame(reading);
    json_decref(parsed);
    return constrained;
}

bool read_schema_constraint(const struct field_reading *reading)
{
    return !reading->value || constrain_by_schema(reading, reading->value);
}

bool read_object_constraint(const struct field_reading *reading)
{
    if (reading->value && !json_is_boolean(reading->value))
        return fail_field(reading, "must be true or false");
    return !json_is_true(reading->value) || constrain(reading, GRAMMAR_JSON_OBJECT, NULL);
}

bool read_regex_constraint(const struct field_reading *reading)
{
    return !reading->value || constrain(reading, GRAMMAR_REGEX, reading->value);
}

bool read_choice_constraint(const struct field_reading *reading)
{
    return !reading->value || constrain(reading, GRAMMAR_CHOICE, reading->value);
}

bool read_response_format(const struct field_reading *reading)
{
    struct str type = json_to_str(json_member(reading->value, "type"));
    if (!reading->value || str_equal(type, str_from("text")))
        return true;
    if (str_equal(type, str_from("json_object"))) {
        /* llama.cpp's clients put a schema here. */
        const json_t *schema = json_member(reading->value, "schema");
        return schema ? constrain_by_schema(reading, schema) : constrain(reading, GRAMMAR_JSON_OBJECT, NULL);
    }
    if (!str_equal(type, str_from("json_schema")))
        return fail_field(reading, "must be an object whose type is text, json_object or json_schema");
    const json_t *schema = json_member(json_member(reading->value, "json_schema"), "schema");
    if (!schema)
        return fail_field(reading, "of type json_schema must have the schema in json_schema.schema");
    return constrain_by_schema(reading, schema);
}
