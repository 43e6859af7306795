/* The first pass over a schema, which checks each keyword against one table so that later passes need not. Parts are
 * numbered as they are found. Those that apply to the same value as their owner ($ref, allOf, `not` and their like) are
 * checked depth first, so meeting one that is still open means a cycle that reads no input. Properties and items
 * wait their turn in the list. What the root does not lead to, such as an unused definition, is never looked at. */
#include "grammar/schema/graph.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "grammar/schema/numbers.h"

enum { MAX_DEPTH_IN_PLACE = 64, PATH_SIZE = 200 };

enum shape {
    SHAPE_REFERENCE,
    SHAPE_BRANCHES,
    SHAPE_VALUES,
    /* The rest are what `has_keywords` stands for. */
    SHAPE_TYPE,
    SHAPE_COUNT,
    SHAPE_NUMBER,
    SHAPE_NUMBER_OR_FLAG,
    SHAPE_DIVISOR,
    SHAPE_STRING,
    SHAPE_NAMES,
    SHAPE_FLAG,
    SHAPE_SCHEMA,
    SHAPE_SCHEMA_OR_LIST,
    SHAPE_LIST,
    SHAPE_MAP,
    SHAPE_PATTERN_MAP,
    /* And these are what `has_conditions` stands for. */
    SHAPE_CONTAINED,
    SHAPE_CONDITION,
    SHAPE_DEPENDENCIES,
    SHAPE_REFUSED,
};

static const char *const expectations[] = {
    [SHAPE_REFERENCE] = "must be a string",
    [SHAPE_BRANCHES] = "must be a list of at least one schema",
    [SHAPE_VALUES] = "must be a list of at least one value",
    [SHAPE_TYPE] = "must be null, boolean, integer, number, string, array or object, or a list of those",
    [SHAPE_COUNT] = "must be an integer, 0 or more",
    [SHAPE_NUMBER] = "must be a number",
    [SHAPE_NUMBER_OR_FLAG] = "must be a number",
    [SHAPE_DIVISOR] = "must be above 0 and below 2^63, with at most 12 decimals",
    [SHAPE_STRING] = "must be a string",
    [SHAPE_NAMES] = "must be a list of strings",
    [SHAPE_LIST] = "must be a list of schemas",
    [SHAPE_MAP] = "must be an object of schemas",
    [SHAPE_PATTERN_MAP] = "must be an object of schemas",
    [SHAPE_FLAG] = "must be true or false",
    [SHAPE_DEPENDENCIES] = "must be an object of schemas or of lists of strings",
    [SHAPE_REFUSED] = "cannot be enforced",
};

