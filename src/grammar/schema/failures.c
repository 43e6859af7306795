/* A value fails a schema by failing one of its terms, and a list of keywords by failing one of them. Each such way is
 * a few terms, which go one level down and leave the rest for later:
 *
 *     not {"minimum": 0, "required": ["a"], "properties": {"a": A}}
 *         a number below 0  |  an object without a  |  an object with an a that is not A
 *
 * A keyword holds for every value of a type that it is not about, so each way names its type. */
#include "grammar/schema/failures.h"

#include <math.h>

struct search {
    struct schema_graph *graph;
    int_vector terms;        /* that hold already */
    unsigned types;          /* that those allow */
    enum term_kind negation; /* for the parts of the value */
    term_lists ways;
};

static void offer_terms(struct search *search, int_vector way)
{
    (void)vector_push(search->graph->budget, search->ways, way);
}

static void offer(struct search *search, struct claim claim)
{
    if (!(claim.types & search->types))
        return;
    int_vector way = {0};
    terms_add_claim(search->graph, &way, claim);
    offer_terms(search, way);
}

/* Two conditions on the value itself. Either schema may be NULL. */
static void offer_both(struct search *search, enum term_kind kind, const json_t *json, enum term_kind other_kind,
                       const json_t *other)
{
    int_vector way = {0};
    terms_add(search->graph, &way, kind, json);
    terms_add(search->graph, &way, other_kind, other);
    offer_terms(search, way);
}

static void offer_unwritable(struct search *search, unsigned types)
{
    offer(search, (struct claim){.kind = CLAIM_UNWRITABLE, .types = types});
}

static void offer_absent(struct search *search, struct str name)
{
    offer(search, (struct claim){.kind = CLAIM_ABSENT, .types = TYPE_OBJECT, .name = name});
}

static void offer_property(struct search *search, struct str name, enum term_kind kind, const json_t *json)
{
    offer(search,
          (struct claim){.kind = CLAIM_PRESENT, .types = TYPE_OBJECT, .name = name, .inner = kind, .json = json});
}

static void offer_item(struct search *search, struct limits indices, enum term_kind kind, const json_t *json)
{
    struct claim claim = {.kind = CLAIM_ITEMS, .types = TYPE_ARRAY, .indices = indices, .count = {1, NO_LIMIT}};
    claim.inner = kind;
    claim.json = json;
    if (json)
        offer(search, claim);
}

/* The claim, with a count below `limits` and with one above. */
static void offer_outside(struct search *search, struct claim claim, struct limits limits)
{
    claim.count = (struct limits){0, limits.min - 1};
    if (limits.min > 0)
        offer(search, claim);
    if (limits.max != NO_LIMIT) {
        claim.count = (struct limits){limits.max + 1, NO_LIMIT};
        offer(search, claim);
    }
}

static void offer_sizes(struct search *search, unsigned type, struct limits limits)
{
    offer_outside(search, (struct claim){.kind = CLAIM_SIZE, .types = type}, limits);
}

/* A keyword's value, unless the terms state the same, so that it cannot fail. */
static const json_t *in_doubt(const struct search *search, const json_t *schema, const char *name)
{
    const json_t *value = json_member(schema, name);
    for (int32_t i = 0; value && i < search->terms.count; i++)
        if (json_is_same(search->graph->budget, value, term_keyword(search->graph, search->terms.at[i], name)))
            return NULL;
    return value;
}

static void fail_as_scalar(struct search *search, const json_t *schema, const struct facts *facts)
{
    const json_t *divisor = in_doubt(search, schema, "multipleOf"), *pattern = in_doubt(search, schema, "pattern");
    if (isfinite(facts->numbers.low.value))
        offer(search, (struct claim){.kind = CLAIM_BELOW, .types = TYPE_NUMBER, .json = schema});
    if (isfinite(facts->numbers.high.value))
        offer(search, (struct claim){.kind = CLAIM_ABOVE, .types = TYPE_NUMBER, .json = schema});
    if (divisor)
        offer(search, (struct claim){.kind = CLAIM_NO_MULTIPLE, .types = TYPE_NUMBER, .json = divisor});
    offer_sizes(search, TYPE_STRING, facts->length);
    if (pattern)
        offer(search, (struct claim){.kind = CLAIM_NO_MATCH, .types = TYPE_STRING, .json = pattern});
    if (in_doubt(search, schema, "format")) /* most validators take it as an annotation */
        offer_unwritable(search, TYPE_STRING);
}

