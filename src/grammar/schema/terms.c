/* Schemas are never merged or rewritten. A list of terms points into the schema as it was sent, and means their
 * conjunction. $ref and allOf are flattened into the list, while enum, anyOf and oneOf stay as single terms until
 * terms_choose replaces one by a member:
 *
 *     {"$ref": A, "minimum": 0, "anyOf": [B, C]}    [keywords of A, own keywords, anyOf]
 *     after choosing B                              [keywords of A, own keywords, keywords of B]
 *
 * A list holds no term twice, and a schema has finitely many parts, so a recursive schema leads to finitely many
 * lists.
 *
 * The end of the file searches for a proof that no value satisfies a list, which is how oneOf's branches are shown
 * to be disjoint. It may miss a proof, and the schema is then refused; it never finds a false one. */
#include "grammar/schema/terms.h"

#include <math.h>

#include "text/utf8.h"

enum { MAX_NESTING = 256, MAX_PROOF_DEPTH = 8, MAX_PROOF_STEPS = 4096, MAX_COUNT = 1000000000 };

int32_t terms_find(int_vector terms, enum term_kind first, enum term_kind last)
{
    for (int32_t i = 0; i < terms.count; i++)
        if (term_kind(terms.at[i]) >= first && term_kind(terms.at[i]) <= last)
            return i;
    return -1;
}

static void add_term(struct schema_graph *graph, int_vector *terms, enum term_kind kind, const json_t *json)
{
    int32_t number = json ? schema_graph_number(graph, json) : -1, term = number * N_TERM_KINDS + (int32_t)kind;
    if (number < 0 || !work_spend(graph->budget, terms->count))
        return;
    for (int32_t i = 0; i < terms->count; i++)
        if (terms->at[i] == term)
            return;
    (void)vector_push(graph->budget, *terms, term);
}

static void add_schema(struct schema_graph *graph, int_vector *terms, const json_t *schema, int32_t depth)
{
    int32_t number = schema && work_spend(graph->budget, 32) ? schema_graph_number(graph, schema) : -1;
    if (number < 0)
        return;
    struct schema_part part = graph->parts.at[number];
    if (depth > MAX_NESTING || part.progress != PART_CHECKED) {
        work_fail(graph->budget, "'$ref' at %s is nested too deeply, or does not lead to a schema", part.path);
        return;
    }
    const json_t *all = json_member(schema, "allOf");
    add_schema(graph, terms, part.target, depth + 1);
    if (part.target && graph->references_stand_alone)
        return;
    for (size_t i = 0; i < json_array_size(all) && !graph->budget->failed; i++)
        add_schema(graph, terms, json_array_get(all, i), depth + 1);
    add_term(graph, terms, TERM_KEYWORDS, part.has_keywords ? schema : NULL);
    add_term(graph, terms, TERM_VALUE, json_object_get(schema, "const"));
    add_term(graph, terms, TERM_ENUM, json_member(schema, "enum"));
    add_term(graph, terms, TERM_ANY_OF, json_member(schema, "anyOf"));
    add_term(graph, terms, TERM_ONE_OF, json_member(schema, "oneOf"));
}

void terms_add_schema(struct schema_graph *graph, int_vector *terms, const json_t *schema)
{
    add_schema(graph, terms, schema, 0);
}

int_vector terms_choose(struct schema_graph *graph, int_vector terms, int32_t position, size_t member)
{
    int_vector chosen = {0};
    for (int32_t i = 0; i < terms.count; i++)
        if (i != position)
            (void)vector_push(graph->budget, chosen, terms.at[i]);
    const json_t *json = json_array_get(term_part(graph, terms.at[position]).json, member);
    if (term_kind(terms.at[position]) == TERM_ENUM)
        add_term(graph, &chosen, TERM_VALUE, json);
    else
        terms_add_schema(graph, &chosen, json);
    return chosen;
}