/* Any other keyword is an annotation. */
static const struct keyword {
    const char *name;
    enum shape shape;
    const char *beside; /* without which it is an annotation */
} keywords[] = {
    {"type", .shape = SHAPE_TYPE},
    {"properties", .shape = SHAPE_MAP},
    {"required", .shape = SHAPE_NAMES},
    {"additionalProperties", .shape = SHAPE_SCHEMA},
    {"propertyNames", .shape = SHAPE_SCHEMA},
    {"minProperties", .shape = SHAPE_COUNT},
    {"maxProperties", .shape = SHAPE_COUNT},
    {"items", .shape = SHAPE_SCHEMA_OR_LIST},
    {"prefixItems", .shape = SHAPE_LIST},
    {"additionalItems", .shape = SHAPE_SCHEMA},
    {"minItems", .shape = SHAPE_COUNT},
    {"maxItems", .shape = SHAPE_COUNT},
    {"pattern", .shape = SHAPE_STRING},
    {"format", .shape = SHAPE_STRING},
    {"minLength", .shape = SHAPE_COUNT},
    {"maxLength", .shape = SHAPE_COUNT},
    {"minimum", .shape = SHAPE_NUMBER},
    {"maximum", .shape = SHAPE_NUMBER},
    {"exclusiveMinimum", .shape = SHAPE_NUMBER_OR_FLAG},
    {"exclusiveMaximum", .shape = SHAPE_NUMBER_OR_FLAG},
    {"multipleOf", .shape = SHAPE_DIVISOR},
    {"enum", .shape = SHAPE_VALUES},
    {"$ref", .shape = SHAPE_REFERENCE},
    {"allOf", .shape = SHAPE_BRANCHES},
    {"anyOf", .shape = SHAPE_BRANCHES},
    {"oneOf", .shape = SHAPE_BRANCHES},
    {"uniqueItems", .shape = SHAPE_FLAG},
    {"patternProperties", .shape = SHAPE_PATTERN_MAP},
    {"contains", .shape = SHAPE_CONTAINED},
    {"minContains", SHAPE_COUNT, .beside = "contains"},
    {"maxContains", SHAPE_COUNT, .beside = "contains"},
    {"not", .shape = SHAPE_CONDITION},
    {"if", .shape = SHAPE_CONDITION},
    {"then", SHAPE_CONDITION, .beside = "if"},
    {"else", SHAPE_CONDITION, .beside = "if"},
    {"dependencies", .shape = SHAPE_DEPENDENCIES},
    {"dependentRequired", .shape = SHAPE_DEPENDENCIES},
    {"dependentSchemas", .shape = SHAPE_DEPENDENCIES},
    {"unevaluatedItems", .shape = SHAPE_REFUSED},
    {"unevaluatedProperties", .shape = SHAPE_REFUSED},
    {"$dynamicRef", .shape = SHAPE_REFUSED},
    {"$recursiveRef", .shape = SHAPE_REFUSED},
};

unsigned schema_types(const json_t *type)
{
    static const struct {
        const char *name;
        unsigned types;
    } names[] = {{"null", TYPE_NULL},     {"boolean", TYPE_BOOLEAN}, {"integer", TYPE_INTEGER},
                 {"string", TYPE_STRING}, {"array", TYPE_ARRAY},     {"number", TYPE_INTEGER | TYPE_FRACTION},
                 {"object", TYPE_OBJECT}};
    unsigned types = 0;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (str_equal(json_to_str(type), str_from(names[i].name)))
            return names[i].types;
    for (size_t i = 0; i < json_array_size(type); i++) {
        const json_t *name = json_array_get(type, i);
        if (i >= COUNT_OF(names) || !json_is_string(name) || !schema_types(name))
            return 0;
        types |= schema_types(name);
    }
    return types;
}

static bool has_shape(const json_t *value, enum shape shape)
{
    double number = json_number_value(value);
    switch (shape) {
    case SHAPE_BRANCHES:
    case SHAPE_VALUES:
        return json_array_size(value) > 0;
    case SHAPE_TYPE:
        return schema_types(value) != 0;
    case SHAPE_COUNT:
        return json_is_number(value) && number >= 0 && number == floor(number);
    case SHAPE_NUMBER:
    case SHAPE_NUMBER_OR_FLAG:
        return json_is_number(value) || (shape == SHAPE_NUMBER_OR_FLAG && json_is_boolean(value));
    case SHAPE_DIVISOR:
        return divisor_read(json_exact_number(value), &(struct divisor){0});
    case SHAPE_REFERENCE:
    case SHAPE_STRING:
        return json_is_string(value);
    case SHAPE_NAMES:
        for (size_t i = 0; i < json_array_size(value); i++)
            if (!json_is_string(json_array_get(value, i)))
                return false;
        return json_is_array(value);
    case SHAPE_LIST:
        return json_is_array(value);
    case SHAPE_MAP:
    case SHAPE_PATTERN_MAP:
        return json_is_object(value);
    case SHAPE_FLAG:
        return json_is_boolean(value);
    case SHAPE_DEPENDENCIES:
        for (void *at = json_object_iter((json_t *)value); at; at = json_object_iter_next((json_t *)value, at))
            if (json_is_array(json_object_iter_value(at)) && !has_shape(json_object_iter_value(at), SHAPE_NAMES))
                return false;
        return json_is_object(value);
    default:
        return shape != SHAPE_REFUSED;
    }
}

