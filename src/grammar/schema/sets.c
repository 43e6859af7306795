/* The items of an array with `uniqueItems`. No grammar can say that they differ, so the matcher remembers them, by the
 * two means that it has for objects. Listed values are optional members (struct members), each of which comes once.
 * Strings, and numbers in a form that has one spelling for each, are runs of distinct texts (rule_distinct).
 *
 * A run is also one member, so that kinds can mix. It then counts as one item, which is right only where the array has
 * no maximum and needs at most one. */
#include "grammar/schema/translation.h"

#include "grammar/schema/cases.h"

struct listed {
    const json_t *value;
    int32_t rule;
};

struct set {
    struct translation *translation;
    term_lists cases;
    unsigned free_types; /* of which some case allows more than a list */
    VECTOR(struct listed) listed;
};

/* The values that a case lists, which may be one array or object. */
static struct candidates list_values(const struct schema_graph *graph, int_vector terms)
{
    int32_t position = terms_find(terms, TERM_VALUE, TERM_VALUE);
    if (position < 0)
        return terms_candidates(graph, terms);
    return (struct candidates){.position = position, .count = 1, .only = term_part(graph, terms.at[position]).json};
}

/* Unless it is of a kind that is free, and so has its place there. */
static void add_listed(struct set *set, int_vector terms, int32_t position, const json_t *value)
{
    struct translation *translation = set->translation;
    unsigned kind = json_is_number(value) ? TYPE_NUMBER : json_type_of(value);
    if (kind & set->free_types & ~(unsigned)(TYPE_NULL | TYPE_BOOLEAN))
        return;
    terms = terms_without(&translation->graph, terms, position);
    terms_add(&translation->graph, &terms, TERM_VALUE, value);
    int32_t rule = translate(translation, terms), i = 0;
    while (i < set->listed.count && !json_is_same(translation->budget, value, set->listed.at[i].value))
        i++;
    if (i < set->listed.count)
        set->listed.at[i].rule = rule_either(translation->builder, set->listed.at[i].rule, rule);
    else
        (void)vector_push(translation->budget, set->listed, (struct listed){value, rule});
}

static void find_listed(struct set *set, int_vector terms)
{
    struct schema_graph *graph = &set->translation->graph;
    const json_t *words[] = {json_null(), json_true(), json_false()};
    struct candidates values = list_values(graph, terms);
    for (size_t i = 0; i < values.count && !graph->budget->failed; i++)
        add_listed(set, terms, values.position, candidate_at(values, i));
    for (size_t i = 0; values.position < 0 && i < COUNT_OF(words); i++)
        if (terms_facts(graph, terms).types & json_type_of(words[i]))
            add_listed(set, terms, -1, words[i]);
}

static int32_t translate_string_run(const struct set *set, struct limits count)
{
    struct translation *translation = set->translation;
    struct rule_builder *builder = translation->builder;
    struct work_budget *budget = translation->budget;
    const struct automaton *all = NULL;
    struct limits length = ANY_LENGTH;
    for (int32_t i = 0; i < set->cases.count && set->free_types & TYPE_STRING; i++) {
        struct facts facts = terms_facts(&translation->graph, set->cases.at[i]);
        if (!(facts.types & TYPE_STRING))
            continue;
        const struct automaton *strings = translate_strings(translation, set->cases.at[i], &facts);
        if (all && (length.min != facts.length.min || length.max != facts.length.max)) {
            all = automaton_limit_length(budget, all, length);
            strings = automaton_limit_length(budget, strings, facts.length);
            facts.length = ANY_LENGTH;
        }
        all = all ? automaton_combine(budget, all, AUTOMATON_EITHER, strings) : strings;
        length = facts.length;
    }
    int32_t text = rule_text(builder, all, length, all == translation->anything ? SPELT_JSON : SPELT_PLAINLY);
    int32_t between = rule_sequence(builder, translation->space, translation->comma_and_quote);
    return RULE_CHAIN(builder, translation->quote, rule_distinct(builder, text, count, between), translation->space);
}

