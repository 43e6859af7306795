#include "server/call/call.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/log.h"
#include "server/call/json_writer.h"

enum { STATUS_CLIENT_LEFT = 499 }; /* as in nginx */

static const struct {
    int32_t status;
    const char *type, *code;
} error_styles[] = {
    [ERROR_NONE] = {.status = 500, .type = "server_error"},
    [ERROR_INVALID] = {.status = 400, .type = "invalid_request_error"},
    [ERROR_CONTEXT_LENGTH] = {.status = 400, .type = "invalid_request_error", .code = "context_length_exceeded"},
    [ERROR_NOT_FOUND] = {.status = 404, .type = "invalid_request_error", .code = "model_not_found"},
    [ERROR_OVERLOADED] = {.status = 429, .type = "rate_limit_error", .code = "queue_full"},
    [ERROR_UNAVAILABLE] = {.status = 503, .type = "server_error", .code = "unavailable"},
    [ERROR_SYSTEM] = {.status = 500, .type = "server_error"},
    [ERROR_NO_MEMORY] = {.status = 500, .type = "server_error"},
};

static void wake(void *exchange)
{
    http_wake(exchange);
}

struct waiter call_waiter(const struct call *call)
{
    return (struct waiter){.wake = wake, .context = call->http};
}

void call_drop_all_but_reply(struct call *call)
{
    request_close(call->request);
    call->request = NULL;
    call->generation = NULL;
    arena_free(&call->arena);
    arena_free(&call->input);
}

struct buffer *call_begin_json(struct call *call)
{
    call->n_early_header_bytes = call->http->headers.length;
    http_add_header(call->http, "Content-Type", "application/json");
    return &call->http->output;
}

void call_take_back_reply(struct call *call)
{
    buffer_truncate(&call->http->headers, call->n_early_header_bytes);
    buffer_free(&call->http->output);
}

static const char *code_of(const struct error *error)
{
    return error->code ? error->code : error_styles[error->kind].code;
}

static void write_error(struct buffer *json, const char *type, const char *preface, const struct error *error)
{
    char message[sizeof error->message + 32];
    snprintf(message, sizeof message, "%s%s", preface, error->message);
    json_open_object(json, "error");
    json_write_text(json, "message", message);
    json_write_text(json, "type", type);
    json_write_text(json, "param", error->param[0] ? error->param : NULL);
    json_write_text(json, "code", code_of(error));
    json_close_object(json);
}

void call_write_error(struct buffer *json, const struct error *error)
{
    write_error(json, error_styles[error->kind].type, "", error);
}

bool call_is_anthropic(const struct call *call)
{
    return strncmp(call->http->path, "/v1/messages", strlen("/v1/messages")) == 0;
}

static const char *anthropic_error_type(int32_t status)
{
    static const struct {
        int32_t status;
        const char *type;
    } types[] = {
        {401, "authentication_error"}, {403, "permission_error"}, {404, "not_found_error"},  {413, "request_too_large"},
        {429, "rate_limit_error"},     {500, "api_error"},        {503, "overloaded_error"},
    };
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (types[i].status == status)
            return types[i].type;
    return "invalid_request_error";
}

/* The preface is how Anthropic's own refusal starts. */
void call_write_anthropic_error(struct buffer *json, const struct call *call, int32_t status, const struct error *error)
{
    write_error(json, anthropic_error_type(status), error->kind == ERROR_CONTEXT_LENGTH ? "prompt is too long: " : "",
                error);
    json_write_text(json, "request_id", call->request_id);
}

enum http_next call_refuse(struct call *call, int32_t status, const struct error *error)
{
    call->http->status = status;
    call->failure = *error;
    struct buffer *json = call_begin_json(call);
    json_open_object(json, NULL);
    if (call_is_anthropic(call)) {
        json_write_text(json, "type", "error");
        call_write_anthropic_error(json, call, status, error);
    } else {
        call_write_error(json, error);
    }
    json_close_object(json);
    return HTTP_FINISH;
}

