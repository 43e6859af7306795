/* Translates a schema by a worklist. Each distinct list of terms (terms.h) gets one rule, which is declared when the
 * list is first met and defined when its turn comes. A recursive schema meets a list again and so becomes a
 * recursive rule, and a deep one takes no stack. A list's rule is the choice among its branches or cases, if any, and
 * otherwise among the types that it allows: scalars (scalars.c), arrays (arrays.c) and objects (objects.c). */
#include "grammar/schema/schema.h"

#include "grammar/schema/cases.h"
#include "grammar/schema/one_of.h"
#include "grammar/schema/translation.h"
#include "grammar/schema/types.h"

static int32_t rule_of_spaces(struct rule_builder *builder, int32_t most)
{
    char_set spaces = {0};
    for (const char *c = "\t\n\r "; *c; c++)
        char_set_add(builder->budget, &spaces, *c, *c);
    return rule_text(builder, automaton_of_set(builder->budget, spaces), (struct limits){0, most}, SPELT_RAW);
}

int32_t rule_of_leading_whitespace(struct rule_builder *builder)
{
    return rule_of_spaces(builder, MAX_LEADING_WHITESPACE);
}

int32_t translate(struct translation *translation, int_vector terms)
{
    int32_t list = intern_ints(translation->budget, &translation->term_lists, terms.at, terms.count);
    if (list == translation->rule_of_list.count)
        (void)vector_push(translation->budget, translation->rule_of_list, rule_declare(translation->builder));
    return translation->budget->failed ? RULE_NOTHING : translation->rule_of_list.at[list];
}

/* The position follows the terms in their list, as two numbers of which the last is negative. */
int32_t translate_at(struct translation *translation, int_vector terms, struct position position)
{
    if (position.kind == POSITION_ANY)
        return translate(translation, terms);
    int_vector key = {0};
    for (int32_t i = 0; i < terms.count; i++)
        (void)vector_push(translation->budget, key, terms.at[i]);
    (void)vector_push(translation->budget, key, (int32_t)position.types);
    (void)vector_push(translation->budget, key, -(int32_t)position.kind);
    return translate(translation, key);
}

/* Undoes that, and makes the value the one in hand. */
static int_vector take_up(struct translation *translation, int32_t list)
{
    struct ints key = interned_ints(&translation->term_lists, list);
    translation->position = (struct position){.kind = POSITION_ANY};
    if (key.count > 0 && key.at[key.count - 1] < 0) {
        key.count -= 2;
        translation->position = (struct position){.kind = -key.at[key.count + 1], .types = (unsigned)key.at[key.count]};
    }
    return (int_vector){(int32_t *)key.at, key.count, key.count};
}

static int32_t translate_choice(struct translation *translation, int_vector terms, int32_t term, size_t member)
{
    return translate_at(translation, terms_choose(&translation->graph, terms, term, member), translation->position);
}

static int32_t translate_any(struct translation *translation, term_lists lists)
{
    int32_t rule = RULE_NOTHING;
    for (int32_t i = 0; i < lists.count && !translation->budget->failed; i++)
        rule = rule_either(translation->builder, rule, translate_at(translation, lists.at[i], translation->position));
    return rule;
}

static int32_t translate_now(struct translation *translation, int_vector terms)
{
    struct schema_graph *graph = &translation->graph;
    struct rule_builder *builder = translation->builder;
    int32_t branches = terms_find(terms, TERM_ANY_OF, TERM_ONE_OF);
    if (branches >= 0)
        return translate_any(translation, terms_branches(graph, terms, branches));
    if (terms_branch(terms))
        return translate_any(translation, terms_cases(graph, terms));

    struct facts facts = terms_facts(graph, terms);
    struct candidates candidates = terms_candidates(graph, terms);
    int32_t rule = translate_scalars(translation, terms, &facts);
    if (candidates.position < 0 && facts.types & TYPE_ARRAY)
        rule = rule_either(builder, rule, translate_array(translation, terms, facts.n_items));
    if (candidates.position < 0 && facts.types & TYPE_OBJECT)
        rule = rule_either(builder, rule, translate_object(translation, terms, facts.n_properties));
    if (translation->position.kind == POSITION_MEMBER)
        rule = rule_sequence(builder, translation->syntax->before_other, rule);
    if (facts.types & TYPE_STRING)
        rule = rule_either(builder, rule, translate_string(translation, terms, facts));
    for (size_t i = 0; i < candidates.count && !translation->budget->failed; i++)
        if (!json_is_scalar(candidate_at(candidates, i)))
            rule = rule_either(builder, rule, translate_choice(translation, terms, candidates.position, i));
    return rule;
}

static int32_t punctuation(struct translation *translation, const char *mark, int32_t after)
{
    return rule_sequence(translation->builder, rule_literal(translation->builder, str_from(mark), SPELT_RAW), after);
}

static void make_shared_rules(struct translation *translation)
{
    int32_t space = translation->options.is_compact ? RULE_EMPTY : rule_of_spaces(translation->builder, MAX_WHITESPACE);
    translation->space = space;
    translation->quote = punctuation(translation, "\"", RULE_EMPTY);
    translation->comma = punctuation(translation, ",", space);
    translation->comma_and_quote = rule_sequence(translation->builder, translation->comma, translation->quote);
    translation->colon = punctuation(translation, ":", space);
    translation->open_array = punctuation(translation, "[", space);
    translation->close_array = punctuation(translation, "]", RULE_EMPTY);
    translation->open_object = punctuation(translation, "{", space);
    translation->close_object = punctuation(translation, "}", RULE_EMPTY);
    translation->anything = automaton_of_anything(translation->budget);
    translation->any_string = rule_text(translation->builder, translation->anything, ANY_LENGTH, SPELT_JSON);
}

int32_t rule_of_schema(struct rule_builder *builder, const json_t *schema, struct schema_options options,
                       const struct member_syntax *syntax)
{
    struct translation translation = {
        .budget = builder->budget, .builder = builder, .options = options, .syntax = syntax};
    if (!schema_graph_check(&translation.graph, builder->budget, schema))
        return RULE_NOTHING;
    if (syntax && syntax->values == VALUES_BARE && !(translation.property_types = schema_property_types(schema)))
        work_fail_no_memory(builder->budget);
    make_shared_rules(&translation);
    int_vector root_terms = {0};
    terms_add_schema(&translation.graph, &root_terms, schema);
    int32_t root =
        translate_at(&translation, root_terms, (struct position){.kind = syntax ? POSITION_ROOT : POSITION_ANY});
    for (int32_t list = 0; list < translation.rule_of_list.count && !builder->budget->failed; list++) {
        int_vector terms = take_up(&translation, list);
        int32_t rule = translate_now(&translation, terms);
        rule_define(builder, translation.rule_of_list.at[list], rule);
        if (rule == RULE_NOTHING && !builder->unsatisfiable_path && terms.count > 0 &&
            json_is_object(term_part(&translation.graph, terms.at[0]).json))
            builder->unsatisfiable_path = term_part(&translation.graph, terms.at[0]).path;
    }
    builder->is_narrowed |= translation.graph.has_conditions;
    json_decref(translation.property_types);
    return root;
}
