#include "model/spec/keys.h"

#include <float.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/json_input.h"

void keys_fail_no_memory(struct keys keys)
{
    if (!keys.file->failed)
        fail_no_memory(keys.file->error);
    keys.file->failed = true;
}

void keys_refuse(struct keys keys, const char *label, const json_t *value, const char *format, ...)
{
    if (keys.file->failed)
        return;
    char reason[400];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    char *spelling = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(9));
    fail_as(keys.file->error, ERROR_INVALID, "%s is %.160s: %s", label, spelling ? spelling : "missing", reason);
    free(spelling);
    keys.file->failed = true;
}

static const json_t *take(struct keys keys, const char *key)
{
    const json_t *value = json_member(keys.object, key);
    if (value && !json_object_get(keys.read, key) && json_object_set_new(keys.read, key, json_true()) != 0)
        keys_fail_no_memory(keys);
    return value;
}

const json_t *keys_get(struct keys keys, const char *key)
{
    const json_t *value = take(keys, key);
    for (const struct key_alias *known = keys.file->aliases; known && known->key; known++)
        if (strcmp(known->key, key) == 0 && take(keys, known->alias))
            value = take(keys, known->alias);
    return value;
}

bool keys_is_null(struct keys keys, const char *key)
{
    return json_is_null(json_object_get(keys.object, key));
}

struct keys keys_enter(struct keys keys, const char *key)
{
    const json_t *object = json_member(keys.object, key);
    if (!json_is_object(object))
        return (struct keys){.file = keys.file};
    if (!json_is_object(json_object_get(keys.read, key)) && json_object_set_new(keys.read, key, json_object()) != 0)
        keys_fail_no_memory(keys);
    return (struct keys){keys.file, object, json_object_get(keys.read, key)};
}

static const struct key_default *find_default(struct keys keys, const char *key)
{
    for (const struct key_default *known = keys.file->defaults; known && known->key; known++)
        if (strcmp(known->key, key) == 0)
            return known;
    return NULL;
}

bool keys_has_default(struct keys keys, const char *key)
{
    return find_default(keys, key) != NULL;
}

static double default_of(struct keys keys, const char *key, double fallback)
{
    const struct key_default *known = find_default(keys, key);
    return known ? known->value : fallback;
}

static int32_t read_integer(struct keys keys, const char *key, int32_t fallback, int32_t least, int32_t limit)
{
    const json_t *value = keys_get(keys, key);
    int64_t size = (int64_t)default_of(keys, key, fallback);
    if ((!value || json_to_integer(value, &size)) && size >= least && size <= limit)
        return (int32_t)size;
    keys_refuse(keys, key, value, "it must be an integer from %d to %d", least, limit);
    return least;
}

int32_t keys_size(struct keys keys, const char *key, int32_t fallback, int32_t limit)
{
    return read_integer(keys, key, fallback, 1, limit);
}

int32_t keys_count(struct keys keys, const char *key, int32_t fallback, int32_t limit)
{
    return read_integer(keys, key, fallback, 0, limit);
}

double keys_number(struct keys keys, const char *key, double fallback)
{
    const json_t *value = keys_get(keys, key);
    if (value && !json_is_number(value))
        keys_refuse(keys, key, value, "it must be a number");
    return json_is_number(value) ? json_number_value(value) : default_of(keys, key, fallback);
}

float keys_positive(struct keys keys, const char *key, float fallback)
{
    const json_t *value = keys_get(keys, key);
    double number = value ? json_number_value(value) : default_of(keys, key, fallback);
    if (number >= FLT_MIN && number <= FLT_MAX)
        return (float)number;
    keys_refuse(keys, key, value, "it must be a positive number");
    return 1;
}

float keys_optional(struct keys keys, const char *key)
{
    return keys_is_null(keys, key) || keys_number(keys, key, 0) == 0 ? 0 : keys_positive(keys, key, REQUIRED);
}

bool keys_flag(struct keys keys, const char *key, bool fallback)
{
    const json_t *value = keys_get(keys, key);
    if (value && !json_is_boolean(value))
        keys_refuse(keys, key, value, "it must be true or false");
    return value ? json_is_true(value) : default_of(keys, key, fallback) != 0;
}

void keys_expect(struct keys keys, const char *key, const char *const *spellings)
{
    const json_t *value = keys_get(keys, key);
    const char *const *spelling = spellings;
    while (*spelling && !json_is_text(value, *spelling))
        spelling++;
    if (value && !*spelling)
        keys_refuse(keys, key, value, "only %s is supported for this model_type", spellings[0]);
}

bool is_listed(const char *const *list, const char *text)
{
    while (list && *list && strcmp(*list, text) != 0)
        list++;
    return list && *list;
}

/* Of an object that was entered, and of those inside it. Families enter no more than three deep. */
static void list_unread(json_t *unread, const char *path, const json_t *object, const json_t *read)
{
    const char *key;
    json_t *value;
    json_object_foreach(json_is_object(read) ? (json_t *)object : NULL, key, value)
    {
        json_t *name = json_sprintf("%s.%s", path, key);
        if (name && !json_object_get(read, key) && !json_is_null(value))
            json_array_append(unread, name);
        if (name)
            list_unread(unread, json_string_value(name), value, json_object_get(read, key));
        json_decref(name);
    }
}

/* Keys that start with an underscore are transformers' own notes. */
json_t *keys_unread(struct keys keys, const char *const *harmless, const char *const *also_harmless)
{
    json_t *unread = json_array();
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)keys.object, key, value)
    {
        const json_t *read = json_object_get(keys.read, key);
        bool is_harmless = key[0] == '_' || is_listed(harmless, key) || is_listed(also_harmless, key);
        if (!read && !json_is_null(value) && !is_harmless)
            json_array_append_new(unread, json_string(key));
        list_unread(unread, key, value, read);
    }
    return unread;
}
