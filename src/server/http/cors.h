/* Which other sites' pages may call the API from a browser. */
#pragma once

#include "base/error.h"
#include "server/http/handler.h"

enum { MAX_ORIGINS_BYTES = 4096 };

/* A zeroed set allows none. */
struct origins {
    char names[MAX_ORIGINS_BYTES]; /* each followed by a NUL, and the last by two */
    bool has_all;
};

/* `list` is a JSON list of strings, or names between commas. A name is `*` or scheme://host[:port]. */
bool origins_parse(struct origins *origins, const char *list, struct error *error);

/* Adds the headers that any reply to this request needs. True if it was a preflight, which is then answered. */
bool cors_answer(const struct origins *origins, struct http_exchange *exchange);
