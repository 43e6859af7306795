/* The search follows required properties, needed items, branches and negations, and gives up at a depth or after some
 * steps. What it does not follow it leaves out, and fewer terms allow no fewer values. */
#include "grammar/schema/proof.h"

#include "grammar/schema/failures.h"

enum { MAX_PROOF_DEPTH = 8, MAX_PROOF_STEPS = 4096, MAX_PLAIN_DEPTH = 5, MAX_PLAIN_STEPS = 128 };

struct proof {
    struct schema_graph *graph;
    int32_t max_depth, n_steps_left;
    bool is_plain;         /* it passes over a property that has a single term, which is seldom impossible */
    bool is_about_writing; /* so a CLAIM_UNWRITABLE is a contradiction */
};

static bool contradict(struct proof *proof, int_vector terms, int32_t depth);

static bool no_member_fits(struct proof *proof, int_vector terms, const struct facts *facts, int32_t depth)
{
    struct candidates candidates = terms_candidates(proof->graph, terms);
    for (size_t i = 0; i < candidates.count; i++) {
        const json_t *value = candidate_at(candidates, i);
        if (json_is_scalar(value)
                ? terms_admit(proof->graph, terms, facts, value)
                : !contradict(proof, terms_choose(proof->graph, terms, candidates.position, i), depth + 1))
            return false;
    }
    return candidates.count > 0;
}

static bool no_branch_fits(struct proof *proof, int_vector terms, int32_t depth)
{
    int32_t position = terms_find(terms, TERM_ANY_OF, TERM_ONE_OF);
    size_t count = position < 0 ? 0 : json_array_size(term_part(proof->graph, terms.at[position]).json);
    for (size_t i = 0; i < count; i++)
        if (!contradict(proof, terms_choose(proof->graph, terms, position, i), depth + 1))
            return false;
    return count > 0;
}

static bool no_item_counts(struct proof *proof, int_vector terms, const struct claim *claim, struct limits n_items,
                           int32_t depth)
{
    int32_t first_alike = MAX((int32_t)terms_n_leading_items(proof->graph, terms), claim->indices.min);
    for (int32_t i = claim->indices.min; i <= first_alike && i < MIN(claim->indices.max, n_items.max); i++) {
        int_vector item = terms_of_item(proof->graph, terms, (size_t)i);
        terms_add(proof->graph, &item, claim->inner, claim->json);
        if (!contradict(proof, item, depth + 1))
            return false;
    }
    return true;
}

static bool no_array_fits(struct proof *proof, int_vector terms, struct limits n_items, int32_t depth)
{
    size_t n_needed = MIN((size_t)n_items.min, terms_n_leading_items(proof->graph, terms) + 1);
    for (size_t i = 0; i < n_needed && !proof->graph->budget->failed; i++)
        if (contradict(proof, terms_of_item(proof->graph, terms, i), depth + 1))
            return true;
    for (int32_t i = 0; i < terms.count; i++) {
        const struct claim *claim = term_claim(proof->graph, terms.at[i]);
        if (claim && claim->kind == CLAIM_ITEMS && claim->types == TYPE_ARRAY && claim->count.min > 0 &&
            no_item_counts(proof, terms, claim, n_items, depth))
            return true;
    }
    return n_items.min > n_items.max;
}

static bool no_object_fits(struct proof *proof, int_vector terms, struct limits n_properties, int32_t depth)
{
    property_list names = terms_names(proof->graph, terms);
    for (int32_t i = 0; i < names.count && !proof->graph->budget->failed; i++) {
        if (!names.at[i].is_required)
            continue;
        int_vector property =
            terms_of_property(proof->graph, terms, (struct key){.name = names.at[i].name, .is_for_proof = true});
        bool is_lone = property.count == 0 || (property.count == 1 && term_kind(property.at[0]) < TERM_DIFFERS &&
                                               !json_is_false(term_part(proof->graph, property.at[0]).json));
        if (!(proof->is_plain && is_lone) && contradict(proof, property, depth + 1))
            return true;
    }
    return n_properties.min > n_properties.max;
}

/* A claim about an undeclared property is judged only here, against the very terms that it was listed for: with other
 * terms, other names would be undeclared. */