static const json_t *term_value(const struct schema_graph *graph, int32_t term)
{
    return term_kind(term) == TERM_VALUE ? term_part(graph, term).json : NULL;
}

int_vector terms_of_item(struct schema_graph *graph, int_vector terms, size_t index)
{
    int_vector item = {0};
    for (int32_t i = 0; i < terms.count && work_spend(graph->budget, 16); i++) {
        const json_t *items = term_keyword(graph, terms.at[i], "items");
        const json_t *leading = json_array_get(term_keyword(graph, terms.at[i], "prefixItems"), index);
        terms_add_schema(graph, &item, leading);
        if (!json_is_array(items))
            terms_add_schema(graph, &item, leading ? NULL : items);
        else if (index < json_array_size(items)) /* before draft 2020 */
            terms_add_schema(graph, &item, json_array_get(items, index));
        else
            terms_add_schema(graph, &item, term_keyword(graph, terms.at[i], "additionalItems"));
        add_term(graph, &item, TERM_VALUE, json_array_get(term_value(graph, terms.at[i]), index));
    }
    return item;
}

size_t terms_n_leading_items(const struct schema_graph *graph, int_vector terms)
{
    size_t count = 0;
    for (int32_t i = 0; i < terms.count; i++) {
        count = MAX(count, json_array_size(term_keyword(graph, terms.at[i], "prefixItems")));
        count = MAX(count, json_array_size(term_keyword(graph, terms.at[i], "items")));
        count = MAX(count, json_array_size(term_value(graph, terms.at[i])));
    }
    return count;
}

int_vector terms_of_property(struct schema_graph *graph, int_vector terms, struct str name)
{
    int_vector property = {0};
    for (int32_t i = 0; i < terms.count && work_spend(graph->budget, 16 + (int64_t)name.length / 4); i++) {
        const json_t *value = term_value(graph, terms.at[i]);
        const json_t *own = name.data ? schema_member(term_keyword(graph, terms.at[i], "properties"), name) : NULL;
        const json_t *member = name.data ? schema_member(value, name) : NULL;
        terms_add_schema(graph, &property, own ? own : term_keyword(graph, terms.at[i], "additionalProperties"));
        add_term(graph, &property, TERM_VALUE, member);
        if (value && !member) { /* no value equals both of these */
            add_term(graph, &property, TERM_VALUE, json_true());
            add_term(graph, &property, TERM_VALUE, json_null());
        }
    }
    return property;
}

static void add_name(struct work_budget *budget, struct intern_table *seen, property_list *list,
                     struct property property)
{
    int32_t number = intern(budget, seen, property.name.data, property.name.length);
    if (number == list->count)
        (void)vector_push(budget, *list, property);
    else if (number >= 0 && number < list->count)
        list->at[number].is_required |= property.is_required;
}

property_list terms_names(struct schema_graph *graph, int_vector terms)
{
    struct intern_table seen = {0};
    property_list list = {0};
    for (int32_t i = 0; i < terms.count && !graph->budget->failed; i++) {
        const json_t *value = term_value(graph, terms.at[i]);
        json_t *declared = (json_t *)(value ? value : term_keyword(graph, terms.at[i], "properties"));
        for (void *at = json_object_iter(declared); at; at = json_object_iter_next(declared, at))
            add_name(graph->budget, &seen, &list, (struct property){str_from(json_object_iter_key(at)), value != NULL});
    }
    for (int32_t i = 0; i < terms.count && !graph->budget->failed; i++) {
        const json_t *required = term_keyword(graph, terms.at[i], "required");
        for (size_t k = 0; k < json_array_size(required); k++)
            add_name(graph->budget, &seen, &list, (struct property){json_to_str(json_array_get(required, k)), true});
    }
    return list;
}

long double json_exact_number(const json_t *number)
{
    return json_is_integer(number) ? (long double)json_integer_value(number) : json_real_value(number);
}

