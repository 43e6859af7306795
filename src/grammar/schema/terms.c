/* Schemas are never merged or rewritten. A list of terms points into the schema as it was sent, and means their
 * conjunction. $ref and allOf are flattened into the list, while enum, anyOf, oneOf and conditions stay as single
 * terms until one is replaced by a member (terms_choose) or a case (cases.h):
 *
 *     {"$ref": A, "minimum": 0, "anyOf": [B, C]}    [keywords of A, own keywords, anyOf]
 *     after choosing B                              [keywords of A, own keywords, keywords of B]
 *
 * A list holds no term twice, and a schema has finitely many parts and claims, so a recursive schema leads to finitely
 * many lists. */
#include "grammar/schema/terms.h"

#include <math.h>

#include "text/utf8.h"

enum { MAX_NESTING = 256, MAX_COUNT = 1000000000 };

int32_t terms_find(int_vector terms, enum term_kind first, enum term_kind last)
{
    for (int32_t i = 0; i < terms.count; i++)
        if (term_kind(terms.at[i]) >= first && term_kind(terms.at[i]) <= last)
            return i;
    return -1;
}

static void add_once(struct schema_graph *graph, int_vector *terms, int32_t term)
{
    if (!work_spend(graph->budget, terms->count))
        return;
    for (int32_t i = 0; i < terms->count; i++)
        if (terms->at[i] == term)
            return;
    (void)vector_push(graph->budget, *terms, term);
}

void terms_add(struct schema_graph *graph, int_vector *terms, enum term_kind kind, const json_t *json)
{
    if (kind == TERM_DIFFERS && json_is_scalar(json))
        kind = TERM_UNEQUAL;
    if (kind == TERM_SCHEMA)
        terms_add_schema(graph, terms, json);
    else if (json)
        add_once(graph, terms, schema_graph_number(graph, json) * N_TERM_KINDS + (int32_t)kind);
}

static void add_claim_at(struct schema_graph *graph, int_vector *terms, enum term_kind kind, struct claim claim,
                         const char *path)
{
    int32_t number = intern(graph->budget, &graph->numbers, &claim, sizeof claim);
    if (number == graph->parts.count)
        (void)vector_push(graph->budget, graph->parts, (struct schema_part){.path = path});
    add_once(graph, terms, number * N_TERM_KINDS + (int32_t)kind);
}

void terms_add_claim(struct schema_graph *graph, int_vector *terms, struct claim claim)
{
    add_claim_at(graph, terms, TERM_CLAIM, claim, "#");
}

void terms_require(struct schema_graph *graph, int_vector *terms, struct str name)
{
    terms_add_claim(graph, terms, (struct claim){.kind = CLAIM_PRESENT, .types = TYPE_OBJECT, .name = name});
}

/* No text reaches a billion of anything, so larger counts need not be told apart. */
static void narrow_limits(struct limits *limits, const json_t *schema, const char *min_name, const char *max_name)
{
    const json_t *max = json_member(schema, max_name);
    limits->min = MAX(limits->min, (int32_t)fmin(json_number_value(json_member(schema, min_name)), MAX_COUNT));
    if (max && json_number_value(max) < MAX_COUNT)
        limits->max = MIN(limits->max, (int32_t)json_number_value(max));
}

