/* A body is read in two passes. Each row of the table reads its own field, alone; then combine.c checks the fields
 * against each other and makes the prompts. Nothing after that defaults, clamps or validates. */
#include "server/fields/read.h"

#include <stdio.h>

#include "base/log.h"
#include "server/fields/bounds.h"
#include "server/fields/combine.h"
#include "server/fields/messages.h"
#include "server/fields/scalars.h"
#include "server/fields/table.h"

enum { MAX_LISTED_KEY_BYTES = 64 };

static const json_t *look_up(const json_t *body, const char *name)
{
    const char *dot = strchr(name, '.');
    if (!dot)
        return json_member(body, name);
    char parent[64];
    snprintf(parent, sizeof parent, "%.*s", (int)(dot - name), name);
    return json_member(json_member(body, parent), dot + 1);
}

/* vLLM's /inference/v1/generate has most fields one level down. NULL on any other route. */
static const json_t *nested_fields(enum field_scope scope, const json_t *body)
{
    return scope == SCOPE_GENERATE ? json_member(body, "sampling_params") : NULL;
}

/* Takes a further place where the field may stand, which must agree with those before. */
static bool look_further(struct field_reading *reading, const json_t *object, const char *name)
{
    const json_t *value = name ? look_up(object, name) : NULL;
    if (value && reading->value && !json_equal(value, reading->value))
        return name == reading->name
                   ? fail_field(reading, "is in 'sampling_params' too, and the values differ")
                   : fail_field(reading, "and '%s' are the same field, and their values differ", name);
    if (value && !reading->value) {
        reading->name = name;
        reading->value = value;
    }
    return true;
}

/* `reading` comes with what all of the body's fields share. */
static bool read_field(struct field_reading reading, const struct field *field, const json_t *body,
                       const json_t *nested, struct parsed_body *parsed)
{
    reading.field = field;
    reading.name = field->name;
    reading.value = look_up(body, field->name);
    reading.target = (char *)parsed + field->target_at;

    if (!look_further(&reading, nested, field->name) || !look_further(&reading, body, field->alias) ||
        !look_further(&reading, nested, field->alias))
        return false;
    if (!reading.value && (field->scopes & GENERATING))
        reading.value = json_member(reading.context->defaults, field->name);
    if (field->kept_at)
        memcpy((char *)parsed + field->kept_at, &reading, sizeof reading);
    return !field->read || field->read(&reading);
}

bool fields_read(const struct field_context *context, enum field_scope scope, const json_t *body, struct arena *arena,
                 struct fields *fields, struct error *error)
{
    if (!json_is_object(body))
        return fail_as(error, ERROR_INVALID, "the request body must be a JSON object");
    struct parsed_body parsed = {.fields = {.sampling.logprobs = -1, .prompt_logprobs = -1}};
    struct arena temporary = {0};
    struct field_reading reading = {.context = context, .arena = arena, .temporary = &temporary, .error = error};
    const json_t *nested = nested_fields(scope, body);
    bool valid = true;
    for (size_t i = 0; valid && i < field_table_size; i++)
        valid = !(field_table[i].scopes & scope) || read_field(reading, &field_table[i], body, nested, &parsed);
    valid = valid && fields_combine(context, &parsed, scope, body, error);
    arena_free(&temporary);
    *fields = parsed.fields;
    return valid;
}

int64_t fields_read_bytes(enum field_scope scope, struct str body)
{
    enum { N_PARSES = 3 }; /* the body, and a schema and tools' arguments that it holds as strings */
    int64_t n_values = json_input_most_values(body);
    int64_t parsing = json_input_parse_bytes(body.length, MIN(n_values, (int64_t)N_PARSES * MAX_BODY_VALUES));
    int64_t rendering = scope & TEMPLATING ? template_render_bytes(body.length, n_values) : 0;
    int64_t tokenizing = TOKENIZER_BYTES_PER_BYTE * (int64_t)body.length;
    return parsing + MAX(rendering, tokenizing); /* a rendering is over before its text is tokenized */
}

static const struct field *find_field(enum field_scope scope, const char *name)
{
    for (const struct field *field = field_table; field < field_table + field_table_size; field++)
        if ((field->scopes & scope) &&
            (strcmp(field->name, name) == 0 || (field->alias && strcmp(field->alias, name) == 0)))
            return field;
    return NULL;
}

/* `prefix` is empty, or an object's name and a dot. Returns false once the list is full. */
static bool list_unknown(enum field_scope scope, const char *prefix, const json_t *object, struct buffer *names)
{
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)object, key, value)
    {
        char name[MAX_LISTED_KEY_BYTES + 1];
        snprintf(name, sizeof name, "%s%s", prefix, key);
        if (json_is_null(value) || (find_field(scope, name) && !strchr(key, '.')))
            continue;
        if (!header_list_add(names, name))
            return false;
    }
    return true;
}

