/* Rules for objects. Declared properties come in their order, and any others after them. The rules are built from
 * the last property to the first, with one continuation for each number of properties that may have been written
 * before it, which is how minProperties and maxProperties are enforced. Without those keywords there is just one. */
#include "grammar/schema/translation.h"

#include "text/utf8.h"

/* The names that `propertyNames` allows. */
struct names {
    const struct automaton *automaton;
    struct limits length;
};

struct object {
    struct translation *translation;
    struct limits count;
    int32_t comma_and_quote;
    int32_t other_name, other_value; /* for undeclared properties; a value runs from the end of its name */
};

static struct names read_names(struct translation *translation, int_vector terms)
{
    struct schema_graph *graph = &translation->graph;
    int_vector name_terms = {0};
    for (int32_t i = 0; i < terms.count; i++)
        terms_add_schema(graph, &name_terms, term_keyword(graph, terms.at[i], "propertyNames"));
    int32_t branches = terms_find(name_terms, TERM_ANY_OF, TERM_ONE_OF);
    if (name_terms.at && branches >= 0)
        work_fail(translation->budget, "'propertyNames' cannot be enforced with the branches at %s",
                  term_part(graph, name_terms.at[branches]).path);
    struct facts facts = terms_facts(graph, name_terms);
    return (struct names){facts.types & TYPE_STRING ? translate_strings(translation, name_terms, &facts)
                                                    : automaton_of_texts(translation->budget, NULL, 0),
                          facts.length};
}

static bool names_have(struct names names, struct str name)
{
    int64_t length = (int64_t)utf8_count(name);
    return length >= names.length.min && length <= names.length.max && automaton_accepts(names.automaton, name);
}

static int32_t translate_value(struct translation *translation, int_vector terms)
{
    return RULE_CHAIN(translation->builder, translation->space, translation->colon, translate(translation, terms),
                      translation->space);
}

/* The terms are all that applies to the object, so `allOf`, `$ref` and the chosen branches declare names together.
 * Closing only narrows what is written: proofs about `oneOf` keep the meaning that a validator will use. */
static bool is_closed_by_option(const struct object *object, int_vector terms, property_list declared)
{
    const struct translation *translation = object->translation;
    bool has_properties = false, allows_others = object->count.min > declared.count;
    for (int32_t i = 0; i < terms.count; i++) {
        has_properties |= term_keyword(&translation->graph, terms.at[i], "properties") != NULL;
        allows_others |= term_keyword(&translation->graph, terms.at[i], "additionalProperties") != NULL;
    }
    return translation->options.closes_objects && has_properties && !allows_others;
}

static void translate_others(struct object *object, int_vector terms, struct names names, property_list declared)
{
    struct translation *translation = object->translation;
    struct work_budget *budget = translation->budget;
    int_vector value_terms = terms_of_property(&translation->graph, terms, (struct str){0});
    object->other_name = object->other_value = RULE_NOTHING;
    if (terms_facts(&translation->graph, value_terms).types == 0 || is_closed_by_option(object, terms, declared))
        return;
    str_vector taken = {0};
    for (int32_t i = 0; i < declared.count; i++)
        (void)vector_push(budget, taken, declared.at[i].name);
    const struct automaton *free_names = automaton_combine(budget, names.automaton, AUTOMATON_FIRST_ONLY,
                                                           automaton_of_texts(budget, taken.at, taken.count));
    object->other_name = rule_text(translation->builder, free_names, names.length, SPELT_PLAINLY);
    object->other_value = translate_value(translation, value_terms);
}

/* From just inside the first undeclared name to the closing brace. A parser keeps one of two equal names, so those
 * that minProperties depends on must differ. */
static int32_t finish_with_others(const struct object *object, int32_t n_before)
{
    struct rule_builder *builder = object->translation->builder;
    int32_t n_needed = MAX(object->count.min - n_before, 1);
    int32_t n_spare = object->count.max == NO_LIMIT ? NO_LIMIT : object->count.max - n_before - n_needed;
    if (n_spare < 0 || object->other_name == RULE_NOTHING)
        return RULE_NOTHING;
    if (n_needed > MAX_DISTINCT_TEXTS)
        work_fail(builder->budget, "'minProperties' cannot be enforced above %d", MAX_DISTINCT_TEXTS);
    int32_t between = rule_sequence(builder, object->other_value, object->comma_and_quote);
    int32_t another = RULE_CHAIN(builder, object->comma_and_quote, object->other_name, object->other_value);
    return RULE_CHAIN(builder, rule_distinct(builder, object->other_name, n_needed, between), object->other_value,
                      rule_repeat(builder, another, (struct limits){0, n_spare}), object->translation->close_object);
}

/* The two ways on from a place in the list of declared properties, with some number of properties written. */
struct continuation {
    int32_t name;  /* from just inside the next name */
    int32_t close; /* the closing brace, if the object may end here */
};

static int32_t after_value(const struct object *object, struct continuation next)
{
    struct rule_builder *builder = object->translation->builder;
    return rule_either(builder, rule_sequence(builder, object->comma_and_quote, next.name), next.close);
}

/* Puts a property before those that `continuations` covers. The last of `continuations` stands for any larger count, if
 * one is legal. */
static void prepend_property(const struct object *object, struct continuation *continuations, int32_t n_continuations,
                             int32_t member, bool is_required)
{
    struct rule_builder *builder = object->translation->builder;
    for (int32_t n = 0; n < n_continuations && work_spend(builder->budget, 1); n++) {
        int32_t rest =
            n < object->count.max ? after_value(object, continuations[MIN(n + 1, n_continuations - 1)]) : RULE_NOTHING;
        int32_t written = rule_sequence(builder, member, rest);
        continuations[n] = is_required ? (struct continuation){written, RULE_NOTHING}
                                       : (struct continuation){rule_either(builder, written, continuations[n].name),
                                                               continuations[n].close};
    }
}

int32_t translate_object(struct translation *translation, int_vector terms, struct limits n_properties)
{
    struct rule_builder *builder = translation->builder;
    struct object object = {.translation = translation,
                            .count = n_properties,
                            .comma_and_quote = rule_sequence(builder, translation->comma, translation->quote)};
    struct names names = read_names(translation, terms);
    property_list declared = terms_names(&translation->graph, terms);
    translate_others(&object, terms, names, declared);

    int32_t n_continuations =
        MIN(n_properties.max == NO_LIMIT ? n_properties.min : n_properties.max, declared.count) + 1;
    struct continuation *continuations =
        work_alloc(translation->budget, (size_t)n_continuations, sizeof *continuations);
    if (!continuations || n_properties.min > n_properties.max)
        return RULE_NOTHING;
    for (int32_t n = 0; n < n_continuations; n++)
        continuations[n] = (struct continuation){finish_with_others(&object, n),
                                                 n >= n_properties.min ? translation->close_object : RULE_NOTHING};
    for (int32_t i = declared.count - 1; i >= 0 && !translation->budget->failed; i--) {
        struct str name = declared.at[i].name;
        int32_t key = names_have(names, name) ? rule_literal(builder, name, SPELT_PLAINLY) : RULE_NOTHING;
        int32_t value = translate_value(translation, terms_of_property(&translation->graph, terms, name));
        prepend_property(&object, continuations, n_continuations, rule_sequence(builder, key, value),
                         declared.at[i].is_required);
    }
    int32_t inside =
        rule_either(builder, rule_sequence(builder, translation->quote, continuations[0].name), continuations[0].close);
    return rule_sequence(builder, translation->open_object, inside);
}