static void fail_as_array(struct search *search, const json_t *schema)
{
    const json_t *items = json_member(schema, "items"), *leading = json_member(schema, "prefixItems");
    if (leading && (search->graph->draft < 2020 || json_is_array(items))) {
        offer_unwritable(search, TYPE_ARRAY);
        return;
    }
    if (json_is_array(items)) {
        leading = items;
        items = json_member(schema, "additionalItems");
    }
    int32_t n_leading = (int32_t)json_array_size(leading);
    for (int32_t i = 0; i < n_leading && !search->graph->budget->failed; i++)
        offer_item(search, (struct limits){i, i + 1}, search->negation, json_array_get(leading, (size_t)i));
    offer_item(search, (struct limits){n_leading, NO_LIMIT}, search->negation, items);
    if (json_is_true(in_doubt(search, schema, "uniqueItems")))
        offer_unwritable(search, TYPE_ARRAY);
}

/* Through a name that the terms list, as `patternProperties` and `additionalProperties` see it. */
static void fail_by_name(struct search *search, const json_t *schema, struct str name)
{
    const json_t *additional = json_member(schema, "additionalProperties");
    json_t *patterns = json_member(schema, "patternProperties");
    enum pattern_match best = schema_member(json_member(schema, "properties"), name) ? MATCHES : MISMATCHES;
    for (void *at = json_object_iter(patterns); at; at = json_object_iter_next(patterns, at)) {
        enum pattern_match match = schema_graph_match(search->graph, str_from(json_object_iter_key(at)), name);
        best = MAX(best, match);
        if (match == MATCHES)
            offer_property(search, name, search->negation, json_object_iter_value(at));
        if (match == MAY_MATCH)
            offer_unwritable(search, TYPE_OBJECT);
    }
    if (additional && best == MISMATCHES)
        offer_property(search, name, search->negation, additional);
}

static void fail_as_object(struct search *search, const json_t *schema)
{
    const json_t *required = json_member(schema, "required"), *additional = json_member(schema, "additionalProperties");
    const json_t *names = in_doubt(search, schema, "propertyNames");
    json_t *properties = json_member(schema, "properties"), *patterns = json_member(schema, "patternProperties");
    for (size_t i = 0; i < json_array_size(required) && !search->graph->budget->failed; i++)
        offer_absent(search, json_to_str(json_array_get(required, i)));
    for (void *at = json_object_iter(properties); at; at = json_object_iter_next(properties, at))
        offer_property(search, str_from(json_object_iter_key(at)), search->negation, json_object_iter_value(at));

    property_list listed = additional || patterns ? terms_names(search->graph, search->terms) : (property_list){0};
    for (int32_t i = 0; i < listed.count && !search->graph->budget->failed; i++)
        fail_by_name(search, schema, listed.at[i].name);
    struct claim other = {.kind = CLAIM_OTHER_VALUE, .types = TYPE_OBJECT, .owner = schema, .inner = search->negation};
    if ((other.json = additional))
        offer(search, other);
    for (void *at = json_object_iter(patterns); at; at = json_object_iter_next(patterns, at)) {
        other.name = str_from(json_object_iter_key(at));
        other.json = json_object_iter_value(at);
        offer(search, other);
    }
    if (names && search->graph->draft >= 6)
        offer(search, (struct claim){.kind = CLAIM_OTHER_NAME, .types = TYPE_OBJECT, .inner = TERM_NOT, .json = names});
    else if (names)
        offer_unwritable(search, TYPE_OBJECT);
}

static void fail_keywords(struct search *search, int32_t term)
{
    const json_t *schema = term_part(search->graph, term).json;
    struct facts facts = terms_facts(search->graph, (int_vector){&term, 1, 1});
    offer(search, (struct claim){.kind = CLAIM_TYPE, .types = ALL_TYPES & ~facts.types});
    fail_as_scalar(search, schema, &facts);
    offer_sizes(search, TYPE_ARRAY, facts.n_items);
    offer_sizes(search, TYPE_OBJECT, facts.n_properties);
    if (search->types & facts.types & TYPE_ARRAY)
        fail_as_array(search, schema);
    if (search->types & facts.types & TYPE_OBJECT)
        fail_as_object(search, schema);
}

static void fail_enum(struct search *search, const json_t *list)
{
    int_vector way = {0};
    terms_add(search->graph, &way, TERM_UNLISTED, list);
    for (size_t i = 0; i < json_array_size(list) && work_spend(search->graph->budget, 1); i++)
        if (!json_is_scalar(json_array_get(list, i)))
            terms_add(search->graph, &way, TERM_DIFFERS, json_array_get(list, i));
    offer_terms(search, way);
}

/* No branch fits, or in a oneOf two do. */
static void fail_branches(struct search *search, const json_t *list, bool is_one_of)
{
    int_vector none = {0};
    for (size_t i = 0; i < json_array_size(list) && !search->graph->budget->failed; i++) {
        terms_add(search->graph, &none, search->negation, json_array_get(list, i));
        for (size_t k = 0; is_one_of && k < i; k++)
            offer_both(search, TERM_SCHEMA, json_array_get(list, k), TERM_SCHEMA, json_array_get(list, i));
    }
    offer_terms(search, none);
}