int32_t schema_graph_number(struct schema_graph *graph, const json_t *json)
{
    int32_t number = intern(graph->budget, &graph->numbers, &json, sizeof json);
    if (number == graph->parts.count)
        (void)vector_push(graph->budget, graph->parts, (struct schema_part){.json = json, .path = "#"});
    return graph->budget->failed ? -1 : number;
}

const struct automaton *schema_graph_regex(struct schema_graph *graph, struct str source, enum regex_use use)
{
    int32_t number = intern(graph->budget, &graph->regexes[use], source.data, source.length);
    if (number == graph->automaton_of_regex[use].count)
        (void)vector_push(graph->budget, graph->automaton_of_regex[use], regex_compile(graph->budget, source, use));
    return graph->budget->failed ? NULL : graph->automaton_of_regex[use].at[number];
}

enum pattern_match schema_graph_match(struct schema_graph *graph, struct str pattern, struct str text)
{
    const struct automaton *narrow = schema_graph_regex(graph, pattern, REGEX_PATTERN);
    if (!narrow || !work_spend(graph->budget, 4 * (int64_t)text.length))
        return MISMATCHES;
    if (automaton_accepts(narrow, text))
        return MATCHES;
    bool is_disputed = false; /* engines agree about printable ASCII, and a wide automaton can be large */
    for (size_t i = 0; i < text.length; i++)
        is_disputed |= (unsigned char)text.data[i] < ' ' || (unsigned char)text.data[i] > '~';
    const struct automaton *wide = is_disputed ? schema_graph_regex(graph, pattern, REGEX_WIDE_PATTERN) : NULL;
    return wide && automaton_accepts(wide, text) ? MAY_MATCH : MISMATCHES;
}

long double json_exact_number(const json_t *number)
{
    return json_is_integer(number) ? (long double)json_integer_value(number) : json_real_value(number);
}

bool json_is_same(struct work_budget *budget, const json_t *a, const json_t *b)
{
    if (!a || !b || !work_spend(budget, 2 + (int64_t)json_string_length(a) / 32))
        return false;
    if (json_is_number(a) && json_is_number(b))
        return json_exact_number(a) == json_exact_number(b);
    if (json_typeof(a) != json_typeof(b) || json_array_size(a) != json_array_size(b) ||
        json_object_size(a) != json_object_size(b))
        return false;
    for (size_t i = 0; i < json_array_size(a); i++)
        if (!json_is_same(budget, json_array_get(a, i), json_array_get(b, i)))
            return false;
    for (void *at = json_object_iter((json_t *)a); at; at = json_object_iter_next((json_t *)a, at))
        if (!work_spend(budget, 8 + (int64_t)json_object_iter_key_len(at) / 4) ||
            !json_is_same(budget, json_object_iter_value(at), json_object_get(b, json_object_iter_key(at))))
            return false;
    return !json_is_string(a) || json_equal(a, b);
}

static bool is_only_reference(const struct schema_graph *graph, const json_t *json)
{
    return graph->draft <= 7 && json_is_string(json_member(json, "$ref"));
}

static bool has_id(const struct schema_graph *graph, const json_t *json)
{
    return json != graph->root && !is_only_reference(graph, json) && json_is_string(json_object_get(json, "$id"));
}

/* Numbers a part and, if it is new, gives it a place: `name` within `parent`. A schema then waits to be checked. */
static int32_t discover(struct schema_graph *graph, struct schema_part parent, const char *name, const json_t *json,
                        bool is_schema)
{
    int32_t n_known = graph->parts.count, number = schema_graph_number(graph, json);
    if (number < 0)
        return -1;
    struct schema_part *part = &graph->parts.at[number];
    char path[PATH_SIZE];
    snprintf(path, sizeof path, "%.140s%s%.50s", parent.path, *name ? "/" : "", name);
    if (is_schema && !json_is_object(json) && !json_is_boolean(json))
        work_fail(graph->budget, "the schema at %s must be an object or a boolean", path);
    char *kept = number == n_known ? work_alloc(graph->budget, strlen(path) + 1, 1) : NULL;
    if (kept) {
        part->path = memcpy(kept, path, strlen(path) + 1);
        part->is_embedded = parent.is_embedded || has_id(graph, json);
    }
    if (is_schema && part->progress == PART_NOT_A_SCHEMA)
        part->progress = PART_UNCHECKED;
    return graph->budget->failed ? -1 : number;
}

