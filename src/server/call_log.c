#include "server/call_log.h"

#include <ctype.h>
#include <math.h>

#include "base/clock.h"
#include "base/log.h"

enum { STATUS_CLIENT_LEFT = 499 }; /* as in nginx */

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

/* Error messages quote the request, so they stay out of the line. */
void call_log_add(struct call_log *log, const struct call *call, bool routine)
{
    int32_t status = status_of(call);
    log->n_by_status[status]++;
    if (!log->writes_lines || (routine && status == 200))
        return;
    char method[16], path[128];
    const struct log_field fields[] = {
        {"id", call->request_id, 0},
        {"method", tamed(call->http->method, method, sizeof method), 0},
        {"path", tamed(call->http->path, path, sizeof path), 0},
        {"status", NULL, status},
        {"seconds", NULL, round((clock_seconds() - call->arrived) * 1000) / 1000},
        {"prompt_tokens", NULL, (double)call->usage.n_prompt_tokens},
        {"cached_tokens", NULL, (double)call->usage.n_cached_tokens},
        {"completion_tokens", NULL, (double)call->usage.n_output_tokens},
    };
    enum { N_USAGE_FIELDS = 3 };
    log_record("request", fields, COUNT_OF(fields) - (call->generation ? 0 : N_USAGE_FIELDS));
}
