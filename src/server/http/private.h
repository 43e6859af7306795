/* What http.c (the event loop and connections) and http_exchange.c (requests and replies) share. Every call into
 * libmicrohttpd is made on the I/O thread; other threads reach it through the `ready` list. */
#pragma once

#include <microhttpd.h>
#include <pthread.h>
#include <stdatomic.h>

#include "server/http/http.h"
#include "server/http/workers.h"

struct connection {
    struct MHD_Connection *handle;
    int fd;
    int64_t deadline; /* in ms, for the request that is awaited; 0 while one is being answered */
    bool suspended;
    bool is_surplus;
    bool abandoned; /* by the client, or by us at shutdown */
    LIST_ENTRY(connection) link;

    bool ready; /* it is on the `ready` list; guarded by the lock */
    TAILQ_ENTRY(connection) ready_link;
    bool with_worker; /* guarded by the lock */
};

struct http {
    struct http_options options;
    struct MHD_Daemon *daemon;
    struct workers *workers;
    pthread_t thread;
    int epoll_fd; /* the daemon's own epoll set, `wake_fd`, and each connection for its hang-up */
    int wake_fd;
    bool is_on_loopback;

    LIST_HEAD(, connection) connections;
    int32_t n_places; /* for more connections that are not surplus */
    atomic_int n_exchanges;
    bool closing;
    int32_t n_futile_rounds; /* of the loop, since it last woke to an event or passed on a byte */

    pthread_mutex_t lock;
    TAILQ_HEAD(, connection) ready; /* to be resumed; guarded by the lock */
    int64_t stop_deadline;          /* 0 until http_stop; guarded by the lock */
};

/* NULL if there was no memory for it. */
struct connection *connection_of(struct MHD_Connection *handle);
/* Starts the time that the client has to send a request. */
void connection_await_request(const struct http *http, struct connection *connection);
/* Has the I/O thread resume it, unless a worker has it. Call it with the lock held. */
void connection_mark_ready(struct http *http, struct connection *connection);

/* libmicrohttpd's callbacks. */
enum MHD_Result exchange_on_request(void *context, struct MHD_Connection *handle, const char *path, const char *method,
                                    const char *version, const char *data, size_t *length, void **slot);
void exchange_on_end(void *context, struct MHD_Connection *handle, void **slot, enum MHD_RequestTerminationCode cause);
