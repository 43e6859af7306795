/* Rules for objects. Each property becomes a member, from just inside its name to the whitespace after its value. The
 * matcher keeps their order and count (struct members), since rules for every order would be exponentially many. */
#include "grammar/schema/translation.h"

#include "grammar/schema/names.h"
#include "grammar/schema/types.h"

/* Undeclared properties whose values have one schema. A value runs from the end of its name. */
struct other {
    int32_t name, value;
};

struct object {
    struct translation *translation;
    const struct member_syntax *syntax; /* NULL for JSON */
    struct limits count;
    int32_t open, close;
    int32_t before_first, before_next; /* what leads into a name */
    VECTOR(struct other) others;
};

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
        /* The reader's survey of types follows no condition. It would take any other type for a string. */
        if (translation->graph.has_conditions && position.types != ALL_TYPES)
            terms_add_claim(&translation->graph, &terms,
                            (struct claim){.kind = CLAIM_TYPE, .types = position.types | TYPE_STRING});
    }
    return RULE_CHAIN(translation->builder, syntax->after_name, translate_at(translation, terms, position),
                      syntax->after_value);
}

static bool needs_other(const struct schema_graph *graph, int_vector terms)
{
    for (int32_t i = 0; i < terms.count; i++) {
        const struct claim *claim = term_claim(graph, terms.at[i]);
        if (claim && (claim->kind == CLAIM_OTHER_VALUE || claim->kind == CLAIM_OTHER_NAME))
            return true;
    }
    return false;
}

/* Whether names that are neither declared nor matched by a pattern are left out. The terms are all that applies to the
 * object, so `allOf`, `$ref` and the chosen branches declare names together. Closing only narrows what is written:
 * proofs about `oneOf` keep the meaning that a validator will use. */
static bool is_closed(const struct object *object, int_vector terms, property_list declared)
{
    const struct schema_graph *graph = &object->translation->graph;
    bool has_properties = false, allows_others = false;
    int32_t n_schemas = 0;
    for (int32_t i = 0; i < terms.count; i++) {
        n_schemas += term_kind(terms.at[i]) == TERM_KEYWORDS;
        has_properties |= term_keyword(graph, terms.at[i], "properties") != NULL;
        allows_others |= term_keyword(graph, terms.at[i], "additionalProperties") != NULL;
    }
    if (has_properties || allows_others)
        return object->translation->options.closes_objects && !allows_others && object->count.min <= declared.count;
    /* This is how Pydantic writes a dict whose keys have a pattern, and it refuses any other key. */
    bool stands_alone = n_schemas == 1 && !needs_other(graph, terms);
    json_t *patterns = stands_alone ? (json_t *)term_keyword(graph, terms.at[0], "patternProperties") : NULL;
    return json_object_size(patterns) == 1 && !json_is_false(json_object_iter_value(json_object_iter(patterns))) &&
           schema_types(term_keyword(graph, terms.at[0], "type")) == TYPE_OBJECT;
}

static void translate_others(struct object *object, int_vector terms, names_list list, property_list declared)
{
    struct translation *translation = object->translation;
    struct schema_graph *graph = &translation->graph;
    struct work_budget *budget = translation->budget;
    int_vector unmatched = terms_of_property(graph, terms, (struct key){0});
    list = names_divide(translation, terms, list,
                        terms_facts(graph, unmatched).types && !is_closed(object, terms, declared));
    if (list.count == 0)
        return;
    str_vector taken = {0};
    for (int32_t i = 0; i < declared.count; i++)
        (void)vector_push(budget, taken, declared.at[i].name);
    /* A reader would give these the types that they have in another branch. */
    json_t *typed = object->syntax ? translation->property_types : NULL;
    for (void *at = json_object_iter(typed); at; at = json_object_iter_next(typed, at))
        (void)vector_push(budget, taken, str_from(json_object_iter_key(at)));
    const struct automaton *taken_names = automaton_of_texts(budget, taken.at, taken.count);
    for (int32_t i = 0; i < list.count; i++) {
        struct names names = list.at[i];
        int_vector value = names.patterns.count
                               ? terms_of_property(graph, terms, (struct key){.patterns = names.patterns})
                               : unmatched;
        const struct automaton *free_names =
            automaton_combine(budget, names.automaton, AUTOMATON_FIRST_ONLY, taken_names);
        struct other other = {.name = rule_text(translation->builder, free_names, names.length,
                                                object->syntax ? SPELT_RAW : SPELT_PLAINLY)};
        other.value = translate_value(object, OTHER_PROPERTIES, value);
        if (other.name != RULE_NOTHING)
            (void)vector_push(budget, object->others, other);
    }
}

/* A run of undeclared properties. A parser keeps one of two equal names, so those that minProperties depends on must
 * differ. */
static int32_t fill_with_others(const struct object *object, int32_t n_needed)
{
    struct rule_builder *builder = object->translation->builder;
    int32_t rule = RULE_NOTHING;
    for (int32_t i = 0; i < object->others.count; i++) {
        struct other other = object->others.at[i];
        if (n_needed > 1 && object->syntax)
            work_fail(builder->budget,
                      "'minProperties' cannot be enforced with undeclared names in this model's calls");
        if (n_needed > MAX_DISTINCT_TEXTS)
            work_fail(builder->budget, "'minProperties' cannot be enforced above %d", MAX_DISTINCT_TEXTS);
        if (n_needed > 1)
            other.name = rule_distinct(builder, other.name, (struct limits){n_needed, n_needed},
                                       rule_sequence(builder, other.value, object->before_next));
        rule = rule_either(builder, rule, rule_sequence(builder, other.name, other.value));
    }
    return rule;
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
    names_list names = names_allowed(translation, terms, false);
    property_list declared = terms_names(&translation->graph, terms);
    bool has_witness = needs_other(&translation->graph, terms);
    translate_others(object, terms, has_witness ? names_allowed(translation, terms, true) : names, declared);

    int_vector required = {0}, optional = {0}, fillers = {0};
    for (int32_t i = 0; i < declared.count && !translation->budget->failed; i++) {
        struct str name = declared.at[i].name;
        int32_t key = names_have(names, name) ? translate_name(object, name) : RULE_NOTHING;
        int32_t value = translate_value(object, name.data,
                                        terms_of_property(&translation->graph, terms, (struct key){.name = name}));
        int_vector *list = declared.at[i].is_required ? &required : &optional;
        (void)vector_push(translation->budget, *list, rule_sequence(builder, key, value));
    }
    if (has_witness) { /* one more required member, which also meets the minimum */
        int32_t n_needed = MAX(object->count.min - required.count, 1);
        (void)vector_push(translation->budget, required, fill_with_others(object, n_needed));
        object->count = (struct limits){0, object->count.max - (object->count.max == NO_LIMIT ? 0 : n_needed - 1)};
    }
    for (int32_t n = required.count; n < object->count.min && n <= declared.count; n++)
        (void)vector_push(translation->budget, fillers, fill_with_others(object, object->count.min - n));
    struct members members = {
        .required = {required.at, required.count},
        .optional = {optional.at, optional.count},
        .other = fill_with_others(object, 1),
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
