#include "grammar/schema/names.h"

#include "grammar/schema/cases.h"
#include "text/utf8.h"

static const struct automaton *matching(struct schema_graph *graph, const struct automaton *names, struct str pattern)
{
    return automaton_combine(graph->budget, names, AUTOMATON_BOTH, schema_graph_regex(graph, pattern, REGEX_PATTERN));
}

/* Patterns seldom overlap, and a product that takes nothing away would still have more states. */
static const struct automaton *not_matching(struct schema_graph *graph, const struct automaton *names,
                                            struct str pattern)
{
    const struct automaton *wide = schema_graph_regex(graph, pattern, REGEX_WIDE_PATTERN);
    return automaton_is_empty(automaton_combine(graph->budget, names, AUTOMATON_BOTH, wide))
               ? names
               : automaton_combine(graph->budget, names, AUTOMATON_FIRST_ONLY, wide);
}

/* Those to which the keyword of a CLAIM_OTHER_VALUE applies. */
static const struct automaton *covered(struct schema_graph *graph, const struct automaton *names,
                                       const struct claim *claim)
{
    if (claim->name.data)
        return matching(graph, names, claim->name);
    json_t *properties = json_member(claim->owner, "properties");
    json_t *patterns = json_member(claim->owner, "patternProperties");
    str_vector declared = {0};
    for (void *at = json_object_iter(properties); at; at = json_object_iter_next(properties, at))
        (void)vector_push(graph->budget, declared, str_from(json_object_iter_key(at)));
    for (void *at = json_object_iter(patterns); at; at = json_object_iter_next(patterns, at))
        names = not_matching(graph, names, str_from(json_object_iter_key(at)));
    return automaton_combine(graph->budget, names, AUTOMATON_FIRST_ONLY,
                             automaton_of_texts(graph->budget, declared.at, declared.count));
}

names_list names_allowed(struct translation *translation, int_vector terms, bool are_undeclared)
{
    struct schema_graph *graph = &translation->graph;
    int_vector name_terms = {0};
    for (int32_t i = 0; i < terms.count; i++) {
        const struct claim *claim = term_claim(graph, terms.at[i]);
        terms_add_schema(graph, &name_terms, term_keyword(graph, terms.at[i], "propertyNames"));
        if (are_undeclared && claim && claim->kind == CLAIM_OTHER_NAME)
            terms_add(graph, &name_terms, claim->inner, claim->json);
    }
    term_lists cases = {&name_terms, 1, 1};
    if (terms_branch(name_terms)) {
        terms_add_claim(graph, &name_terms, (struct claim){.kind = CLAIM_TYPE, .types = TYPE_STRING});
        cases = terms_cases(graph, name_terms);
    }
    names_list list = {0};
    for (int32_t i = 0; i < cases.count; i++) {
        struct facts facts = terms_facts(graph, cases.at[i]);
        if (!(facts.types & TYPE_STRING))
            continue;
        const struct automaton *automaton = translate_strings(translation, cases.at[i], &facts);
        for (int32_t k = 0; are_undeclared && k < terms.count; k++) {
            const struct claim *claim = term_claim(graph, terms.at[k]);
            if (claim && claim->kind == CLAIM_OTHER_VALUE)
                automaton = covered(graph, automaton, claim);
        }
        if (is_respelt(translation, POSITION_ROOT))
            automaton = automaton_combine(graph->budget, automaton, AUTOMATON_BOTH,
                                          syntax_texts(translation, translation->syntax->names));
        if (automaton)
            (void)vector_push(graph->budget, list, (struct names){.automaton = automaton, .length = facts.length});
    }
    return list;
}

bool names_have(names_list list, struct str name)
{
    int64_t length = (int64_t)utf8_count(name);
    for (int32_t i = 0; i < list.count; i++)
        if (length >= list.at[i].length.min && length <= list.at[i].length.max &&
            automaton_accepts(list.at[i].automaton, name))
            return true;
    return false;
}

static names_list divide_by(struct schema_graph *graph, names_list list, struct str pattern, bool wants_unmatched)
{
    names_list parts = {0};
    for (int32_t i = 0; i < list.count && !graph->budget->failed; i++) {
        struct names outside = list.at[i];
        struct names inside = {.automaton = matching(graph, outside.automaton, pattern), .length = outside.length};
        for (int32_t k = 0; k <= outside.patterns.count; k++)
            (void)vector_push(graph->budget, inside.patterns,
                              k < outside.patterns.count ? outside.patterns.at[k] : pattern);
        if (!automaton_is_empty(inside.automaton))
            (void)vector_push(graph->budget, parts, inside);
        if (!wants_unmatched && outside.patterns.count == 0)
            continue;
        outside.automaton = not_matching(graph, outside.automaton, pattern);
        if (!automaton_is_empty(outside.automaton))
            (void)vector_push(graph->budget, parts, outside);
    }
    return parts;
}

names_list names_divide(struct translation *translation, int_vector terms, names_list list, bool wants_unmatched)
{
    struct schema_graph *graph = &translation->graph;
    struct intern_table patterns = {0};
    for (int32_t i = 0; i < terms.count; i++) {
        json_t *map = (json_t *)term_keyword(graph, terms.at[i], "patternProperties");
        for (void *at = json_object_iter(map); at; at = json_object_iter_next(map, at))
            intern(graph->budget, &patterns, json_object_iter_key(at), strlen(json_object_iter_key(at)));
    }
    for (int32_t i = 0; i < patterns.keys.count; i++) {
        struct str pattern = {patterns.keys.at[i].data, patterns.keys.at[i].size};
        list = divide_by(graph, list, pattern, wants_unmatched || i + 1 < patterns.keys.count);
    }
    return wants_unmatched || patterns.keys.count > 0 ? list : (names_list){0};
}