static bool way_contradicts(struct proof *proof, int_vector terms, int_vector way, int32_t depth)
{
    const struct claim *claim = way.count == 1 ? term_claim(proof->graph, way.at[0]) : NULL;
    if (claim && claim->kind == CLAIM_UNWRITABLE && proof->is_about_writing)
        return true;
    if (claim && claim->kind == CLAIM_OTHER_VALUE) {
        int_vector other = terms_of_property(proof->graph, terms, (struct key){.is_for_proof = true});
        terms_add(proof->graph, &other, claim->inner, claim->json);
        if (contradict(proof, other, depth + 1))
            return true;
    }
    return contradict(proof, terms_join(proof->graph, terms, way), depth);
}

static bool is_negation(int32_t term)
{
    return term_kind(term) == TERM_NOT || term_kind(term) == TERM_RIVAL || term_kind(term) == TERM_DIFFERS;
}

/* Each negation is tried alone, so their ways do not multiply. */
static bool no_failure_fits(struct proof *proof, int_vector terms, int32_t depth)
{
    int_vector negations = {0}, rest = {0};
    for (int32_t i = 0; i < terms.count; i++)
        if (is_negation(terms.at[i]))
            (void)vector_push(proof->graph->budget, negations, terms.at[i]);
    for (int32_t i = 0; i < terms.count && negations.count > 0; i++)
        if (!is_negation(terms.at[i]))
            (void)vector_push(proof->graph->budget, rest, terms.at[i]);
    for (int32_t i = 0; i < negations.count && proof->n_steps_left > 0; i++) {
        term_lists ways = failures_list(proof->graph, rest, negations.at[i]);
        int32_t n_closed = 0;
        while (n_closed < ways.count && way_contradicts(proof, rest, ways.at[n_closed], depth + 1))
            n_closed++;
        if (n_closed == ways.count)
            return !proof->graph->budget->failed;
    }
    return false;
}

static bool contradict(struct proof *proof, int_vector terms, int32_t depth)
{
    if (depth > proof->max_depth || --proof->n_steps_left < 0 || proof->graph->budget->failed)
        return false;
    struct facts facts = terms_facts(proof->graph, terms);
    struct number_bound low = facts.numbers.low, high = facts.numbers.high;
    if (low.value > high.value || (low.value == high.value && (low.is_exclusive || high.is_exclusive)))
        facts.types &= ~(unsigned)(TYPE_INTEGER | TYPE_FRACTION);
    if (facts.length.min > facts.length.max)
        facts.types &= ~(unsigned)TYPE_STRING;
    if (!(facts.types & ~(unsigned)(TYPE_ARRAY | TYPE_OBJECT)) &&
        (!(facts.types & TYPE_ARRAY) || no_array_fits(proof, terms, facts.n_items, depth)) &&
        (!(facts.types & TYPE_OBJECT) || no_object_fits(proof, terms, facts.n_properties, depth)))
        return true;
    /* The negations of the value itself are about to be expanded anyway. */
    return no_member_fits(proof, terms, &facts, depth) || no_branch_fits(proof, terms, depth) ||
           (depth > 0 && no_failure_fits(proof, terms, depth));
}

/* Shallow reasons first: a union's tag is usually found before its other properties are opened. */
bool terms_contradict(struct schema_graph *graph, int_vector terms)
{
    for (int32_t max_depth = 1; max_depth <= MAX_PROOF_DEPTH; max_depth *= 2)
        if (contradict(&(struct proof){.graph = graph, .max_depth = max_depth, .n_steps_left = MAX_PROOF_STEPS}, terms,
                       0))
            return true;
    return false;
}

static struct proof start_plain_proof(struct schema_graph *graph)
{
    return (struct proof){
        .graph = graph, .max_depth = MAX_PLAIN_DEPTH, .n_steps_left = MAX_PLAIN_STEPS, .is_plain = true};
}

bool terms_plainly_contradict(struct schema_graph *graph, int_vector terms)
{
    struct proof proof = start_plain_proof(graph);
    return contradict(&proof, terms, 0);
}

bool terms_are_futile(struct schema_graph *graph, int_vector terms, int_vector added)
{
    struct proof proof = start_plain_proof(graph);
    proof.is_about_writing = true;
    return way_contradicts(&proof, terms, added, 0);
}