static void fail_condition(struct search *search, const json_t *schema)
{
    const json_t *condition = json_member(schema, "if");
    const json_t *then = json_member(schema, "then"), *otherwise = json_member(schema, "else");
    if (search->graph->draft < 7) {
        offer_unwritable(search, ALL_TYPES);
        return;
    }
    if (then)
        offer_both(search, TERM_SCHEMA, condition, search->negation, then);
    if (otherwise)
        offer_both(search, search->negation, condition, search->negation, otherwise);
}

static void fail_dependency(struct search *search, const struct claim *dependency)
{
    struct schema_graph *graph = search->graph;
    if ((dependency->owner == NULL) != (graph->draft > 7)) {
        offer_unwritable(search, TYPE_OBJECT);
        return;
    }
    bool is_list = json_is_array(dependency->json);
    for (size_t i = 0; i < (is_list ? json_array_size(dependency->json) : 1) && !graph->budget->failed; i++) {
        int_vector way = {0};
        terms_require(graph, &way, dependency->name);
        struct str name = json_to_str(json_array_get(dependency->json, i));
        if (is_list)
            terms_add_claim(graph, &way, (struct claim){.kind = CLAIM_ABSENT, .types = TYPE_OBJECT, .name = name});
        else
            terms_add(graph, &way, search->negation, dependency->json);
        offer_terms(search, way);
    }
}

static void fail_contains(struct search *search, struct claim claim)
{
    claim.types = TYPE_ARRAY;
    if (search->graph->draft >= 6)
        offer_outside(search, claim, claim.count);
    else
        offer_unwritable(search, TYPE_ARRAY);
}

/* `value` is an array or an object. */
static void differ(struct search *search, const json_t *value)
{
    unsigned type = json_is_array(value) ? TYPE_ARRAY : TYPE_OBJECT;
    int32_t n_items = (int32_t)json_array_size(value);
    offer(search, (struct claim){.kind = CLAIM_TYPE, .types = ALL_TYPES & ~type});
    offer_sizes(search, type, (struct limits){n_items, n_items + (int32_t)json_object_size(value)});
    for (int32_t i = 0; i < n_items && !search->graph->budget->failed; i++)
        offer_item(search, (struct limits){i, i + 1}, TERM_DIFFERS, json_array_get(value, (size_t)i));
    for (void *at = json_object_iter((json_t *)value); at; at = json_object_iter_next((json_t *)value, at)) {
        offer_absent(search, str_from(json_object_iter_key(at)));
        offer_property(search, str_from(json_object_iter_key(at)), TERM_DIFFERS, json_object_iter_value(at));
    }
}

/* The branches of a union often repeat a subschema word for word. */
static bool holds_already(const struct search *search, int32_t term)
{
    const json_t *json = term_part(search->graph, term).json;
    for (int32_t i = 0; i < search->terms.count && work_spend(search->graph->budget, 1); i++) {
        int32_t known = search->terms.at[i];
        if (known == term || (term_kind(known) == term_kind(term) &&
                              json_is_same(search->graph->budget, json, term_part(search->graph, known).json)))
            return true;
    }
    return false;
}

static void fail_term(struct search *search, int32_t term)
{
    const json_t *json = term_part(search->graph, term).json;
    switch (term_kind(term)) {
    case TERM_KEYWORDS:
        fail_keywords(search, term);
        break;
    case TERM_VALUE:
        offer_both(search, TERM_DIFFERS, json, TERM_SCHEMA, NULL);
        break;
    case TERM_ENUM:
        fail_enum(search, json);
        break;
    case TERM_CLAIM:
        fail_contains(search, *term_claim(search->graph, term));
        break;
    case TERM_ANY_OF:
    case TERM_ONE_OF:
        fail_branches(search, json, term_kind(term) == TERM_ONE_OF);
        break;
    case TERM_IF:
        fail_condition(search, json);
        break;
    case TERM_DEPENDENCY:
        fail_dependency(search, term_dependency(search->graph, term));
        break;
    default: /* a schema has no other kind but TERM_NOT */
        offer_both(search, TERM_SCHEMA, json, TERM_SCHEMA, NULL);
    }
}

term_lists failures_list(struct schema_graph *graph, int_vector terms, int32_t negation)
{
    struct search search = {
        .graph = graph,
        .terms = terms,
        .types = terms_facts(graph, terms).types,
        .negation = term_kind(negation),
    };
    int_vector denied = {0};
    if (search.negation == TERM_DIFFERS)
        differ(&search, term_part(graph, negation).json);
    else
        terms_add_schema(graph, &denied, term_part(graph, negation).json);
    for (int32_t i = 0; i < denied.count && !graph->budget->failed; i++)
        if (!holds_already(&search, denied.at[i]))
            fail_term(&search, denied.at[i]);
    return search.ways;
}