static bool list_all_unknown(enum field_scope scope, const json_t *body, struct buffer *names)
{
    bool has_room = list_unknown(scope, "", body, names);
    for (size_t i = 0; has_room && i < field_table_size; i++) {
        if (!(field_table[i].scopes & scope) || field_table[i].read != read_object)
            continue;
        char prefix[MAX_LISTED_KEY_BYTES];
        snprintf(prefix, sizeof prefix, "%s.", field_table[i].name);
        has_room = list_unknown(scope, prefix, json_member(body, field_table[i].name), names);
    }
    return has_room;
}

void fields_list_unknown(enum field_scope scope, const json_t *body, struct buffer *names)
{
    if (list_all_unknown(scope, body, names))
        list_all_unknown(scope, nested_fields(scope, body), names);
}

static bool copy_defaults(const json_t *config, json_t *defaults)
{
    static const struct {
        const char *key, *field;
    } copied[] = {
        {"temperature", "temperature"},
        {"top_k", "top_k"},
        {"top_p", "top_p"},
        {"min_p", "min_p"},
        {"repetition_penalty", "repetition_penalty"},
        {"max_new_tokens", "max_tokens"},
    };
    for (size_t i = 0; i < COUNT_OF(copied); i++) {
        json_t *value = json_member(config, copied[i].key);
        if (value && json_object_set(defaults, copied[i].field, value))
            return false;
    }
    return !json_is_false(json_member(config, "do_sample")) ||
           !json_object_set_new(defaults, "temperature", json_integer(0));
}

/* So that a bad default stops the server, and is never blamed on a request. */
static bool check_defaults(const struct field_context *context, const char *source, struct error *error)
{
    struct parsed_body unused = {0};
    struct field_reading reading = {.context = context, .error = error};
    for (size_t i = 0; i < field_table_size; i++)
        if (json_member(context->defaults, field_table[i].name) && (field_table[i].scopes & GENERATING) &&
            !read_field(reading, &field_table[i], NULL, NULL, &unused))
            return fail_within(error, "%s", source);
    return true;
}

static bool is_sampling_default(const char *key)
{
    static const char *const keys[] = {"temperature",
                                       "top_k",
                                       "top_p",
                                       "min_p",
                                       "repetition_penalty",
                                       "frequency_penalty",
                                       "presence_penalty",
                                       "skip_special_tokens",
                                       "max_new_tokens"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (strcmp(key, keys[i]) == 0)
            return true;
    return false;
}

bool fields_override_defaults(struct field_context *context, json_t *overrides, struct error *error)
{
    static const char flag[] = "--override-generation-config";
    if (!overrides)
        return true;
    if (!context->defaults && !(context->defaults = json_object()))
        return fail_no_memory(error);
    const char *key;
    json_t *value;
    json_object_foreach(overrides, key, value)
    {
        if (!is_sampling_default(key))
            return fail_as(error, ERROR_INVALID, "%s cannot set '%s'", flag, key);
        if (json_object_set(context->defaults, strcmp(key, "max_new_tokens") == 0 ? "max_tokens" : key, value) != 0)
            return fail_no_memory(error);
    }
    const json_t *limit = json_member(overrides, "max_new_tokens");
    int64_t most = 0;
    if (limit && !(json_to_integer(limit, &most) && most > 0))
        return fail_as(error, ERROR_INVALID, "%s: 'max_new_tokens' must be a positive integer", flag);
    context->most_new_tokens = (int32_t)MIN(most, INT32_MAX);
    return check_defaults(context, flag, error);
}

bool fields_set_template_variables(struct field_context *context, json_t *variables, struct error *error)
{
    context->template_variables = json_object_size(variables) > 0 ? variables : NULL;
    return check_template_variables(
        &(struct field_reading){.name = "--default-chat-template-kwargs", .value = variables, .error = error});
}

bool fields_set_defaults(struct field_context *context, json_t *config, struct error *error)
{
    context->defaults = json_object();
    return context->defaults && copy_defaults(config, context->defaults)
               ? check_defaults(context, "generation_config.json", error)
               : fail_no_memory(error);
}

bool fields_load_defaults(struct field_context *context, const char *folder, struct error *error)
{
    json_t *config = json_input_load(folder, "generation_config.json", error);
    if (!config && error->kind != ERROR_NOT_FOUND)
        return false;
    if (!config)
        log_warning("the model has no generation_config.json, so the sampling defaults stay neutral");
    bool ok = fields_set_defaults(context, config, error);
    json_decref(config);
    return ok;
}