/* Undoes the escapes of a URI and then those of a JSON pointer, in place. False for a NUL. */
static bool unescape(char *token)
{
    char *out = token;
    for (const char *in = token; *in; in++) {
        if (*in == '%' && isxdigit((unsigned char)in[1]) && isxdigit((unsigned char)in[2])) {
            if (!(*out++ = (char)strtol((char[]){in[1], in[2], 0}, NULL, 16)))
                return false;
            in += 2;
        } else if (*in == '~' && (in[1] == '0' || in[1] == '1')) {
            *out++ = *++in == '0' ? '~' : '/';
        } else {
            *out++ = *in;
        }
    }
    *out = '\0';
    return true;
}

static const json_t *follow_pointer(struct schema_graph *graph, struct str pointer, bool *is_embedded)
{
    char *rest = work_alloc(graph->budget, pointer.length + 1, 1);
    if (!rest || strlen(pointer.data) != pointer.length)
        return NULL;
    memcpy(rest, pointer.data, pointer.length);
    const json_t *json = strcmp(strsep(&rest, "/"), "#") == 0 ? graph->root : NULL;
    while (json && rest) {
        char *token = strsep(&rest, "/");
        if (!unescape(token))
            return NULL;
        bool is_index = json_is_array(json) && *token && !token[strspn(token, "0123456789")];
        json = is_index ? json_array_get(json, strtoul(token, NULL, 10)) : json_object_get(json, token);
        *is_embedded |= has_id(graph, json);
    }
    return json;
}

static void check_schema(struct schema_graph *graph, int32_t number, int32_t depth);

static void check_reference(struct schema_graph *graph, int32_t number, struct str pointer, int32_t depth)
{
    struct schema_part part = graph->parts.at[number], place = {.path = pointer.data};
    const json_t *target = follow_pointer(graph, pointer, &place.is_embedded);
    if (part.is_embedded)
        work_fail(graph->budget, "'$ref' at %s is under a nested '$id', which is not supported", part.path);
    if (!target) {
        work_fail(graph->budget, "'$ref' at %s must point into this schema, and \"%.100s\" does not", part.path,
                  pointer.data);
        return;
    }
    graph->parts.at[number].target = target;
    check_schema(graph, discover(graph, place, "", target, true), depth + 1);
}

/* Branches and conditions apply to the same value as their owner, so they are checked at once, to find cycles. */
static void check_children(struct schema_graph *graph, struct schema_part owner, const struct keyword *keyword,
                           const json_t *value, int32_t depth)
{
    enum shape shape = keyword->shape;
    bool is_one = shape == SHAPE_SCHEMA || shape == SHAPE_CONTAINED || shape == SHAPE_CONDITION ||
                  (shape == SHAPE_SCHEMA_OR_LIST && !json_is_array(value));
    int32_t number = discover(graph, owner, keyword->name, value, is_one);
    if (shape == SHAPE_CONDITION)
        check_schema(graph, number, depth + 1);
    if (is_one || number < 0)
        return;
    struct schema_part list = graph->parts.at[number];
    if (shape == SHAPE_BRANCHES)
        graph->parts.at[number].tag = json_member(json_member(owner.json, "discriminator"), "propertyName");
    const char *name;
    json_t *member;
    json_object_foreach((json_t *)value, name, member)
    {
        int32_t child = discover(graph, list, name, member, shape != SHAPE_DEPENDENCIES || !json_is_array(member));
        if (shape == SHAPE_DEPENDENCIES)
            check_schema(graph, child, depth + 1);
        if (shape == SHAPE_PATTERN_MAP && child >= 0 && !schema_graph_regex(graph, str_from(name), REGEX_PATTERN))
            error_prepend(graph->budget->error, "'patternProperties' at %s", owner.path);
    }
    for (size_t i = 0; i < json_array_size(value) && !graph->budget->failed; i++) {
        char index[24];
        snprintf(index, sizeof index, "%zu", i);
        int32_t child = discover(graph, list, index, json_array_get(value, i), true);
        if (shape == SHAPE_BRANCHES)
            check_schema(graph, child, depth + 1);
    }
}

