/* The I/O thread's loop, and the daemon's start and end.
 *
 * libmicrohttpd runs no thread of its own here: every call into it is made on the I/O thread, which waits on one epoll
 * set, resumes the connections that other threads have marked ready, and lets the daemon do whatever it can without
 * waiting. The daemon calls back into connection.c and exchange.c. Nothing on this thread may block. */
#include "server/http/http.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "server/http/exchange.h"
#include "server/http/listener.h"

enum {
    STOP_GRACE_MS = 2000,
    MAX_SURPLUS = 512,
    /* libmicrohttpd keeps a request's headers, a record for each of them and the reply's headers in one pool. */
    POOL_BYTES = MAX_HEADER_BYTES + (16 << 10),
    MAX_SPINS = 8,
    SPIN_WAIT_MS = 50,
};

struct http {
    struct http_options options;
    struct MHD_Daemon *daemon;
    pthread_t thread;

    struct connection_set connections;
    struct exchange_set exchanges;
    int32_t n_spins;       /* rounds of the loop since it last woke to an event or passed on a byte */
    int64_t stop_deadline; /* 0 until http_stop; guarded by the connections' lock */
};

static void await_events(struct http *http)
{
    int timeout = LIST_EMPTY(&http->connections.all) ? -1 : SWEEP_INTERVAL_MS;
    MHD_UNSIGNED_LONG_LONG wanted;
    if (MHD_get_timeout(http->daemon, &wanted) == MHD_YES)
        timeout = (int)MIN(wanted, SWEEP_INTERVAL_MS);

    /* At its limit libmicrohttpd stops listening, and starts again only in the run after a connection has closed. */
    if (http->connections.has_shrunk)
        timeout = 0;
    http->connections.has_shrunk = false;

    if (http->exchanges.progressed)
        http->n_spins = 0;
    http->exchanges.progressed = false;
    /* While a TLS handshake waits for its client, libmicrohttpd 0.9.75 asks to be run without a pause. */
    if (timeout == 0 && http->options.tls) {
        http->n_spins = MIN(http->n_spins + 1, MAX_SPINS);
        timeout = http->n_spins == MAX_SPINS ? SPIN_WAIT_MS : 0;
    }
    if (connection_set_wait(&http->connections, timeout))
        http->n_spins = 0;
}

static bool should_stop(struct http *http)
{
    pthread_mutex_lock(&http->connections.lock);
    int64_t deadline = http->stop_deadline;
    pthread_mutex_unlock(&http->connections.lock);
    return deadline && (http_is_idle(http) || clock_ms() >= deadline);
}

static void *serve(void *context)
{
    struct http *http = context;
    pthread_setname_np(pthread_self(), "http");
    for (int64_t next_sweep = 0; !should_stop(http);) {
        await_events(http);
        connection_set_resume_ready(&http->connections);
        MHD_run(http->daemon);
        int64_t now = clock_ms();
        if (now >= next_sweep) {
            connection_set_drop_overdue(&http->connections, now);
            next_sweep = now + SWEEP_INTERVAL_MS;
        }
    }
    return NULL;
}

/* Once the I/O thread is gone, or if it never started. */
static void http_free(struct http *http)
{
    workers_stop(http->exchanges.workers);
    if (http->daemon) {
        /* libmicrohttpd aborts if it is stopped while a connection is suspended. */
        http->exchanges.closing = true;
        connection_set_resume_all(&http->connections);
        MHD_run(http->daemon);
        MHD_stop_daemon(http->daemon);
    }
    connection_set_destroy(&http->connections);
    free(http);
}

static bool start_daemon(struct http *http, struct error *error)
{
    struct http_options *options = &http->options;
    /* libmicrohttpd leaves clients beyond its own limit hanging, so that limit has room for those that we refuse. */
    int32_t max_connections = listener_reserve_connections(options->max_connections + MAX_SURPLUS);
    int32_t n_surplus = MIN(MAX_SURPLUS, max_connections / 8);
    http->connections.n_free_seats = MIN(options->max_connections, max_connections - n_surplus);
    int listener = listener_open(options->host, &options->port, error);
    if (listener < 0)
        return false;
    http->exchanges.is_on_loopback = listener_is_on_loopback(listener);
    const struct tls_identity *tls = options->tls;
    struct MHD_OptionItem tls_options[] = {
        {tls ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0, tls ? tls->certificates.data : NULL},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, tls ? tls->key.data : NULL},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2"},
        {MHD_OPTION_END, 0, NULL},
    };
    unsigned flags = MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | (tls ? MHD_USE_TLS : 0);
    /* clang-format off */
    http->daemon = MHD_start_daemon(flags, 0, NULL, NULL, exchange_on_request, &http->exchanges,
        MHD_OPTION_LISTEN_SOCKET, listener,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)max_connections,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)POOL_BYTES,
        MHD_OPTION_NOTIFY_CONNECTION, connection_on_change, &http->connections,
        MHD_OPTION_URI_LOG_CALLBACK, connection_on_request_line, &http->connections,
        MHD_OPTION_NOTIFY_COMPLETED, exchange_on_end, &http->exchanges,
        MHD_OPTION_ARRAY, tls_options,
        MHD_OPTION_END);
    /* clang-format on */
    return http->daemon || fail_as(error, ERROR_SYSTEM, "cannot start libmicrohttpd: %s", strerror(errno));
}

static bool start_loop(struct http *http, struct error *error)
{
    int daemon_fd = MHD_get_daemon_info(http->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    if (!connection_set_watch(&http->connections, daemon_fd))
        return fail_as(error, ERROR_SYSTEM, "cannot set up epoll: %s", strerror(errno));
    int cause = pthread_create(&http->thread, NULL, serve, http);
    return !cause || fail_as(error, ERROR_SYSTEM, "cannot start the HTTP thread: %s", strerror(cause));
}

struct http *http_start(const struct http_options *options, struct error *error)
{
    struct http *http = malloc(sizeof *http);
    if (!http) {
        fail_no_memory(error);
        return NULL;
    }
    *http = (struct http){
        .options = *options,
        .exchanges.handler = options->handler,
        .exchanges.max_body = options->max_body,
        .exchanges.uses_tls = options->tls != NULL,
        .exchanges.connections = &http->connections,
    };
    connection_set_init(&http->connections, options->timeout_seconds);
    http->exchanges.workers = workers_start(options->n_workers, error);
    if (http->exchanges.workers && start_daemon(http, error) && start_loop(http, error))
        return http;
    http_free(http);
    return NULL;
}

int32_t http_port(const struct http *http)
{
    return http->options.port;
}

bool http_is_on_loopback(const struct http *http)
{
    return http->exchanges.is_on_loopback;
}

bool http_is_idle(const struct http *http)
{
    return http->exchanges.count == 0;
}

void http_stop(struct http *http)
{
    pthread_mutex_lock(&http->connections.lock);
    http->stop_deadline = clock_ms() + STOP_GRACE_MS;
    eventfd_write(http->connections.wake_fd, 1);
    pthread_mutex_unlock(&http->connections.lock);
    pthread_join(http->thread, NULL);
    http_free(http);
}
