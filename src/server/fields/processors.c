/* The reader of `logits_processors`. A request can only name what the operator has loaded. */
#include "server/fields/readers.h"

#include <stdlib.h>

static bool refuse_name(const struct field_reading *reading, struct str name)
{
    const struct plugins *plugins = reading->context->engine->plugins;
    struct buffer loaded = {0};
    for (int32_t i = 0; i < plugins->count; i++)
        buffer_printf(&loaded, "%s%s", i > 0 ? ", " : "", plugins->processor[i]->name);
    fail_field(reading, "names '%.*s', which is not loaded; this server has %s", (int)MIN(name.length, 64), name.data,
               loaded.length > 0 ? loaded.data : "none (--logits-processor)");
    buffer_free(&loaded);
    return false;
}

static bool read_call(const struct field_reading *reading, const json_t *item, struct processor_call *call)
{
    const json_t *name = json_member(item, "name"), *args = json_member(item, "args");
    if (!json_is_string(name) || (args && !json_is_object(args)) ||
        json_object_size(item) > 1 + (size_t)(json_object_get(item, "args") != NULL))
        return fail_field(reading, "must hold objects with a name and, optionally, an object of args");
    if (!(call->processor = plugins_find(reading->context->engine->plugins, json_to_str(name))))
        return refuse_name(reading, json_to_str(name));
    call->args = "{}";
    if (!args)
        return true;
    char *text = json_dumps(args, JSON_COMPACT);
    call->args = text;
    return (text && arena_adopt_counted(reading->arena, text, free, strlen(text))) || fail_no_memory(reading->error);
}

bool read_processors(const struct field_reading *reading)
{
    if (!reading->value)
        return true;
    size_t count = json_array_size(reading->value);
    if (!json_is_array(reading->value) || count > MAX_PROCESSOR_CALLS)
        return fail_field(reading, "must be a list of at most %d processors", MAX_PROCESSOR_CALLS);
    struct sampling_params *sampling = &reading->fields->sampling;
    if (!(sampling->processors = arena_alloc(reading->arena, count, sizeof *sampling->processors)))
        return fail_no_memory(reading->error);
    sampling->n_processors = (int32_t)count;
    for (size_t i = 0; i < count; i++)
        if (!read_call(reading, json_array_get(reading->value, i), &sampling->processors[i]))
            return false;
    return true;
}