/* Logs a failure that is the server's own. */
static int32_t status_for(const struct call *call, const struct error *error)
{
    if (error->kind == ERROR_SYSTEM || error->kind == ERROR_NO_MEMORY)
        log_error("request %s: %s", call->request_id, error->message);
    return error_styles[error->kind].status;
}

void call_note_failure(struct call *call, const struct error *error)
{
    call->late_status = status_for(call, error);
    call->failure = *error;
}

enum http_next call_fail(struct call *call, const struct error *error)
{
    if (error->kind == ERROR_OVERLOADED)
        http_add_header(call->http, "Retry-After", "1");
    return call_refuse(call, status_for(call, error), error);
}

/* The client chose this text, so it must not be able to forge a field or a line. */
static const char *tamed(const char *text, char *copy, size_t size)
{
    size_t length = strnlen(text, size - 1);
    for (size_t i = 0; i < length; i++)
        copy[i] = isgraph((unsigned char)text[i]) ? text[i] : '?';
    copy[length] = '\0';
    return copy;
}

static int32_t status_of(const struct call *call)
{
    if (call->late_status)
        return call->late_status;
    return call->http->delivered || call->http->status >= 400 ? call->http->status : STATUS_CLIENT_LEFT;
}

/* Where the first quotation opens that is not the name of the field at fault, or NULL. */
static const char *find_quotation(const struct error *error)
{
    size_t n_param = strlen(error->param);
    for (const char *at = error->message; (at = strpbrk(at, "'\"")); at++) {
        if (at > error->message && isalnum((unsigned char)at[-1]))
            continue; /* an apostrophe */
        if (strncmp(at + 1, error->param, n_param) != 0 || at[n_param + 1] != *at)
            return at;
        at += n_param + 1;
    }
    return NULL;
}

/* A message may quote the request, and the log holds no prompt. What is quoted may hold quotes, so all goes up to the
 * last one, or to the end of a message that was cut short. */
static const char *without_quotations(const struct error *error, char *copy, size_t size)
{
    const char *open = find_quotation(error);
    if (!open)
        return error->message;
    const char *close = strrchr(open + 1, *open);
    bool is_whole = close && strlen(error->message) < sizeof error->message - 1;
    snprintf(copy, size, "%.*s'...'%s", (int)(open - error->message), error->message, is_whole ? close + 1 : "");
    return copy;
}

void call_log_add(struct call_log *log, const struct call *call, bool routine)
{
    int32_t status = status_of(call);
    log->n_by_status[status]++;
    if (!log->writes_lines || (routine && status == 200))
        return;
    const struct error *failure = &call->failure;
    char method[16], path[128], reason[sizeof failure->message];
    const struct log_field always[] = {
        {"id", .text = call->request_id},
        {"method", .text = tamed(call->http->method, method, sizeof method)},
        {"path", .text = tamed(call->http->path, path, sizeof path)},
        {"status", .number = status},
        {"seconds", .number = round((clock_seconds() - call->arrived) * 1000) / 1000},
    };
    enum { MAX_FURTHER_FIELDS = 6 };
    struct log_field fields[COUNT_OF(always) + MAX_FURTHER_FIELDS], *next = mempcpy(fields, always, sizeof always);
    if (call->generation) {
        *next++ = (struct log_field){"prompt_tokens", .number = (double)call->usage.n_prompt_tokens};
        *next++ = (struct log_field){"cached_tokens", .number = (double)call->usage.n_cached_tokens};
        *next++ = (struct log_field){"completion_tokens", .number = (double)call->usage.n_output_tokens};
    }
    if (code_of(failure))
        *next++ = (struct log_field){"code", .text = code_of(failure)};
    if (failure->param[0])
        *next++ = (struct log_field){"param", .text = failure->param};
    if (failure->message[0])
        *next++ = (struct log_field){"reason", .text = without_quotations(failure, reason, sizeof reason)};
    log_record("request", fields, (size_t)(next - fields));
}
