/* Readers of the fields that constrain a choice's text. Grammars are compiled here, on a worker. */
#include "server/fields/readers.h"

#include "server/fields/bounds.h"

static void release_grammar(void *grammar)
{
    grammar_release(grammar);
}

bool field_set_grammar(const struct field_reading *reading, struct grammar *grammar)
{
    if (!grammar)
        return field_blame(reading);
    reading->fields->sampling.grammar = grammar;
    return arena_adopt_counted(reading->arena, grammar, release_grammar, grammar_size(grammar)) ||
           fail_no_memory(reading->error);
}

static bool constrain(const struct field_reading *reading, enum grammar_kind kind, const json_t *source)
{
    if (reading->fields->sampling.grammar)
        return fail_field(reading, "is a second constraint, and a request may have only one");
    reading->draft->constraint_kind = kind;
    reading->draft->constraint = source;
    return field_set_grammar(reading,
                             grammar_compile(reading->context->engine->grammars, kind, source, reading->error));
}

/* As in vLLM, the schema may come as a string of JSON. */
static bool constrain_by_schema(const struct field_reading *reading, const json_t *schema)
{
    if (!json_is_string(schema))
        return constrain(reading, GRAMMAR_JSON_SCHEMA, schema);
    json_t *parsed = json_input_parse(json_to_str(schema), MAX_BODY_VALUES, reading->error);
    if (!parsed)
        return field_blame(reading);
    return field_keep(reading, parsed) && constrain(reading, GRAMMAR_JSON_SCHEMA, parsed);
}

bool read_schema_constraint(const struct field_reading *reading)
{
    return !reading->value || constrain_by_schema(reading, reading->value);
}

bool read_object_constraint(const struct field_reading *reading)
{
    return read_switch(reading) && (!json_is_true(reading->value) || constrain(reading, GRAMMAR_JSON_OBJECT, NULL));
}

bool read_regex_constraint(const struct field_reading *reading)
{
    return !reading->value || constrain(reading, GRAMMAR_REGEX, reading->value);
}

bool read_choice_constraint(const struct field_reading *reading)
{
    return !reading->value || constrain(reading, GRAMMAR_CHOICE, reading->value);
}

static bool read_format(const struct field_reading *reading, const json_t *holder, const char *schema_path)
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
    const json_t *schema = json_member(holder, "schema");
    if (!schema)
        return fail_field(reading, "of type json_schema must have the schema in %s", schema_path);
    return constrain_by_schema(reading, schema);
}

bool read_response_format(const struct field_reading *reading)
{
    return read_format(reading, json_member(reading->value, "json_schema"), "json_schema.schema");
}

bool read_text_format(const struct field_reading *reading)
{
    return read_format(reading, reading->value, "schema");
}
