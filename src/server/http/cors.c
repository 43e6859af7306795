#include "server/http/cors.h"

#include <ctype.h>
#include <strings.h>

#include "base/json_input.h"

#define LETTERS_AND_DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

static bool is_origin(const char *name)
{
    const char *after_scheme = name + strspn(name, LETTERS_AND_DIGITS "+-.");
    if (after_scheme == name || strncmp(after_scheme, "://", strlen("://")) != 0)
        return false;
    const char *host = after_scheme + strlen("://");
    return *host && host[strspn(host, LETTERS_AND_DIGITS "-._:[]")] == '\0';
}

static bool add_origin(struct origins *origins, struct str name, struct error *error)
{
    while (name.length > 0 && name.data[0] == ' ')
        name = (struct str){name.data + 1, name.length - 1};
    /* An address that was copied from a browser ends in a slash. */
    while (name.length > 0 && strchr(" /", name.data[name.length - 1]))
        name.length--;
    if (str_equal(name, str_from("*"))) {
        origins->has_all = true;
        return true;
    }
    size_t used = 0;
    while (origins->names[used])
        used += strlen(origins->names + used) + 1;
    if (used + name.length + 2 > sizeof origins->names)
        return fail_as(error, ERROR_INVALID, "the list is longer than %d bytes", MAX_ORIGINS_BYTES);
    const char *copy = memcpy(origins->names + used, name.data, name.length);
    return is_origin(copy) ||
           fail_as(error, ERROR_INVALID, "\"%s\" is neither * nor an origin such as https://example.com:8443", copy);
}

static bool add_json_list(struct origins *origins, const char *text, struct error *error)
{
    json_t *list = json_input_parse(str_from(text), MAX_ORIGINS_BYTES, error);
    bool valid = list != NULL;
    for (size_t i = 0; valid && i < json_array_size(list); i++) {
        const char *name = json_string_value(json_array_get(list, i));
        valid = name ? add_origin(origins, str_from(name), error)
                     : fail_as(error, ERROR_INVALID, "a JSON list must hold strings");
    }
    json_decref(list);
    return valid;
}

bool origins_parse(struct origins *origins, const char *list, struct error *error)
{
    if (list[strspn(list, " ")] == '[')
        return add_json_list(origins, list, error);
    for (size_t length;; list += length + 1) {
        length = strcspn(list, ",");
        if (!add_origin(origins, (struct str){list, length}, error))
            return false;
        if (!list[length])
            return true;
    }
}

static bool is_listed(const struct origins *origins, const char *origin)
{
    for (const char *name = origins->names; *name; name += strlen(name) + 1)
        if (strcasecmp(name, origin) == 0)
            return true;
    return false;
}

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

bool cors_answer(const struct origins *origins, struct http_exchange *exchange)
{
    if (!origins->has_all && !origins->names[0])
        return false;
    bool is_preflight =
        strcmp(exchange->method, "OPTIONS") == 0 && http_header(exchange, "Access-Control-Request-Method");
    http_add_header(exchange, "Vary", is_preflight ? "Origin, Access-Control-Request-Headers" : "Origin");
    const char *origin = http_header(exchange, "Origin");
    if (!origin || !(origins->has_all || is_listed(origins, origin)))
        return false;
    http_add_header(exchange, "Access-Control-Allow-Origin", origins->has_all ? "*" : origin);
    if (is_preflight)
        answer_preflight(exchange);
    else
        http_add_header(exchange, "Access-Control-Expose-Headers", "x-request-id, x-ignored-fields, Retry-After");
    return is_preflight;
}
