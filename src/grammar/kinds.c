/* The rules for each kind of constraint. */
#include "grammar/compiler.h"

#include "grammar/regex.h"
#include "grammar/schema.h"

/* Whitespace may come before the value, as a model would write it, but none after, so that the value ends the text. */
static int32_t write_schema(struct rule_builder *builder, const struct token_index *index, const json_t *source,
                            const char **suspect)
{
    (void)index;
    int32_t space = rule_of_whitespace(builder);
    return rule_sequence(builder, space, rule_of_schema(builder, source, suspect));
}

static int32_t write_object(struct rule_builder *builder, const struct token_index *index, const json_t *source,
                            const char **suspect)
{
    (void)source;
    json_t *schema = json_pack("{ss}", "type", "object");
    if (!schema)
        effort_fail_no_memory(builder->effort);
    int32_t root = write_schema(builder, index, schema, suspect);
    json_decref(schema);
    return root;
}

/* Raw text has no escapes, so a character that no token can write would be a dead end. */
static int32_t write_raw(struct rule_builder *builder, const struct token_index *index, const struct automaton *texts)
{
    const struct automaton *spellable = automaton_of_set(builder->effort, index->spellable);
    return rule_text(builder, automaton_combine(builder->effort, texts, AUTOMATON_BOTH, spellable), ANY_LENGTH,
                     SPELT_RAW);
}

static int32_t write_regex(struct rule_builder *builder, const struct token_index *index, const json_t *source,
                           const char **suspect)
{
    (void)suspect;
    if (!json_is_string(source))
        effort_fail(builder->effort, "a regular expression must be a string");
    return write_raw(builder, index, regex_compile(builder->effort, json_to_str(source), REGEX_WHOLE));
}

static int32_t write_choice(struct rule_builder *builder, const struct token_index *index, const json_t *source,
                            const char **suspect)
{
    (void)suspect;
    str_vector texts = {0};
    for (size_t i = 0; json_is_string(json_array_get(source, i)); i++)
        (void)vector_push(builder->effort, texts, json_to_str(json_array_get(source, i)));
    if (texts.count == 0 || (size_t)texts.count != json_array_size(source))
        effort_fail(builder->effort, "the choices must be a list of at least one string");
    return write_raw(builder, index, automaton_of_texts(builder->effort, texts.at, texts.count));
}

struct grammar *grammar_compile(struct grammar_compiler *compiler, enum grammar_kind kind, const json_t *source,
                                struct error *error)
{
    static rule_writer *const writers[] = {[GRAMMAR_JSON_SCHEMA] = write_schema,
                                           [GRAMMAR_JSON_OBJECT] = write_object,
                                           [GRAMMAR_REGEX] = write_regex,
                                           [GRAMMAR_CHOICE] = write_choice};
    return grammar_compile_with(compiler, writers[kind], source, error);
}