static void add_conditions(struct schema_graph *graph, int_vector *terms, struct schema_part part)
{
    static const char *const maps[] = {"dependencies", "dependentRequired", "dependentSchemas"};
    const json_t *schema = part.json;
    terms_add(graph, terms, TERM_NOT, json_member(schema, "not"));
    if (json_member(schema, "if") && (json_member(schema, "then") || json_member(schema, "else")))
        terms_add(graph, terms, TERM_IF, schema);
    for (size_t i = 0; i < COUNT_OF(maps); i++) {
        json_t *map = json_member(schema, maps[i]);
        for (void *at = json_object_iter(map); at && !graph->budget->failed; at = json_object_iter_next(map, at)) {
            struct claim dependency = {.name = str_from(json_object_iter_key(at)),
                                       .json = json_object_iter_value(at),
                                       .owner = i == 0 ? schema : NULL};
            add_claim_at(graph, terms, TERM_DEPENDENCY, dependency, part.path);
        }
    }
    struct claim contains = {
        .kind = CLAIM_ITEMS,
        .types = ALL_TYPES,
        .inner = TERM_SCHEMA,
        .json = json_member(schema, "contains"),
        .count = {graph->draft <= 7 || !json_member(schema, "minContains"), NO_LIMIT},
        .indices = ANY_LENGTH,
    };
    if (graph->draft > 7)
        narrow_limits(&contains.count, schema, "minContains", "maxContains");
    if (contains.json)
        add_claim_at(graph, terms, TERM_CLAIM, contains, part.path);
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
    if (part.target && graph->draft <= 7)
        return;
    for (size_t i = 0; i < json_array_size(all) && !graph->budget->failed; i++)
        add_schema(graph, terms, json_array_get(all, i), depth + 1);
    terms_add(graph, terms, TERM_KEYWORDS, part.has_keywords ? schema : NULL);
    terms_add(graph, terms, TERM_VALUE, json_object_get(schema, "const"));
    terms_add(graph, terms, TERM_ENUM, json_member(schema, "enum"));
    terms_add(graph, terms, TERM_ANY_OF, json_member(schema, "anyOf"));
    terms_add(graph, terms, TERM_ONE_OF, json_member(schema, "oneOf"));
    if (part.has_conditions)
        add_conditions(graph, terms, part);
}

void terms_add_schema(struct schema_graph *graph, int_vector *terms, const json_t *schema)
{
    add_schema(graph, terms, schema, 0);
}

int_vector terms_without(struct schema_graph *graph, int_vector terms, int32_t position)
{
    int_vector copy = {work_alloc(graph->budget, (size_t)terms.count + 4, sizeof(int32_t)), 0, terms.count + 4};
    for (int32_t i = 0; copy.at && i < terms.count; i++)
        if (i != position)
            copy.at[copy.count++] = terms.at[i];
    return copy;
}

int_vector terms_join(struct schema_graph *graph, int_vector terms, int_vector more)
{
    int_vector both = terms_without(graph, terms, -1);
    for (int32_t i = 0; i < more.count; i++)
        add_once(graph, &both, more.at[i]);
    return both;
}

