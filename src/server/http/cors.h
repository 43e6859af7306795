/* Which other sites' pages may call the API from a browser. */
#pragma once

#include "server/http/handler.h"
#include "server/http/sites.h"

/* Adds the headers that any reply to this request needs. True if it was a preflight, which is then answered. */
bool cors_answer(const struct site_list *origins, struct http_exchange *exchange);
