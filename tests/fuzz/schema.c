/* The input is a JSON Schema, or a list of choices. Whatever its masks let through must be JSON that a validator of the
 * plainer keywords accepts. tests/grammar has the comparison with a whole validator. */
#include <math.h>

#include "fuzz/grammar_walk.h"
#include "fuzz/support.h"
#include "text/utf8.h"

/* Every number of the value is a real. */
static bool has_type(const json_t *value, const json_t *type)
{
    static const char *const names[] = {
        [JSON_OBJECT] = "object", [JSON_ARRAY] = "array",   [JSON_STRING] = "string", [JSON_REAL] = "number",
        [JSON_TRUE] = "boolean",  [JSON_FALSE] = "boolean", [JSON_NULL] = "null",     [JSON_INTEGER] = "integer",
    };
    for (size_t i = 0; i < json_array_size(type); i++)
        if (has_type(value, json_array_get(type, i)))
            return true;
    bool is_integer = json_is_real(value) && json_real_value(value) == floor(json_real_value(value));
    return str_equal(json_to_str(type), str_from(names[json_typeof(value)])) ||
           (is_integer && str_equal(json_to_str(type), str_from(names[JSON_INTEGER])));
}

static bool is_within(double number, const json_t *schema, const char *low_key, const char *high_key)
{
    const json_t *low = json_member(schema, low_key), *high = json_member(schema, high_key);
    return !(json_is_number(low) && number < json_number_value(low)) &&
           !(json_is_number(high) && number > json_number_value(high));
}

static bool fits(json_t *value, const json_t *schema);

static bool array_fits(json_t *array, const json_t *schema)
{
    const json_t *prefix = json_member(schema, "prefixItems"), *rest = json_member(schema, "items");
    for (size_t i = 0; i < json_array_size(array); i++)
        if (!fits(json_array_get(array, i), i < json_array_size(prefix) ? json_array_get(prefix, i) : rest))
            return false;
    for (size_t i = 0; i < json_array_size(array) && json_is_true(json_member(schema, "uniqueItems")); i++) {
        const json_t *item = json_array_get(array, i);
        for (size_t k = 0; k < i && fabs(json_number_value(item)) < 0x1p53; k++) /* larger ones were rounded */
            if (json_equal(item, json_array_get(array, k)))
                return false;
    }
    return is_within((double)json_array_size(array), schema, "minItems", "maxItems");
}

static bool object_fits(json_t *object, const json_t *schema)
{
    const json_t *required = json_member(schema, "required");
    for (size_t i = 0; i < json_array_size(required); i++)
        if (!json_object_get(object, json_to_str(json_array_get(required, i)).data))
            return false;
    const json_t *others =
        json_member(schema, "patternProperties") ? NULL : json_member(schema, "additionalProperties");
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        const json_t *declared = json_object_get(json_member(schema, "properties"), json_object_iter_key(at));
        if (!fits(json_object_iter_value(at), declared ? declared : others))
            return false;
    }
    return is_within((double)json_object_size(object), schema, "minProperties", "maxProperties");
}

static size_t count_fitting(json_t *value, const json_t *schemas)
{
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(schemas); i++)
        count += fits(value, json_array_get(schemas, i));
    return count;
}

static bool fits(json_t *value, const json_t *schema)
{
    const json_t *type = json_member(schema, "type"), *all = json_member(schema, "allOf");
    const json_t *any = json_member(schema, "anyOf"), *one = json_member(schema, "oneOf");
    if (json_is_false(schema) || (type && !has_type(value, type)) || count_fitting(value, all) < json_array_size(all) ||
        (any && !count_fitting(value, any)) || (one && !count_fitting(value, one)))
        return false;
    if (json_is_string(value))
        return is_within((double)utf8_count(json_to_str(value)), schema, "minLength", "maxLength");
    if (json_is_real(value))
        return is_within(json_real_value(value), schema, "minimum", "maximum") &&
               is_within(json_real_value(value), schema, "exclusiveMinimum", "exclusiveMaximum");
    return json_is_array(value) ? array_fits(value, schema) : !json_is_object(value) || object_fits(value, schema);
}

static void judge_document(struct str text, const void *schema)
{
    json_error_t cause;
    json_t *value =
        json_loadb(text.data, text.length, JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &cause);
    if (!value && json_error_code(&cause) == json_error_null_byte_in_key)
        return; /* JSON allows that, and jansson does not */
    if (!value || !fits(value, schema))
        fuzz_fail("%s: %s", value ? "this does not fit the schema" : cause.text, text.data);
    json_decref(value);
}

static void judge_choice(struct str text, const void *choices)
{
    for (size_t i = 0; i < json_array_size(choices); i++)
        if (str_equal(text, json_to_str(json_array_get(choices, i))))
            return;
    fuzz_fail("this is none of the choices: %s", text.data);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error error;
    json_t *source = json_input_parse(fuzz_input(data, size), SIZE_MAX, &error);
    uint64_t random = fuzz_seed(fuzz_input(data, size));
    if (json_is_array(source))
        grammar_walk(GRAMMAR_CHOICE, source, random, judge_choice, source);
    else if (source)
        grammar_walk(GRAMMAR_JSON_SCHEMA, source, random, judge_document, source);
    json_decref(source);
    return 0;
}