int_vector terms_choose(struct schema_graph *graph, int_vector terms, int32_t position, size_t member)
{
    int_vector chosen = terms_without(graph, terms, position);
    const json_t *json = json_array_get(term_part(graph, terms.at[position]).json, member);
    if (term_kind(terms.at[position]) == TERM_ENUM)
        terms_add(graph, &chosen, TERM_VALUE, json);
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
            terms_add_schema(graph, &item, leading && graph->draft >= 2020 ? NULL : items);
        else if (index < json_array_size(items)) /* before draft 2020 */
            terms_add_schema(graph, &item, json_array_get(items, index));
        else
            terms_add_schema(graph, &item, term_keyword(graph, terms.at[i], "additionalItems"));
        terms_add(graph, &item, TERM_VALUE, json_array_get(term_value(graph, terms.at[i]), index));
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

static enum pattern_match match_key(struct schema_graph *graph, struct key key, struct str pattern)
{
    if (key.name.data)
        return schema_graph_match(graph, pattern, key.name);
    if (key.is_for_proof || !work_spend(graph->budget, (1 + key.patterns.count) * (4 + (int64_t)pattern.length / 16)))
        return MAY_MATCH;
    for (int32_t i = 0; i < key.patterns.count; i++)
        if (str_equal(key.patterns.at[i], pattern))
            return MATCHES;
    return MISMATCHES;
}

static void add_property_schemas(struct schema_graph *graph, int_vector *property, const json_t *schema, struct key key)
{
    const json_t *own = key.name.data ? schema_member(json_member(schema, "properties"), key.name) : NULL;
    json_t *patterns = json_member(schema, "patternProperties");
    enum pattern_match best = own ? MATCHES : MISMATCHES;
    terms_add_schema(graph, property, own);
    for (void *at = json_object_iter(patterns); at && work_spend(graph->budget, 4);
         at = json_object_iter_next(patterns, at)) {
        enum pattern_match match = match_key(graph, key, str_from(json_object_iter_key(at)));
        best = MAX(best, match);
        if (match == MATCHES || (match == MAY_MATCH && !key.is_for_proof))
            terms_add_schema(graph, property, json_object_iter_value(at));
    }
    if (best == MISMATCHES || (best == MAY_MATCH && !key.is_for_proof))
        terms_add_schema(graph, property, json_member(schema, "additionalProperties"));
}

static bool is_about(const struct claim *claim, struct key key)
{
    if (claim->kind == CLAIM_OTHER_VALUE) /* one would do, but a later property could replace it */
        return !key.name.data && !key.is_for_proof;
    return (claim->kind == CLAIM_ABSENT || claim->kind == CLAIM_PRESENT) && key.name.data &&
           str_equal(claim->name, key.name);
}

int_vector terms_of_property(struct schema_graph *graph, int_vector terms, struct key key)
{
    int_vector property = {0};
    for (int32_t i = 0; i < terms.count && work_spend(graph->budget, 2); i++) {
        const json_t *value = term_value(graph, terms.at[i]);
        const struct claim *claim = term_claim(graph, terms.at[i]);
        if (value || term_kind(terms.at[i]) == TERM_KEYWORDS)
            work_spend(graph->budget, 14 + (int64_t)key.name.length / 4);
        if (term_kind(terms.at[i]) == TERM_KEYWORDS)
            add_property_schemas(graph, &property, term_part(graph, terms.at[i]).json, key);
        if (value) {
            const json_t *member = key.name.data ? schema_member(value, key.name) : NULL;
            terms_add(graph, &property, member ? TERM_VALUE : TERM_KEYWORDS, member ? member : json_false());
        }
        if (claim && is_about(claim, key)) {
            bool is_absent = claim->kind == CLAIM_ABSENT;
            terms_add(graph, &property, is_absent ? TERM_KEYWORDS : claim->inner,
                      is_absent ? json_false() : claim->json);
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
        const struct claim *claim = term_claim(graph, terms.at[i]);
        if (claim && (claim->kind == CLAIM_ABSENT || claim->kind == CLAIM_PRESENT))
            add_name(graph->budget, &seen, &list, (struct property){claim->name, claim->kind == CLAIM_PRESENT});
        for (size_t k = 0; k < json_array_size(required); k++)
            add_name(graph->budget, &seen, &list, (struct property){json_to_str(json_array_get(required, k)), true});
    }
    return list;
}

unsigned json_type_of(const json_t *value)
{
    if (json_is_number(value))
        return json_number_value(value) == floor(json_number_value(value)) ? TYPE_INTEGER : TYPE_FRACTION;
    if (json_is_scalar(value))
        return json_is_string(value) ? TYPE_STRING : json_is_null(value) ? TYPE_NULL : TYPE_BOOLEAN;
    return json_is_array(value) ? TYPE_ARRAY : TYPE_OBJECT;
}

static void tighten(struct number_bound *bound, int32_t side, struct number_bound other)
{
    if (other.value * side > bound->value * side || (other.value == bound->value && other.is_exclusive))
        *bound = other;
}

static void narrow_bound(struct number_bound *bound, int32_t side, const json_t *inclusive, const json_t *exclusive)
{
    for (int32_t i = 0; i < 2; i++) {
        const json_t *number = i ? exclusive : inclusive;
        struct number_bound other = {json_exact_number(number), i || json_is_true(exclusive)}; /* true in draft 4 */
        if (json_is_number(number))
            tighten(bound, side, other);
    }
}

static void narrow_bounds(struct number_range *range, const json_t *schema)
{
    narrow_bound(&range->low, 1, json_member(schema, "minimum"), json_member(schema, "exclusiveMinimum"));
    narrow_bound(&range->high, -1, json_member(schema, "maximum"), json_member(schema, "exclusiveMaximum"));
}

static void learn_keywords(struct schema_graph *graph, struct schema_part part, struct facts *facts)
{
    const json_t *schema = part.json, *type = json_member(schema, "type"),
                 *multiple_of = json_member(schema, "multipleOf");
    bool is_false = json_is_false(schema) || schema_is_empty(json_member(schema, "not"));
    facts->types &= is_false ? 0 : type ? schema_types(type) : ALL_TYPES;
    narrow_limits(&facts->length, schema, "minLength", "maxLength");
    narrow_limits(&facts->n_items, schema, "minItems", "maxItems");
    narrow_limits(&facts->n_properties, schema, "minProperties", "maxProperties");
    narrow_bounds(&facts->numbers, schema);
    struct divisor divisor;
    if (multiple_of && work_spend(graph->budget, 256) && divisor_read(json_exact_number(multiple_of), &divisor) &&
        !divisor_combine(&facts->numbers.multiple_of, divisor))
        work_fail(graph->budget, "'multipleOf' at %s is too large", part.path);
}

static struct limits intersect(struct limits a, struct limits b)
{
    return (struct limits){MAX(a.min, b.min), MIN(a.max, b.max)};
}

static void learn_claim(const struct claim *claim, struct facts *facts)
{
    facts->types &= claim->types;
    if (claim->kind == CLAIM_SIZE) {
        struct limits *size = claim->types == TYPE_STRING  ? &facts->length
                              : claim->types == TYPE_ARRAY ? &facts->n_items
                                                           : &facts->n_properties;
        *size = intersect(*size, claim->count);
    }
    if (claim->kind == CLAIM_BELOW || claim->kind == CLAIM_ABOVE) {
        struct number_range denied = {.low.value = -HUGE_VALL, .high.value = HUGE_VALL};
        narrow_bounds(&denied, claim->json);
        bool is_above = claim->kind == CLAIM_ABOVE;
        struct number_bound bound = is_above ? denied.high : denied.low;
        bound.is_exclusive = !bound.is_exclusive;
        tighten(is_above ? &facts->numbers.low : &facts->numbers.high, is_above ? 1 : -1, bound);
    }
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
    for (int32_t i = 0; i < terms.count && work_spend(graph->budget, term_kind(terms.at[i]) == TERM_KEYWORDS ? 64 : 4);
         i++) {
        const json_t *value = term_value(graph, terms.at[i]);
        if (term_kind(terms.at[i]) == TERM_KEYWORDS)
            learn_keywords(graph, term_part(graph, terms.at[i]), &facts);
        if (term_kind(terms.at[i]) == TERM_CLAIM)
            learn_claim(term_claim(graph, terms.at[i]), &facts);
        if (value)
            facts.types &= json_type_of(value);
        if (json_is_array(value)) {
            int32_t size = (int32_t)json_array_size(value);
            facts.n_items = intersect(facts.n_items, (struct limits){size, size});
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

static bool is_listed(struct work_budget *budget, const json_t *scalar, const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list) && !budget->failed; i++)
        if (json_is_same(budget, scalar, json_array_get(list, i)))
            return true;
    return false;
}

/* As far as the facts and the patterns do not say. */
static bool term_admits(struct schema_graph *graph, int32_t term, const json_t *scalar)
{
    const json_t *json = term_part(graph, term).json;
    const struct claim *claim = term_claim(graph, term);
    enum term_kind kind = term_kind(term);
    struct divisor divisor;
    if (kind == TERM_VALUE || kind == TERM_UNEQUAL)
        return json_is_same(graph->budget, scalar, json) == (kind == TERM_VALUE);
    if (kind == TERM_ENUM || kind == TERM_UNLISTED)
        return is_listed(graph->budget, scalar, json) == (kind == TERM_ENUM);
    return !claim || claim->kind != CLAIM_NO_MULTIPLE || !work_spend(graph->budget, 256) ||
           !divisor_read(json_exact_number(claim->json), &divisor) ||
           !divisor_divides(divisor, json_exact_number(scalar));
}

bool terms_admit(struct schema_graph *graph, int_vector terms, const struct facts *facts, const json_t *scalar)
{
    int64_t length = (int64_t)utf8_count(json_to_str(scalar));
    int64_t work = 4 + length + terms.count + (facts->numbers.multiple_of.n_decimals > 0 ? 256 : 0);
    if (!work_spend(graph->budget, work) || !(facts->types & json_type_of(scalar)) ||
        (json_is_number(scalar) && !number_range_has(&facts->numbers, json_exact_number(scalar))) ||
        (json_is_string(scalar) && (length < facts->length.min || length > facts->length.max)))
        return false;
    for (int32_t i = 0, source = terms_candidates(graph, terms).position; i < terms.count; i++)
        if (i != source && !term_admits(graph, terms.at[i], scalar))
            return false;
    return true;
}
