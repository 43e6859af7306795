/* A depth-first expansion, which replaces one branching term at a time and drops the lists that plainly allow nothing.
 * The cases may overlap, since the matcher follows them all at once; that is also why their number is limited.
 *
 *     if C then T else E        C and T  |  not C and E
 *     a depends on b            no a  |  b
 *     not S                     each way to fail S (failures.h), unless the other terms rule S out */
#include "grammar/schema/cases.h"

#include "grammar/schema/failures.h"
#include "grammar/schema/one_of.h"
#include "grammar/schema/proof.h"

enum { MAX_CASES = 256 };

struct expansion {
    struct schema_graph *graph;
    term_lists pending;
};

static void keep(struct expansion *expansion, int_vector terms)
{
    if (!terms_are_futile(expansion->graph, terms, (int_vector){0}))
        (void)vector_push(expansion->graph->budget, expansion->pending, terms);
}

static void keep_as_is(struct expansion *expansion, int_vector terms)
{
    (void)vector_push(expansion->graph->budget, expansion->pending, terms);
}

static int_vector copy_with(struct schema_graph *graph, int_vector terms, enum term_kind kind, const json_t *json)
{
    int_vector copy = terms_without(graph, terms, -1);
    terms_add(graph, &copy, kind, json);
    return copy;
}

static void expand_condition(struct expansion *expansion, int_vector rest, const json_t *schema)
{
    struct schema_graph *graph = expansion->graph;
    const json_t *condition = json_member(schema, "if"), *then = json_member(schema, "then");
    int_vector met = copy_with(graph, rest, TERM_SCHEMA, condition);
    int_vector unmet = copy_with(graph, rest, TERM_SCHEMA, json_member(schema, "else"));
    if (!terms_plainly_contradict(graph, met)) {
        terms_add_schema(graph, &met, then);
        keep(expansion, met);
        terms_add(graph, &unmet, TERM_NOT, then ? condition : NULL);
    }
    keep_as_is(expansion, unmet);
}

static void expand_dependency(struct expansion *expansion, int_vector rest, const struct claim *dependency)
{
    struct schema_graph *graph = expansion->graph;
    int_vector with = terms_without(graph, rest, -1), without = terms_without(graph, rest, -1);
    property_list names = terms_names(graph, rest);
    if (!json_is_array(dependency->json)) {
        terms_require(graph, &with, dependency->name);
        terms_add_schema(graph, &with, dependency->json);
    }
    for (size_t i = 0; i < json_array_size(dependency->json) && work_spend(graph->budget, names.count); i++) {
        struct str name = json_to_str(json_array_get(dependency->json, i));
        if (!property_is_required(names, name))
            terms_require(graph, &with, name);
    }
    int_vector trigger = terms_of_property(graph, rest, (struct key){.name = dependency->name});
    if (with.count == rest.count && json_is_array(dependency->json)) {
        keep_as_is(expansion, rest);
        return;
    }
    if (terms_facts(graph, trigger).types != 0)
        keep(expansion, with);
    terms_add_claim(graph, &without,
                    (struct claim){.kind = CLAIM_ABSENT, .types = ALL_TYPES, .name = dependency->name});
    keep(expansion, without);
}

/* How an object that is meant for one branch of a oneOf keeps out of another. Only the best kind that is possible is
 * written, which keeps the cases few and makes up no property without need. */
enum escape { LACKS_UNDECLARED, BY_DECLARED, HAS_UNDECLARED, N_ESCAPES };

/* N_ESCAPES for a way that is not just about objects. */
static enum escape classify(struct schema_graph *graph, property_list names, int_vector way)
{
    const struct claim *claim = way.count == 1 ? term_claim(graph, way.at[0]) : NULL;
    if (!claim || claim->types != TYPE_OBJECT || !work_spend(graph->budget, names.count))
        return N_ESCAPES;
    if (claim->kind == CLAIM_OTHER_VALUE || claim->kind == CLAIM_OTHER_NAME)
        return HAS_UNDECLARED;
    if ((claim->kind != CLAIM_ABSENT && claim->kind != CLAIM_PRESENT) || property_named(names, claim->name))
        return BY_DECLARED;
    return claim->kind == CLAIM_ABSENT ? LACKS_UNDECLARED : HAS_UNDECLARED;
}

static void expand_negation(struct expansion *expansion, int_vector rest, int32_t negation)
{
    struct schema_graph *graph = expansion->graph;
    enum term_kind affirmation = term_kind(negation) == TERM_DIFFERS ? TERM_VALUE : TERM_SCHEMA;
    if (terms_plainly_contradict(graph, copy_with(graph, rest, affirmation, term_part(graph, negation).json))) {
        keep_as_is(expansion, rest);
        return;
    }
    bool is_rival = term_kind(negation) == TERM_RIVAL, has_escape = false;
    property_list names = is_rival ? terms_names(graph, rest) : (property_list){0};
    term_lists ways = failures_list(graph, rest, negation);
    for (enum escape escape = 0; escape <= N_ESCAPES; escape++) {
        bool is_wanted = !has_escape || escape == N_ESCAPES;
        for (int32_t i = 0; is_wanted && i < ways.count; i++) {
            if ((is_rival ? classify(graph, names, ways.at[i]) : N_ESCAPES) != escape ||
                terms_are_futile(graph, rest, ways.at[i]))
                continue;
            keep_as_is(expansion, terms_join(graph, rest, ways.at[i]));
            has_escape = true;
            is_wanted = escape != LACKS_UNDECLARED; /* one is enough */
        }
    }
}

static void expand(struct expansion *expansion, int_vector terms, int32_t position)
{
    struct schema_graph *graph = expansion->graph;
    int32_t term = terms.at[position];
    if (term_kind(term) <= TERM_ONE_OF) {
        term_lists branches = terms_branches(graph, terms, position);
        for (int32_t i = 0; i < branches.count; i++)
            keep(expansion, branches.at[i]);
        return;
    }
    int_vector rest = terms_without(graph, terms, position);
    if (term_kind(term) == TERM_IF)
        expand_condition(expansion, rest, term_part(graph, term).json);
    else if (term_kind(term) == TERM_DEPENDENCY)
        expand_dependency(expansion, rest, term_dependency(graph, term));
    else
        expand_negation(expansion, rest, term);
}

/* In the order of their kinds, so that what an `if` has left is known before the next is opened. */
static int32_t find_branching(int_vector terms)
{
    int32_t position = -1;
    for (enum term_kind kind = TERM_ANY_OF; position < 0 && kind < N_TERM_KINDS; kind++)
        position = terms_find(terms, kind, kind);
    return position;
}

term_lists terms_cases(struct schema_graph *graph, int_vector terms)
{
    struct expansion expansion = {.graph = graph};
    struct intern_table seen = {0};
    term_lists cases = {0};
    keep_as_is(&expansion, terms);
    while (expansion.pending.count > 0 && !graph->budget->failed) {
        int_vector next = expansion.pending.at[--expansion.pending.count];
        int32_t position = find_branching(next), n_seen = seen.keys.count;
        if (intern_ints(graph->budget, &seen, next.at, next.count) != n_seen)
            continue;
        if (position >= 0)
            expand(&expansion, next, position);
        else if (cases.count < MAX_CASES)
            (void)vector_push(graph->budget, cases, next);
        else
            work_fail(graph->budget, "the conditions at %s combine in more than %d ways",
                      term_part(graph, terms.at[find_branching(terms)]).path, MAX_CASES);
    }
    return cases;
}
