/* /pause, /resume and /update_weights, for a trainer that serves its rollouts from here. */
#include "server/routes/routes.h"

#include "server/call/json_writer.h"

int32_t admit_reload(struct call *call, struct error *error)
{
    if (!call->service->options->reloads_weights) {
        fail_as(error, ERROR_INVALID, "%s needs a server started with --enable-weight-reload", call->http->path);
        return 404;
    }
    /* vLLM's clients put the mode in the query. */
    const char *mode = http_query(call->http, "mode");
    if (mode && strcmp(mode, "wait") != 0) {
        fail_param(error, "mode", "'mode' is not supported, except as wait");
        return 400;
    }
    return 0;
}

static enum http_next await_command(struct call *call)
{
    static const char *const statuses[] = {
        [ENGINE_PAUSE] = "paused",
        [ENGINE_RESUME] = "resumed",
        [ENGINE_UPDATE_WEIGHTS] = "updated",
    };
    struct engine_command *command = call->state;
    const struct command_result *result = engine_command_poll(command, call_waiter(call));
    if (!result)
        return HTTP_SLEEP;
    if (result->error.kind != ERROR_NONE)
        return call_fail(call, &result->error);
    struct buffer *json = call_begin_json(call);
    json_open_object(json, NULL);
    json_write_text(json, "status", statuses[command->kind]);
    json_write_text(json, "system_fingerprint", result->fingerprint);
    json_close_object(json);
    return HTTP_FINISH;
}

static void close_command(void *command)
{
    engine_command_close(command);
}

static enum http_next send_command(struct call *call, enum engine_command_kind kind)
{
    struct error error;
    struct engine_command *command = engine_command_create(kind, call->fields.weight_dir);
    bool is_kept = (command && arena_adopt(&call->arena, command, close_command)) || fail_no_memory(&error);
    if (!is_kept || !engine_send(call->service->engine, command, &error))
        return call_fail(call, &error);
    call->state = command;
    call->handler = await_command;
    return await_command(call);
}

enum http_next route_pause(struct call *call)
{
    return send_command(call, ENGINE_PAUSE);
}

enum http_next route_resume(struct call *call)
{
    return send_command(call, ENGINE_RESUME);
}

enum http_next route_update_weights(struct call *call)
{
    return send_command(call, ENGINE_UPDATE_WEIGHTS);
}
