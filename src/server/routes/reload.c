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

static enum http_next await_command(struct call *call, const char *status)
{
    if (call_must_wait(call, NULL, true))
        return HTTP_SLEEP;
    const struct output_event *event = NULL;
    if (request_next(call->request, &event) == REQUEST_FAILED)
        return call_fail(call, request_error(call->request));
    struct buffer *json = call_begin_json(call);
    json_open_object(json, NULL);
    json_write_text(json, "status", status);
    json_write_text(json, "system_fingerprint", call->request->fingerprint);
    json_close_object(json);
    return HTTP_FINISH;
}

static enum http_next await_pause(struct call *call)
{
    return await_command(call, "paused");
}

static enum http_next await_resume(struct call *call)
{
    return await_command(call, "resumed");
}

static enum http_next await_update(struct call *call)
{
    return await_command(call, "updated");
}

static enum http_next start_command(struct call *call, enum engine_command command, call_turn *await)
{
    struct error error;
    if (!engine_command(call->service->engine, call->request, command, call->fields.weight_dir.data, &error))
        return call_fail(call, &error);
    call->turn = await;
    return await(call);
}

enum http_next route_pause(struct call *call)
{
    return start_command(call, ENGINE_PAUSE, await_pause);
}

enum http_next route_resume(struct call *call)
{
    return start_command(call, ENGINE_RESUME, await_resume);
}

enum http_next route_update_weights(struct call *call)
{
    struct str folder = call->fields.weight_dir;
    if (folder.length > 0 && !memchr(folder.data, '\0', folder.length))
        return start_command(call, ENGINE_UPDATE_WEIGHTS, await_update);
    struct error error;
    fail_param(&error, "weight_dir",
               "'weight_dir' must name a folder, on the server, with config.json and safetensors");
    return call_fail(call, &error);
}
