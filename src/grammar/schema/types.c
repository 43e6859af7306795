#include "grammar/schema/types.h"

/* Only references can make the work exceed the schema's size, so only what lies under one is counted. */
enum { MAX_DEPTH = 64, MAX_REFERRED_STEPS = 1 << 14 };

struct survey {
    const json_t *root;
    json_t *found;
    int32_t depth, n_references, n_steps;
    bool failed;
};

static bool may_step(struct survey *survey)
{
    return survey->depth < MAX_DEPTH && (survey->n_references == 0 || ++survey->n_steps < MAX_REFERRED_STEPS);
}

/* NULL for a pointer that needs more than plain names. */
static const json_t *follow_reference(const struct survey *survey, const json_t *schema)
{
    const char *rest = json_to_str(json_member(schema, "$ref")).data;
    const json_t *target = *rest++ == '#' ? survey->root : NULL;
    for (size_t length; target && *rest; rest += length) {
        length = strcspn(++rest, "/");
        target = json_object_getn(target, rest, length);
    }
    return target;
}

static unsigned type_of_value(const json_t *value)
{
    static const unsigned types[] = {
        [JSON_OBJECT] = TYPE_OBJECT, [JSON_ARRAY] = TYPE_ARRAY,    [JSON_STRING] = TYPE_STRING,
        [JSON_NULL] = TYPE_NULL,     [JSON_INTEGER] = TYPE_NUMBER, [JSON_REAL] = TYPE_NUMBER,
        [JSON_TRUE] = TYPE_BOOLEAN,  [JSON_FALSE] = TYPE_BOOLEAN,
    };
    return types[json_typeof(value)];
}

static unsigned types_of(struct survey *survey, const json_t *schema);

static unsigned types_of_any(struct survey *survey, const json_t *list, bool has_schemas)
{
    unsigned types = 0;
    for (size_t i = 0; i < json_array_size(list); i++) {
        if (!may_step(survey))
            return ALL_TYPES;
        types |= has_schemas ? types_of(survey, json_array_get(list, i)) : type_of_value(json_array_get(list, i));
    }
    return types ? types : ALL_TYPES;
}

static unsigned types_of(struct survey *survey, const json_t *schema)
{
    if (!json_is_object(schema) || !may_step(survey))
        return ALL_TYPES;
    const json_t *only = json_object_get(schema, "const"), *all = json_member(schema, "allOf");
    unsigned types = schema_types(json_member(schema, "type"));
    types = !types ? ALL_TYPES : types & TYPE_INTEGER ? types | TYPE_NUMBER : types;
    types &= only ? type_of_value(only) : ALL_TYPES;
    survey->depth++;
    types &= types_of_any(survey, json_member(schema, "enum"), false);
    types &= types_of_any(survey, json_member(schema, "anyOf"), true);
    types &= types_of_any(survey, json_member(schema, "oneOf"), true);
    for (size_t i = 0; i < json_array_size(all) && may_step(survey); i++)
        types &= types_of(survey, json_array_get(all, i));
    survey->n_references++;
    types &= types_of(survey, follow_reference(survey, schema));
    survey->n_references--;
    survey->depth--;
    return (types ? types : ALL_TYPES) | (json_is_true(json_member(schema, "nullable")) ? TYPE_NULL : 0);
}

static void add_property(struct survey *survey, const char *name, const json_t *schema)
{
    json_int_t types = json_integer_value(json_object_get(survey->found, name)) | types_of(survey, schema);
    survey->failed |= json_object_set_new(survey->found, name, json_integer(types)) != 0;
}

static void add_properties(struct survey *survey, const json_t *schema)
{
    static const char *const lists[] = {"allOf", "anyOf", "oneOf"};
    if (!json_is_object(schema) || !may_step(survey))
        return;
    survey->depth++;
    json_t *properties = json_member(schema, "properties"), *others = json_member(schema, "additionalProperties");
    for (void *at = json_object_iter(properties); at && may_step(survey); at = json_object_iter_next(properties, at))
        add_property(survey, json_object_iter_key(at), json_object_iter_value(at));
    if (json_is_object(others))
        add_property(survey, OTHER_PROPERTIES, others);
    json_t *patterns = json_is_object(others) ? json_member(schema, "patternProperties") : NULL;
    for (void *at = json_object_iter(patterns); at && may_step(survey); at = json_object_iter_next(patterns, at))
        add_property(survey, OTHER_PROPERTIES, json_object_iter_value(at));
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        for (size_t k = 0; k < json_array_size(json_member(schema, lists[i])) && may_step(survey); k++)
            add_properties(survey, json_array_get(json_member(schema, lists[i]), k));
    survey->n_references++;
    add_properties(survey, follow_reference(survey, schema));
    survey->n_references--;
    survey->depth--;
}

json_t *schema_property_types(const json_t *schema)
{
    struct survey survey = {.root = schema, .found = json_object()};
    add_properties(&survey, schema);
    if (!survey.failed)
        return survey.found;
    json_decref(survey.found);
    return NULL;
}
