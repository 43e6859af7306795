#include "text/component.h"

#include <stdlib.h>

#include "text/utf8.h"

bool component_flatten(const json_t *stage, const char *list_key, struct component *component, struct error *error)
{
    if (!stage)
        return true;
    if (!component_says(stage, "type", "Sequence")) {
        if (component->count == COMPONENT_MAX_STEPS)
            return fail_as(error, ERROR_INVALID, "more than %d steps are not supported", COMPONENT_MAX_STEPS);
        component->steps[component->count++] = stage;
        return true;
    }
    const json_t *list = json_member(stage, list_key);
    if (!json_is_array(list))
        return fail_as(error, ERROR_INVALID, "a Sequence needs a list of %s", list_key);
    /* JSON_MAX_DEPTH bounds this recursion. */
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!component_flatten(json_array_get(list, i), list_key, component, error))
            return false;
    return true;
}

bool component_says(const json_t *step, const char *key, const char *value)
{
    return str_equal(json_to_str(json_member(step, key)), str_from(value));
}

bool component_flag(const json_t *step, const char *key, bool if_absent)
{
    const json_t *flag = json_member(step, key);
    return flag ? json_is_true(flag) : if_absent;
}

bool component_text(const json_t *step, const char *key, struct arena *arena, struct str *text, struct error *error)
{
    if (!json_is_string(json_member(step, key)))
        return fail_as(error, ERROR_INVALID, "%s must be a string", key);
    *text = json_to_str(json_member(step, key));
    text->data = arena_copy(arena, text->data, text->length);
    return text->data || fail_no_memory(error);
}

bool component_refuse(const json_t *step, const char *key, struct error *error)
{
    char *value = json_dumps(json_member(step, key), JSON_ENCODE_ANY);
    fail_as(error, ERROR_INVALID, "%s %.200s is not supported", key, value ? value : "null");
    free(value);
    return false;
}

bool component_check_growth(double growth, struct error *error)
{
    return growth <= COMPONENT_MAX_GROWTH ||
           fail_as(error, ERROR_INVALID, "it could make a text more than %d times as long", COMPONENT_MAX_GROWTH);
}

bool replacement_load(struct replacement *replacement, const json_t *step, struct arena *arena, struct error *error)
{
    const json_t *pattern = json_member(step, "pattern");
    if (json_to_str(json_member(pattern, "String")).length == 0)
        return component_refuse(step, "pattern", error) || fail_within(error, "Replace");
    return component_text(pattern, "String", arena, &replacement->from, error) &&
           component_text(step, "content", arena, &replacement->to, error) &&
           component_check_growth(replacement_growth(replacement), error);
}

void replacement_apply(const struct replacement *replacement, struct str text, struct buffer *replaced)
{
    for (size_t at = 0; at < text.length;) {
        size_t found = str_search(text, at, replacement->from);
        buffer_append(replaced, text.data + at, found - at);
        if (found < text.length)
            buffer_append(replaced, replacement->to.data, replacement->to.length);
        at = found + replacement->from.length;
    }
}

double replacement_growth(const struct replacement *replacement)
{
    return MAX((double)replacement->to.length / (double)replacement->from.length, 1);
}

bool metaspace_load(struct metaspace *metaspace, const json_t *step, struct arena *arena, struct error *error)
{
    if (!component_text(step, "replacement", arena, &metaspace->mark, error))
        return false;
    if (utf8_count(metaspace->mark) != 1)
        return component_refuse(step, "replacement", error);
    if (!component_flag(step, "add_prefix_space", true) || component_says(step, "prepend_scheme", "never"))
        metaspace->prepend = PREPEND_NEVER;
    else if (component_says(step, "prepend_scheme", "first"))
        metaspace->prepend = PREPEND_FIRST;
    else if (component_says(step, "prepend_scheme", "always") || !json_member(step, "prepend_scheme"))
        metaspace->prepend = PREPEND_ALWAYS;
    else
        return component_refuse(step, "prepend_scheme", error);
    return true;
}

int32_t byte_level_byte(int32_t code_point)
{
    if (code_point < LOW_GROUP)
        return byte_level_code_point(code_point) == code_point ? code_point : -1;
    if (code_point < MIDDLE_GROUP)
        return code_point - LOW_GROUP;
    if (code_point < SOFT_HYPHEN)
        return code_point - MIDDLE_GROUP + 0x7f;
    return code_point == SOFT_HYPHEN ? 0xad : -1;
}
