/* What a handler sees of HTTP; exchange.c provides it. The handler is run again and again for one exchange, and each
 * run is short and says what must happen before the next. One thread at a time has an exchange, so a handler needs no
 * lock.
 */
#pragma once

#include <stdatomic.h>

#include "base/buffer.h"
#include "base/error.h"

enum { MAX_HEADER_BYTES = 32 << 10 }; /* with the request line */

/* Why a request is not HTTP that may be acted on. */
struct http_flaw {
    int32_t status; /* 0 if it is */
    const char *message;
};

/* What a caller in this process gives in place of chance, so that the same call gets the same reply. */
struct http_origin {
    uint64_t id[2];
    uint64_t seed_source; /* decides the seeds that the body leaves open */
};

/* One request and its reply. */
struct http_exchange {
    const char *method;
    const char *path;      /* percent-decoded, without the query */
    struct buffer body;    /* whole by the first run; the handler may free it */
    struct http_flaw flaw; /* with one, the body is not read and the reply closes the connection */
    bool body_too_large;   /* `body` is then empty */
    bool body_declined;    /* by `keeps_body`; `body` is then empty */
    bool is_surplus;       /* its connection is beyond the limit, and should be answered briefly and closed */
    bool is_on_loopback;   /* the server listens there only */
    bool on_worker;        /* this run may take its time */

    const struct http_origin *origin; /* NULL unless it comes from local.c, and so has no headers and no query */
    void (*wake)(struct http_exchange *exchange);

    /* May turn true during a run on a worker, which can then give up with HTTP_SLEEP: no other run follows. */
    const atomic_bool *client_left;

    /* The status and the headers leave with the first output. If `headers` or `output` fails, the connection drops. */
    int32_t status;
    struct buffer headers; /* see http_add_header */
    struct buffer output;  /* what has been sent is taken out between runs */

    bool delivered;          /* by the time of `release`: the whole reply was sent */
    enum error_kind failure; /* set by `release` */

    void *state; /* the handler's own: `state_size` bytes, zeroed */
};

/* How a run of the handler ends. */
enum http_next {
    HTTP_FINISH,  /* send the output, which completes the reply */
    HTTP_FLUSH,   /* send the output, and run again once the client has made room */
    HTTP_SLEEP,   /* run again after http_wake */
    HTTP_OFFLOAD, /* run again on a worker */
};

struct http_handler {
    enum http_next (*run)(void *context, struct http_exchange *exchange);
    /* On the I/O thread, once the reply is sent or the client has left, even if it never ran. No http_wake may
     * follow its return. */
    void (*release)(void *context, struct http_exchange *exchange);
    void *context;
    size_t state_size;
    /* On the I/O thread, before the first run: whether a body that has come to `length` bytes may be stored. It is
     * first asked with 0, and never again after a no. NULL stores every body. */
    bool (*keeps_body)(void *context, struct http_exchange *exchange, size_t length);
};

/* A request header, or NULL. On the I/O thread only. */
const char *http_header(const struct http_exchange *exchange, const char *name);
/* A parameter of the query, or NULL. On the I/O thread only. */
const char *http_query(const struct http_exchange *exchange, const char *name);
/* Copies both. The value is printable and not empty. */
void http_add_header(struct http_exchange *exchange, const char *name, const char *value);
/* From any thread. It may come before the run that sleeps has returned. */
void http_wake(struct http_exchange *shared);
