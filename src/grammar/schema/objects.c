/* Rules for objects. Each property becomes a member, from just inside its name to the whitespace after its value. The
 * matcher keeps their order and count (struct members), since rules for every order would be exponentially many. */
#include "grammar/schema/translation.h"

#include "grammar/schema/types.h"
#include "text/utf8.h"

/* The names that `propertyNames` allows. */
struct names {
    const struct automaton *automaton;
    struct limits length;
};

struct object {
    struct translation *translation;
    const struct member_syntax *syntax; /* NULL for JSON */
    struct limits count;
    int32_t open, close;
    int32_t before_first, before_next; /* what leads into a name */
    int32_t other_name, other_value;   /* for undeclared properties; a value runs from the end of its name */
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
    const struct automaton *automaton = facts.types & TYPE_STRING ? translate_strings(translation, name_terms, &facts)
                                                                  : automaton_of_texts(translation->budget, NULL, 0);
    return (struct names){.automaton = automaton, .length = facts.length};
}

static bool names_have(struct names names, struct str name)
{
    int64_t length = (int64_t)utf8_count(name);
    return length >= names.length.min && length <= names.length.max && automaton_accepts(names.automaton, name);
}

/* `name` is terminated. */
static int32_t translate_value(const struct object *object, const char *name, int_vector terms)
{
    struct translation *translation = object->translation;
    const struct member_syntax *syntax = object->syntax;
    if (!syntax)
        return RULE_CHAIN(translation->builder, translation->space, translation->colon, translate(translation, terms),
                          translation->space);
    struct position position = {.kind = syntax->values >= VALUES_ANNOUNCED ? POSITION_MEMBER : POSITION_ANY};
    if (syntax->values == VALUES_BARE) {
        const json_t *types = json_object_get(translation->property_types, name);
        types = types ? types : json_object_get(translation->property_types, OTHER_PROPERTIES);
        position.types = types ? (unsigned)json_integer_value(types) : ALL_TYPES;
    }
    return RULE_CHAIN(translation->builder, syntax->after_name, translate_at(translation, terms, position),
                      syntax->after_value);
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
    /* A reader would give these the types that they have in another branch. */
    json_t *typed = object->syntax ? translation->property_types : NULL;
    for (void *at = json_object_iter(typed); at; at = json_object_iter_next(typed, at))
        (void)vector_push(budget, taken, str_from(json_object_iter_key(at)));
    const struct automaton *free_names = automaton_combine(budget, names.automaton, AUTOMATON_FIRST_ONLY,
                                                           automaton_of_texts(budget, taken.at, taken.count));
    object->other_name =
        rule_text(translation->builder, free_names, names.length, object->syntax ? SPELT_RAW : SPELT_PLAINLY);
    object->other_value = translate_value(object, OTHER_PROPERTIES, value_terms);
}

/* A parser keeps one of two equal names, so the undeclared ones that minProperties depends on must differ. */
static int32_t fill_with_others(const struct object *object, int32_t n_needed)
{
    struct rule_builder *builder = object->translation->builder;
    if (object->other_name == RULE_NOTHING)
        return RULE_NOTHING;
    if (n_needed > 1 && object->syntax)
        work_fail(builder->budget, "'minProperties' cannot be enforced with undeclared names in this model's calls");
    if (n_needed > MAX_DISTINCT_TEXTS)
        work_fail(builder->budget, "'minProperties' cannot be enforced above %d", MAX_DISTINCT_TEXTS);
    int32_t between = rule_sequence(builder, object->other_value, object->before_next);
    return rule_sequence(builder, rule_distinct(builder, object->other_name, n_needed, between), object->other_value);
}

/* The branches of a union often have the same names. With one rule for each name, they read it as one. */
static int32_t translate_name(const struct object *object, struct str name)
{
    struct translation *translation = object->translation;
    if (object->syntax)
        return rule_literal(translation->builder, name, SPELT_RAW);
    int32_t number = intern(translation->budget, &translation->names, name.data, name.length);
    if (number == translation->rule_of_name.count)
        (void)vector_push(translation->budget, translation->rule_of_name,
                          rule_literal(translation->builder, name, SPELT_PLAINLY));
    return translation->budget->failed ? RULE_NOTHING : translation->rule_of_name.at[number];
}

static int32_t translate_members(struct object *object, int_vector terms)
{
    struct translation *translation = object->translation;
    struct rule_builder *builder = translation->builder;
    struct names names = read_names(translation, terms);
    if (object->syntax)
        names.automaton = automaton_combine(translation->budget, names.automaton, AUTOMATON_BOTH,
                                            syntax_texts(translation, object->syntax->names));
    property_list declared = terms_names(&translation->graph, terms);
    translate_others(object, terms, names, declared);

    int_vector required = {0}, optional = {0}, fillers = {0};
    for (int32_t i = 0; i < declared.count && !translation->budget->failed; i++) {
        struct str name = declared.at[i].name;
        int32_t key = names_have(names, name) ? translate_name(object, name) : RULE_NOTHING;
        int32_t value = translate_value(object, name.data, terms_of_property(&translation->graph, terms, name));
        int_vector *list = declared.at[i].is_required ? &required : &optional;
        (void)vector_push(translation->budget, *list, rule_sequence(builder, key, value));
    }
    for (int32_t n = required.count; n < object->count.min && n <= declared.count; n++)
        (void)vector_push(translation->budget, fillers, fill_with_others(object, object->count.min - n));
    struct members members = {
        .required = {required.at, required.count},
        .optional = {optional.at, optional.count},
        .other = rule_sequence(builder, object->other_name, object->other_value),
        .fillers = {fillers.at, fillers.count},
        .before_first = object->before_first,
        .before_next = object->before_next,
        .count = object->count,
    };
    return rule_members(builder, members);
}

int32_t translate_object(struct translation *translation, int_vector terms, struct limits n_properties)
{
    struct object object = {
        .translation = translation,
        .count = n_properties,
        .open = translation->open_object,
        .close = translation->close_object,
        .before_first = translation->quote,
        .before_next = translation->comma_and_quote,
    };
    if (is_respelt(translation, POSITION_ROOT)) {
        const struct member_syntax *syntax = object.syntax = translation->syntax;
        object.open = syntax->open;
        object.close = syntax->close;
        object.before_first = syntax->before_name;
        object.before_next = rule_sequence(translation->builder, syntax->separator, syntax->before_name);
    }
    return RULE_CHAIN(translation->builder, object.open, translate_members(&object, terms), object.close);
}
