/* /v1/load_lora_adapter and /v1/unload_lora_adapter, as in vLLM. */
#include "engine/adapters/adapters.h"
#include "server/call/json_writer.h"
#include "server/routes/routes.h"

int32_t admit_adapter_change(struct call *call, struct error *error)
{
    const struct server_options *options = call->service->options;
    if (call->service->fields.engine->adapters && (options->reloads_weights || options->changes_adapters))
        return 0;
    fail_as(error, ERROR_INVALID,
            "%s needs a server started with --enable-lora, and with --enable-weight-reload or "
            "VLLM_ALLOW_RUNTIME_LORA_UPDATING=1",
            call->http->path);
    return 404;
}

static enum http_next reply_with_status(struct call *call, const char *status)
{
    struct buffer *json = call_begin_json(call);
    json_open_object(json, NULL);
    json_write_text(json, "status", status);
    json_write_text(json, "lora_name", call->fields.lora_name.data);
    json_close_object(json);
    return HTTP_FINISH;
}

static enum http_next await_load(struct call *call)
{
    if (adapter_lease_wait(call->state, call_waiter(call)))
        return HTTP_SLEEP;
    const struct error *error = &adapter_lease_poll(call->state)->error;
    return error->kind == ERROR_NONE ? reply_with_status(call, "loaded") : call_fail(call, error);
}

static void close_lease(void *lease)
{
    adapter_lease_close(lease);
}

enum http_next route_load_adapter(struct call *call)
{
    const struct fields *fields = &call->fields;
    struct error error;
    if (str_equal(fields->lora_name, str_from(base_model_name(&call->service->fields))) ||
        name_list_has(call->service->fields.other_names, fields->lora_name)) {
        fail_param(&error, "lora_name", "'lora_name' is the name of the base model");
        return call_fail(call, &error);
    }
    struct adapter_order order = {
        .name = fields->lora_name, .folder = fields->lora_path.data, .replaces = fields->load_inplace};
    call->state = adapter_store_add(call->service->fields.engine->adapters, order, &error);
    if (!call->state || !(arena_adopt(&call->arena, call->state, close_lease) || fail_no_memory(&error)))
        return call_fail(call, &error);
    call->handler = await_load;
    return await_load(call);
}

enum http_next route_unload_adapter(struct call *call)
{
    struct error error;
    if (!adapter_store_remove(call->service->fields.engine->adapters, call->fields.lora_name, &error))
        return call_fail(call, &error);
    return reply_with_status(call, "unloaded");
}