static unsigned type_of(const json_t *value)
{
    if (json_is_number(value))
        return json_number_value(value) == floor(json_number_value(value)) ? TYPE_INTEGER : TYPE_FRACTION;
    if (json_is_scalar(value))
        return json_is_string(value) ? TYPE_STRING : json_is_null(value) ? TYPE_NULL : TYPE_BOOLEAN;
    return json_is_array(value) ? TYPE_ARRAY : TYPE_OBJECT;
}

/* No text reaches a billion of anything, so larger counts need not be told apart. */
static void narrow_limits(struct limits *limits, const json_t *schema, const char *min_name, const char *max_name)
{
    const json_t *max = json_member(schema, max_name);
    limits->min = MAX(limits->min, (int32_t)fmin(json_number_value(json_member(schema, min_name)), MAX_COUNT));
    if (max && json_number_value(max) < MAX_COUNT)
        limits->max = MIN(limits->max, (int32_t)json_number_value(max));
}

static void narrow_bound(struct number_bound *bound, int32_t side, const json_t *inclusive, const json_t *exclusive)
{
    for (int32_t i = 0; i < 2; i++) {
        const json_t *number = i ? exclusive : inclusive;
        struct number_bound other = {json_exact_number(number), i || json_is_true(exclusive)}; /* true in draft 4 */
        if (json_is_number(number) &&
            (other.value * side > bound->value * side || (other.value == bound->value && other.is_exclusive)))
            *bound = other;
    }
}

static void narrow_multiples(struct schema_graph *graph, struct schema_part part, int64_t *multiple_of)
{
    int64_t divisor, common = MAX(*multiple_of, 1);
    if (!json_to_integer(json_member(part.json, "multipleOf"), &divisor))
        return;
    for (int64_t other = divisor; other > 0;) {
        int64_t remainder = common % other;
        common = other;
        other = remainder;
    }
    if (__builtin_mul_overflow(MAX(*multiple_of, 1), divisor / common, multiple_of))
        work_fail(graph->budget, "'multipleOf' at %s is too large", part.path);
}

static void learn_keywords(struct schema_graph *graph, struct schema_part part, struct facts *facts)
{
    const json_t *schema = part.json, *type = json_member(schema, "type");
    facts->types &= json_is_false(schema) || json_member(schema, "not") ? 0 : type ? schema_types(type) : ALL_TYPES;
    narrow_limits(&facts->length, schema, "minLength", "maxLength");
    narrow_limits(&facts->n_items, schema, "minItems", "maxItems");
    narrow_limits(&facts->n_properties, schema, "minProperties", "maxProperties");
    narrow_bound(&facts->numbers.low, 1, json_member(schema, "minimum"), json_member(schema, "exclusiveMinimum"));
    narrow_bound(&facts->numbers.high, -1, json_member(schema, "maximum"), json_member(schema, "exclusiveMaximum"));
    narrow_multiples(graph, part, &facts->numbers.multiple_of);
}

struct facts terms_facts(struct schema_graph *graph, int_vector terms)
{
    struct facts facts = {
        .types = ALL_TYPES,
        .numbers = {.low.value = -HUGE_VALL, .high.value = HUGE_VALL},
        .length = ANY_LENGTH,
        .n_items = ANY_LENGTH,
        .n_properties = ANY_LENGTH,
    };
    for (int32_t i = 0; i < terms.count && work_spend(graph->budget, 64); i++) {
        const json_t *value = term_value(graph, terms.at[i]);
        if (term_kind(terms.at[i]) == TERM_KEYWORDS)
            learn_keywords(graph, term_part(graph, terms.at[i]), &facts);
        if (value)
            facts.types &= type_of(value);
        if (json_is_array(value)) {
            int32_t size = (int32_t)json_array_size(value);
            facts.n_items = (struct limits){MAX(facts.n_items.min, size), MIN(facts.n_items.max, size)};
        }
    }
    facts.numbers.only_integers = !(facts.types & TYPE_FRACTION);
    return facts;
}

