/* HTTP, without the API. One I/O thread serves every connection, and a handler moves each exchange on in short turns.
 * One thread at a time has an exchange, so a handler needs no lock. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "server/http/tls.h"

/* One request and its reply. */
struct http_exchange {
    const char *method;
    const char *path;    /* percent-decoded, without the query */
    struct buffer body;  /* whole by the first turn; the handler may free it */
    bool body_too_large; /* `body` is then empty */
    bool body_declined;  /* by `keeps_body`; `body` is then empty */
    bool is_surplus;     /* its connection is beyond the limit, and should be answered briefly and closed */
    bool on_worker;      /* this turn may take its time */

    /* The status and the headers leave with the first output. If `headers` or `output` fails, the connection drops. */
    int32_t status;
    struct buffer headers; /* see http_add_header */
    struct buffer output;  /* what has been sent is taken out between turns */

    bool delivered; /* by the time of `release`: the whole reply was sent */

    void *state; /* the handler's own: `state_size` bytes, zeroed */
};

/* How a turn ends. */
enum http_next {
    HTTP_FINISH,  /* send the output, which completes the reply */
    HTTP_FLUSH,   /* send the output, and take another turn once the client has made room */
    HTTP_SLEEP,   /* take another turn after http_wake */
    HTTP_OFFLOAD, /* take another turn on a worker */
};

struct http_handler {
    enum http_next (*take_turn)(void *context, struct http_exchange *exchange);
    /* On the I/O thread, once the reply is sent or the client has left, even if no turn was taken. No http_wake may
     * follow its return. */
    void (*release)(void *context, struct http_exchange *exchange);
    void *context;
    size_t state_size;
    /* On the I/O thread, before the first turn: whether a body that has come to `length` bytes may be stored. It is
     * first asked with 0, and never again after a no. NULL stores every body. */
    bool (*keeps_body)(void *context, struct http_exchange *exchange, size_t length);
};

struct http_options {
    const char *host;
    int32_t port; /* 0 takes a free one */
    size_t max_body;
    int32_t max_connections; /* a few more are taken for a moment, as surplus */
    int32_t timeout_seconds; /* to stay idle, to send a request, and to leave a reply unread */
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

/* A request header, or NULL. On the I/O thread only. */
const char *http_header(const struct http_exchange *exchange, const char *name);
/* A parameter of the query, or NULL. On the I/O thread only. */
const char *http_query(const struct http_exchange *exchange, const char *name);
/* Copies both. The value is printable and not empty. */
void http_add_header(struct http_exchange *exchange, const char *name, const char *value);
/* From any thread. It may come before the turn that sleeps has returned. */
void http_wake(struct http_exchange *exchange);
