#include "server/http/cors.h"

#include <ctype.h>

#define LETTERS_AND_DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

static void answer_preflight(struct http_exchange *exchange)
{
    enum { MAX_NAMES_BYTES = 4096 };
    /* Whatever is asked for, since SDKs add headers of their own from release to release. */
    const char *names = http_header(exchange, "Access-Control-Request-Headers");
    if (names && isalnum((unsigned char)*names) && strlen(names) <= MAX_NAMES_BYTES &&
        names[strspn(names, LETTERS_AND_DIGITS "-_., ")] == '\0')
        http_add_header(exchange, "Access-Control-Allow-Headers", names);
    http_add_header(exchange, "Access-Control-Allow-Methods", "GET, HEAD, POST");
    http_add_header(exchange, "Access-Control-Max-Age", "600");
    exchange->status = 204;
}

bool cors_answer(const struct site_list *origins, struct http_exchange *exchange)
{
    if (site_list_is_empty(origins))
        return false;
    bool is_preflight =
        strcmp(exchange->method, "OPTIONS") == 0 && http_header(exchange, "Access-Control-Request-Method");
    http_add_header(exchange, "Vary", is_preflight ? "Origin, Access-Control-Request-Headers" : "Origin");
    const char *origin = http_header(exchange, "Origin");
    if (!origin || !site_list_has(origins, str_from(origin)))
        return false;
    http_add_header(exchange, "Access-Control-Allow-Origin", origins->has_all ? "*" : origin);
    if (is_preflight)
        answer_preflight(exchange);
    else
        http_add_header(exchange, "Access-Control-Expose-Headers",
                        "x-request-id, x-ignored-fields, x-loosened-tools, x-tool-prompt, Retry-After");
    return is_preflight;
}