static int32_t translate_number_run(const struct set *set, struct limits count, enum number_style style)
{
    struct translation *translation = set->translation;
    struct rule_builder *builder = translation->builder;
    const struct automaton *all = NULL;
    for (int32_t i = 0; i < set->cases.count && set->free_types & TYPE_NUMBER; i++) {
        struct facts facts = terms_facts(&translation->graph, set->cases.at[i]);
        if (!(facts.types & TYPE_NUMBER))
            continue;
        const struct automaton *numbers = translate_plain_numbers(translation, set->cases.at[i], &facts, style);
        all = all ? automaton_combine(translation->budget, all, AUTOMATON_EITHER, numbers) : numbers;
    }
    struct limits length = {0, set->free_types & TYPE_FRACTION ? MAX_PLAIN_LENGTH : MAX_NUMBER_LENGTH};
    int32_t text = rule_text(builder, all, length, SPELT_RAW);
    int32_t between = rule_sequence(builder, translation->space, translation->comma);
    return rule_sequence(builder, rule_distinct(builder, text, count, between), translation->space);
}

/* One item, since nothing tells two apart. */
static int32_t translate_container(const struct set *set, int_vector item)
{
    struct translation *translation = set->translation;
    struct claim claim = {.kind = CLAIM_TYPE, .types = set->free_types & (TYPE_ARRAY | TYPE_OBJECT)};
    if (!claim.types)
        return RULE_NOTHING;
    item = terms_without(&translation->graph, item, -1);
    terms_add_claim(&translation->graph, &item, claim);
    return rule_sequence(translation->builder, translate(translation, item), translation->space);
}

int32_t translate_set(struct translation *translation, int_vector item, struct limits n_items, const char *path)
{
    struct schema_graph *graph = &translation->graph;
    struct rule_builder *builder = translation->builder;
    struct work_budget *budget = translation->budget;
    struct set set = {.translation = translation, .cases = terms_cases(graph, item)};
    for (int32_t i = 0; i < set.cases.count; i++)
        if (list_values(graph, set.cases.at[i]).position < 0)
            set.free_types |= terms_facts(graph, set.cases.at[i]).types;
    if (set.free_types & (TYPE_ARRAY | TYPE_OBJECT) && !(set.free_types & (TYPE_STRING | TYPE_NUMBER)))
        work_fail(budget, "'uniqueItems' at %s cannot be enforced on arrays or objects", path);
    if (set.free_types & TYPE_STRING && translation->syntax && translation->syntax->values == VALUES_QUOTED)
        work_fail(budget, "'uniqueItems' at %s cannot be enforced on free strings in this model's calls", path);
    if (n_items.min > MAX_DISTINCT_TEXTS)
        work_fail(budget, "'uniqueItems' at %s cannot be enforced on more than %d items", path, MAX_DISTINCT_TEXTS);
    for (int32_t i = 0; i < set.cases.count; i++)
        find_listed(&set, set.cases.at[i]);

    struct limits in_run = {MAX(n_items.min, 1), n_items.max};
    int32_t strings = translate_string_run(&set, in_run),
            numbers = translate_number_run(&set, in_run, NUMBERS_SHORTEST);
    if (set.free_types & TYPE_FRACTION)
        numbers = rule_either(builder, numbers, translate_number_run(&set, in_run, NUMBERS_POINTED));

    int_vector optional = {0}, fillers = {0};
    for (int32_t i = 0; i < set.listed.count; i++)
        (void)vector_push(budget, optional, rule_sequence(builder, set.listed.at[i].rule, translation->space));
    (void)vector_push(budget, optional, translate_container(&set, item));
    bool mixes = n_items.min <= 1 && n_items.max == NO_LIMIT;
    (void)vector_push(budget, optional, mixes ? strings : RULE_NOTHING);
    (void)vector_push(budget, optional, mixes ? numbers : RULE_NOTHING);
    for (int32_t n = 0; n < n_items.min && n <= optional.count; n++)
        (void)vector_push(budget, fillers, RULE_NOTHING);
    struct members members = {
        .optional = {optional.at, optional.count},
        .other = RULE_NOTHING,
        .fillers = {fillers.at, fillers.count},
        .before_first = RULE_EMPTY,
        .before_next = translation->comma,
        .count = n_items,
    };
    int32_t runs = mixes ? RULE_NOTHING : rule_either(builder, strings, numbers);
    return rule_either(builder, rule_members(builder, members), runs);
}
