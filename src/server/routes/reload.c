/* The commands of a trainer that serves its rollouts from here: to pause, to resume, and to change the weights. */
#include "server/routes/routes.h"

#include <strings.h>

#include "server/call/json_writer.h"
#include "server/fields/scalars.h"

int32_t admit_reload(struct call *call, struct error *error)
{
    if (!call->service->options->reloads_weights) {
        fail_as(error, ERROR_INVALID, "%s needs a server started with --enable-weight-reload", call->http->path);
        return 404;
    }
    return 0;
}

/* vLLM's clients put their options in the query, which only the I/O thread may read. So admitting a call leaves one of
 * these in its state, or NULL. */
struct variant {
    const char *value;
    enum engine_command_kind kind;
};
static struct variant pause_modes[] = {{"wait", ENGINE_PAUSE}, {"keep", ENGINE_FREEZE}, {"abort", ENGINE_ABORT}, {0}};
static struct variant running_resets[] = {{"false", ENGINE_RESET_IDLE_CACHE},
                                          {"0", ENGINE_RESET_IDLE_CACHE},
                                          {"true", ENGINE_RESET_CACHE},
                                          {"1", ENGINE_RESET_CACHE},
                                          {0}};

static struct variant *find_variant(struct variant *variants, const char *value)
{
    for (; variants->value; variants++)
        if (strcasecmp(variants->value, value) == 0)
            return variants;
    return NULL;
}

static bool fail_mode(struct error *error)
{
    return fail_param(error, "mode", "'mode' must be one of wait, keep and abort");
}

int32_t admit_pause(struct call *call, struct error *error)
{
    int32_t refusal = admit_reload(call, error);
    const char *mode = http_query(call->http, "mode");
    if (refusal || !mode || (call->state = find_variant(pause_modes, mode)))
        return refusal;
    fail_mode(error);
    return 400;
}

int32_t admit_cache_reset(struct call *call, struct error *error)
{
    static const char name[] = "reset_running_requests";
    int32_t refusal = admit_reload(call, error);
    const char *value = http_query(call->http, name);
    if (refusal || (call->state = find_variant(running_resets, value ? value : "false")))
        return refusal;
    fail_param(error, name, "'%s' must be true or false", name);
    return 400;
}

static enum http_next await_command(struct call *call)
{
    static const char *const statuses[] = {
        [ENGINE_PAUSE] = "paused",   [ENGINE_FREEZE] = "paused",          [ENGINE_ABORT] = "paused",
        [ENGINE_RESUME] = "resumed", [ENGINE_UPDATE_WEIGHTS] = "updated",
    };
    struct engine_command *command = call->state;
    const struct command_result *result = engine_command_poll(command, call_waiter(call));
    if (!result)
        return HTTP_SLEEP;
    if (result->error.kind != ERROR_NONE)
        return call_fail(call, &result->error);
    struct buffer *json = call_begin_json(call);
    json_open_object(json, NULL);
    if (command->kind == ENGINE_RESET_IDLE_CACHE || command->kind == ENGINE_RESET_CACHE) {
        json_write_boolean(json, "success", !result->was_declined);
    } else {
        json_write_text(json, "status", statuses[command->kind]);
        json_write_text(json, "system_fingerprint", result->fingerprint);
    }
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
    const struct variant *mode = call->state;
    struct str in_body = call->fields.pause_mode;
    if (in_body.length == 0)
        return send_command(call, mode ? mode->kind : ENGINE_PAUSE);
    const struct variant *named = find_variant(pause_modes, in_body.data);
    if (named && str_equal(in_body, str_from(named->value)) && (!mode || mode == named))
        return send_command(call, named->kind);
    struct error error;
    fail_mode(&error);
    return call_fail(call, &error);
}

enum http_next route_resume(struct call *call)
{
    return send_command(call, ENGINE_RESUME);
}

enum http_next route_update_weights(struct call *call)
{
    return send_command(call, ENGINE_UPDATE_WEIGHTS);
}

enum http_next route_reset_prefix_cache(struct call *call)
{
    return send_command(call, ((const struct variant *)call->state)->kind);
}

enum http_next route_weight_transfer(struct call *call)
{
    static const struct error refusal = {.kind = ERROR_INVALID, .message = NO_WEIGHT_TRANSFER};
    return call_fail(call, &refusal);
}
