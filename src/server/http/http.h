/* HTTP, without the API. One I/O thread serves every connection, and a few workers take what would stall it. */
#pragma once

#include "base/error.h"
#include "server/http/handler.h"
#include "server/http/tls.h"

struct http_options {
    const char *host;
    int32_t port; /* 0 takes a free one */
    size_t max_body;
    int32_t max_connections; /* a few more are taken for a moment, as surplus */
    int32_t timeout_seconds; /* to stay idle, to send a request, and to take none of a reply */
    int32_t n_workers;
    struct http_handler handler;
    const struct tls_identity *tls; /* borrowed, or NULL */
};

struct http;

struct http *http_start(const struct http_options *options, struct error *error);
int32_t http_port(const struct http *http);
bool http_is_on_loopback(const struct http *http);
/* From any thread. */
bool http_is_idle(const struct http *http);
/* Gives open exchanges a moment to finish, closes every connection and frees `http`. */
void http_stop(struct http *http);
