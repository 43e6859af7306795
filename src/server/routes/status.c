/* What the server serves, and whether it is well. */
#include "base/clock.h"
#include "server/call/json_writer.h"
#include "server/fields/reading.h"
#include "server/routes/routes.h"

static void write_model(struct buffer *json, const struct service *service, const char *name)
{
    const char *base = base_model_name(&service->fields);
    json_open_object(json, NULL);
    json_write_text(json, "id", name);
    json_write_text(json, "object", "model");
    json_write_integer(json, "created", service->started);
    json_write_text(json, "owned_by", "tombola");
    json_write_integer(json, "max_model_len", service->fields.engine->max_model_len);
    bool is_alias = name_list_has(service->fields.other_names, str_from(name));
    if (strcmp(is_alias ? service->fields.model_name : name, base) != 0)
        json_write_text(json, "parent", base);
    json_close_object(json);
}

static void write_adapter(void *context, const char *name)
{
    struct call *call = context;
    if (strcmp(name, call->service->fields.model_name) != 0)
        write_model(&call->http->output, call->service, name);
}

/* Clients take the first for the default. */
enum http_next route_models(struct call *call)
{
    const struct service *service = call->service;
    const struct field_context *fields = &service->fields;
    struct buffer *json = call_begin_json(call);
    json_open_object(json, NULL);
    json_write_text(json, "object", "list");
    json_open_array(json, "data");
    if (fields->base_name && adapter_store_has(fields->engine->adapters, str_from(fields->model_name)))
        write_model(json, service, fields->model_name);
    write_model(json, service, base_model_name(fields));
    for (int32_t i = 0; i < fields->other_names.count; i++)
        write_model(json, service, fields->other_names.text[i]);
    if (fields->engine->adapters)
        adapter_store_list(fields->engine->adapters, ADAPTERS_OFFERED, write_adapter, call);
    json_close_array(json);
    json_close_object(json);
    return HTTP_FINISH;
}

enum http_next route_model(struct call *call)
{
    const char *name = call->http->path + strlen(MODEL_PATH_PREFIX);
    struct error error;
    if (!field_check_model(&call->service->fields, str_from(name), &error))
        return call_fail(call, &error);
    write_model(call_begin_json(call), call->service, name);
    return HTTP_FINISH;
}

static enum http_next reply_with_member(struct call *call, const char *key, const char *value)
{
    struct buffer *json = call_begin_json(call);
    json_open_object(json, NULL);
    json_write_text(json, key, value);
    json_close_object(json);
    return HTTP_FINISH;
}

static const struct error draining = {.kind = ERROR_UNAVAILABLE, .message = "the server is draining, and will stop"};

int32_t admit_unless_draining(struct call *call, struct error *error)
{
    if (call->service->phase != SERVER_DRAINING)
        return 0;
    *error = draining;
    return 503;
}

static bool check_health(const struct service *service, struct error *error)
{
    struct engine_stats stats = engine_stats(service->engine);
    if (stats.failed)
        return fail_as(error, ERROR_UNAVAILABLE, "the engine has lost its device");
    if (stats.step_began > 0 && clock_seconds() - stats.step_began > service->options->stall_timeout)
        return fail_as(error, ERROR_UNAVAILABLE, "the engine has made no progress for %d s (--stall-timeout)",
                       service->options->stall_timeout);
    *error = draining;
    return service->phase == SERVER_SERVING;
}

enum http_next route_health(struct call *call)
{
    struct error error;
    return check_health(call->service, &error) ? reply_with_member(call, "status", "ok") : call_fail(call, &error);
}

enum http_next route_version(struct call *call)
{
    return reply_with_member(call, "version", TOMBOLA_VERSION);
}