struct candidates terms_candidates(const struct schema_graph *graph, int_vector terms)
{
    for (int32_t i = 0; i < terms.count; i++) {
        const json_t *value = term_value(graph, terms.at[i]);
        if (value && json_is_scalar(value))
            return (struct candidates){.position = i, .count = 1, .only = value};
    }
    int32_t position = terms_find(terms, TERM_ENUM, TERM_ENUM);
    const json_t *list = position < 0 ? NULL : term_part(graph, terms.at[position]).json;
    return (struct candidates){.position = position, .count = json_array_size(list), .list = list};
}

static bool scalar_equals(struct work_budget *budget, const json_t *scalar, const json_t *other)
{
    if (!work_spend(budget, 2 + (int64_t)json_string_length(scalar) / 32))
        return false;
    return json_is_number(scalar) && json_is_number(other) ? json_exact_number(scalar) == json_exact_number(other)
                                                           : json_equal(scalar, other);
}

bool terms_admit(struct schema_graph *graph, int_vector terms, const struct facts *facts, const json_t *scalar)
{
    int64_t length = (int64_t)utf8_count(json_to_str(scalar));
    if (!work_spend(graph->budget, 4 + length + terms.count) || !(facts->types & type_of(scalar)) ||
        (json_is_number(scalar) && !number_range_has(&facts->numbers, json_exact_number(scalar))) ||
        (json_is_string(scalar) && (length < facts->length.min || length > facts->length.max)))
        return false;
    for (int32_t i = 0, source = terms_candidates(graph, terms).position; i < terms.count; i++) {
        const json_t *json = term_part(graph, terms.at[i]).json;
        enum term_kind kind = term_kind(terms.at[i]);
        bool holds =
            i == source || (kind == TERM_VALUE ? scalar_equals(graph->budget, scalar, json) : kind != TERM_ENUM);
        for (size_t k = 0; kind == TERM_ENUM && !holds && k < json_array_size(json); k++)
            holds = scalar_equals(graph->budget, scalar, json_array_get(json, k));
        if (!holds)
            return false;
    }
    return true;
}

/* A search for a contradiction. It gives up, finding none, at a depth or after some steps. */
struct proof {
    struct schema_graph *graph;
    int32_t max_depth, n_steps;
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

static bool no_array_fits(struct proof *proof, int_vector terms, struct limits n_items, int32_t depth)
{
    size_t n_needed = MIN((size_t)n_items.min, terms_n_leading_items(proof->graph, terms) + 1);
    for (size_t i = 0; i < n_needed && !proof->graph->budget->failed; i++)
        if (contradict(proof, terms_of_item(proof->graph, terms, i), depth + 1))
            return true;
    return n_items.min > n_items.max;
}

static bool no_object_fits(struct proof *proof, int_vector terms, struct limits n_properties, int32_t depth)
{
    property_list names = terms_names(proof->graph, terms);
    for (int32_t i = 0; i < names.count; i++)
        if (names.at[i].is_required &&
            contradict(proof, terms_of_property(proof->graph, terms, names.at[i].name), depth + 1))
            return true;
    return n_properties.min > n_properties.max;
}

static bool contradict(struct proof *proof, int_vector terms, int32_t depth)
{
    if (depth > proof->max_depth || ++proof->n_steps > MAX_PROOF_STEPS || proof->graph->budget->failed)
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
    return no_member_fits(proof, terms, &facts, depth) || no_branch_fits(proof, terms, depth);
}

/* Shallow reasons first: a union's tag is usually found before its other properties are opened. */
bool terms_contradict(struct schema_graph *graph, int_vector terms)
{
    for (int32_t max_depth = 1; max_depth <= MAX_PROOF_DEPTH; max_depth *= 2)
        if (contradict(&(struct proof){.graph = graph, .max_depth = max_depth}, terms, 0))
            return true;
    return false;
}
