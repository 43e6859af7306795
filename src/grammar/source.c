#include "grammar/source.h"

#include "grammar/automata/gbnf.h"
#include "grammar/automata/regex.h"
#include "grammar/schema/schema.h"

/* A document may have whitespace before it, but none after. */
static int32_t rule_of_document(struct rule_builder *builder, const json_t *schema, struct schema_options options)
{
    int32_t space = options.is_compact ? RULE_EMPTY : rule_of_leading_whitespace(builder);
    return rule_sequence(builder, space, rule_of_schema(builder, schema, options, NULL));
}

static int32_t rule_of_any_object(struct rule_builder *builder, struct schema_options options)
{
    json_t *schema = json_pack("{ss}", "type", "object");
    if (!schema)
        work_fail_no_memory(builder->budget);
    int32_t root = rule_of_document(builder, schema, options);
    json_decref(schema);
    return root;
}

static int32_t rule_of_regex(struct rule_builder *builder, const json_t *source)
{
    if (!json_is_string(source))
        work_fail(builder->budget, "a regular expression must be a string");
    return rule_spellable(builder, regex_compile(builder->budget, json_to_str(source), REGEX_WHOLE), ANY_LENGTH);
}

static int32_t rule_of_choice(struct rule_builder *builder, const json_t *source)
{
    str_vector texts = {0};
    for (size_t i = 0; json_is_string(json_array_get(source, i)); i++)
        (void)vector_push(builder->budget, texts, json_to_str(json_array_get(source, i)));
    if (texts.count == 0 || (size_t)texts.count != json_array_size(source))
        work_fail(builder->budget, "the choices must be a list of at least one string");
    return rule_spellable(builder, automaton_of_texts(builder->budget, texts.at, texts.count), ANY_LENGTH);
}

static int32_t rule_of_source(struct rule_builder *builder, enum grammar_kind kind, const json_t *source,
                              struct schema_options options)
{
    switch (kind) {
    case GRAMMAR_JSON_SCHEMA:
        return rule_of_document(builder, source, options);
    case GRAMMAR_JSON_OBJECT:
        return rule_of_any_object(builder, options);
    case GRAMMAR_REGEX:
        return rule_of_regex(builder, source);
    case GRAMMAR_CHOICE:
        return rule_of_choice(builder, source);
    case GRAMMAR_GBNF:
        if (!json_is_string(source))
            work_fail(builder->budget, "a grammar must be a string");
        return rule_of_gbnf(builder, json_to_str(source));
    }
    return RULE_NOTHING;
}

static int32_t rule_of_schema_part(struct rule_builder *builder, const struct composition *composition,
                                   const struct part *part, const int32_t *rules)
{
    if (!part->first)
        return rule_of_schema(builder, part->source, composition->schema_options, NULL);
    struct member_syntax syntax;
    memcpy(&syntax, composition_part(composition, part->first)->text.data, sizeof syntax);
    int32_t *const parts[] = {
        &syntax.open,        &syntax.separator, &syntax.close,         &syntax.before_name,  &syntax.after_name,
        &syntax.after_value, &syntax.names,     &syntax.before_string, &syntax.after_string, &syntax.before_other,
    };
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        *parts[i] = rules[*parts[i]];
    syntax.strings = syntax.strings ? rules[syntax.strings] : 0;
    return rule_of_schema(builder, part->source, composition->schema_options, &syntax);
}

static int32_t rule_of_part(struct rule_builder *builder, const struct composition *composition,
                            const struct part *part, const int32_t *rules)
{
    struct work_budget *budget = builder->budget;
    switch (part->kind) {
    case PART_LITERAL:
        return rule_literal(builder, part->text, SPELT_RAW);
    case PART_TOKEN:
        return rule_token(builder, part->first);
    case PART_MEMBER_SYNTAX:
        return RULE_NOTHING;
    case PART_REGEX:
        return rule_text(builder, regex_compile(budget, part->text, REGEX_WHOLE), ANY_LENGTH, SPELT_RAW);
    case PART_ALL_BUT: {
        const struct automaton *all = automaton_of_set(budget, builder->spellable);
        const struct automaton *unwanted = regex_compile(budget, part->text, REGEX_WHOLE);
        const struct automaton *rest = automaton_combine(budget, all, AUTOMATON_FIRST_ONLY, unwanted);
        return rule_text(builder, rest, ANY_LENGTH, SPELT_RAW);
    }
    case PART_SCHEMA: {
        int32_t rule = rule_of_schema_part(builder, composition, part, rules);
        if (budget->failed)
            error_prepend(budget->error, "%s", part->text.data);
        return rule;
    }
    case PART_CONSTRAINT:
        return rule_of_source(builder, part->source_kind, part->source, composition->constraint_options);
    case PART_SEQUENCE:
        return rule_sequence(builder, rules[part->first], rules[part->second]);
    case PART_CHOICE:
        return rule_either(builder, rules[part->first], rules[part->second]);
    case PART_REPETITION:
        return rule_repeat(builder, rules[part->first], ANY_LENGTH);
    }
    return RULE_NOTHING;
}

int32_t rule_of_composition(struct rule_builder *builder, const struct composition *composition, int32_t root)
{
    int32_t count = composition_count(composition);
    int32_t *rules = work_alloc(builder->budget, (size_t)count, sizeof *rules);
    if (!rules)
        return RULE_NOTHING;
    rules[PART_NOTHING] = RULE_NOTHING;
    rules[PART_EMPTY] = RULE_EMPTY;
    for (int32_t number = FIRST_MADE_PART; number < count && !builder->budget->failed; number++)
        rules[number] = rule_of_part(builder, composition, composition_part(composition, number), rules);
    return builder->budget->failed ? RULE_NOTHING : rules[root];
}
