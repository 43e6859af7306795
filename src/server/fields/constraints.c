#include "server/fields/constraints.h"

#include "server/fields/bounds.h"
#include "server/fields/scalars.h"

static bool ask(const struct field_reading *reading, enum grammar_kind kind, const json_t *source)
{
    struct constraints *constraints = reading->target;
    if (constraints->count < (int32_t)COUNT_OF(constraints->asked))
        constraints->asked[constraints->count++] =
            (struct constraint){.reading = *reading, .kind = kind, .source = source};
    return true;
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
    return ask(reading, GRAMMAR_JSON_SCHEMA, schema);
}

bool read_response_format(const struct field_reading *reading)
{
    return read_format(reading, json_member(reading->value, "json_schema"), "json_schema.schema");
}

bool read_text_format(const struct field_reading *reading)
{
    return read_format(reading, reading->value, "schema");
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

bool constraint_compile(struct constraint *constraint, struct sampling_params *sampling)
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
    struct grammar *grammar = grammar_compile(compiler, constraint->kind, constraint->source, reading->error);
    return constraint_set_grammar(reading, grammar, sampling);
}