static void check_keyword(struct schema_graph *graph, int32_t number, const struct keyword *keyword,
                          const json_t *value, int32_t depth)
{
    struct schema_part part = graph->parts.at[number];
    enum shape shape = keyword->shape;
    bool is_false = strcmp(keyword->name, "not") == 0 && schema_is_empty(value); /* zod's way to write `false` */
    graph->parts.at[number].has_keywords |= is_false || (shape >= SHAPE_TYPE && shape < SHAPE_CONTAINED);
    graph->parts.at[number].has_conditions |= !is_false && shape >= SHAPE_CONTAINED;
    graph->has_conditions |= !is_false && shape >= SHAPE_PATTERN_MAP;
    if (!has_shape(value, shape))
        work_fail(graph->budget, "'%s' at %s %s", keyword->name, part.path, expectations[shape]);
    else if (shape == SHAPE_REFERENCE)
        check_reference(graph, number, json_to_str(value), depth);
    else if (shape == SHAPE_VALUES)
        discover(graph, part, keyword->name, value, false);
    else if (shape == SHAPE_BRANCHES || shape >= SHAPE_SCHEMA)
        check_children(graph, part, keyword, value, depth);
}

static void check_schema(struct schema_graph *graph, int32_t number, int32_t depth)
{
    if (number < 0 || graph->parts.at[number].progress == PART_NOT_A_SCHEMA ||
        graph->parts.at[number].progress == PART_CHECKED)
        return;
    struct schema_part part = graph->parts.at[number];
    if (part.progress == PART_OPEN)
        work_fail(graph->budget, "'$ref' leads from %s back to it without entering an array or an object", part.path);
    if (depth > MAX_DEPTH_IN_PLACE)
        work_fail(graph->budget, "'$ref', branches and conditions are nested too deeply at %s", part.path);
    graph->parts.at[number].progress = PART_OPEN;
    graph->parts.at[number].has_keywords = json_is_false(part.json);
    bool ignores_siblings = is_only_reference(graph, part.json);
    for (size_t i = 0; i < COUNT_OF(keywords) && work_spend(graph->budget, 2); i++) {
        const json_t *value = json_member(part.json, keywords[i].name);
        if (value && keywords[i].beside && !json_member(part.json, keywords[i].beside))
            continue;
        if (value && (!ignores_siblings || keywords[i].shape == SHAPE_REFERENCE))
            check_keyword(graph, number, &keywords[i], value, depth);
    }
    graph->parts.at[number].progress = PART_CHECKED;
}

/* Later drafts are named by date, under "draft/". */
static int32_t read_draft(const json_t *root)
{
    static const char numbered[] = "json-schema.org/draft-0";
    const char *name = json_to_str(json_member(root, "$schema")).data, *old = strstr(name, numbered);
    if (!old)
        return strstr(name, "draft/2019") ? 2019 : 2020;
    char digit = old[sizeof numbered - 1];
    return digit == '7' ? 7 : digit == '6' ? 6 : 4;
}

bool schema_graph_check(struct schema_graph *graph, struct work_budget *budget, const json_t *root)
{
    *graph = (struct schema_graph){.budget = budget, .root = root, .draft = read_draft(root)};
    discover(graph, (struct schema_part){.path = "#"}, "", root, true);
    for (int32_t number = 0; number < graph->parts.count && !budget->failed; number++)
        check_schema(graph, number, 0);
    return !budget->failed;
}
