/* The event loop, and the life of a connection. */
#include "server/http/private.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "server/http/listener.h"

enum { SWEEP_INTERVAL_MS = 1000, STOP_GRACE_MS = 2000, EVENTS_PER_WAIT = 256, MAX_SURPLUS = 512 };
enum { MAX_FUTILE_ROUNDS = 8, FUTILE_WAIT_MS = 50 };

struct connection *connection_of(struct MHD_Connection *handle)
{
    return MHD_get_connection_info(handle, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

void connection_await_request(const struct http *http, struct connection *connection)
{
    bool is_hurried = connection->abandoned || connection->is_surplus;
    connection->deadline = clock_ms() + (is_hurried ? SWEEP_INTERVAL_MS : http->options.timeout_seconds * 1000);
}

/* Gives a surplus connection a place, if one is free. */
static void connection_seat(struct http *http, struct connection *connection)
{
    if (!connection->is_surplus || http->n_places == 0)
        return;
    http->n_places--;
    connection->is_surplus = false;
}

void connection_mark_ready(struct http *http, struct connection *connection)
{
    if (connection->ready || connection->with_worker)
        return;
    if (TAILQ_EMPTY(&http->ready))
        eventfd_write(http->wake_fd, 1);
    connection->ready = true;
    TAILQ_INSERT_TAIL(&http->ready, connection, ready_link);
}

static bool watch(const struct http *http, int fd, uint32_t events, struct connection *connection)
{
    struct epoll_event event = {.events = events, .data.ptr = connection};
    return epoll_ctl(http->epoll_fd, EPOLL_CTL_ADD, fd, &event) == 0;
}

static struct connection *connection_open(struct http *http, struct MHD_Connection *handle)
{
    struct connection *connection = calloc(1, sizeof *connection);
    if (!connection)
        return NULL;
    connection->handle = handle;
    connection->fd = MHD_get_connection_info(handle, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    /* libmicrohttpd does not notice that a client left while its connection is suspended. */
    if (!watch(http, connection->fd, EPOLLRDHUP | EPOLLONESHOT, connection)) {
        free(connection);
        return NULL;
    }
    connection->is_surplus = true;
    connection_seat(http, connection);
    connection_await_request(http, connection);
    LIST_INSERT_HEAD(&http->connections, connection, link);
    return connection;
}

static void connection_close(struct http *http, struct connection *connection)
{
    epoll_ctl(http->epoll_fd, EPOLL_CTL_DEL, connection->fd, NULL);
    pthread_mutex_lock(&http->lock);
    if (connection->ready)
        TAILQ_REMOVE(&http->ready, connection, ready_link);
    pthread_mutex_unlock(&http->lock);
    LIST_REMOVE(connection, link);
    http->n_places += !connection->is_surplus;
    free(connection);
}

static void on_connection(void *http, struct MHD_Connection *handle, void **slot,
                          enum MHD_ConnectionNotificationCode change)
{
    if (change == MHD_CONNECTION_NOTIFY_STARTED)
        *slot = connection_open(http, handle);
    else if (*slot)
        connection_close(http, *slot);
}

/* Time spent idle does not count against the request that follows. */
static void *on_request_line(void *http, const char *target, struct MHD_Connection *handle)
{
    (void)target;
    struct connection *connection = connection_of(handle);
    if (connection) {
        connection_seat(http, connection);
        connection_await_request(http, connection);
    }
    return NULL;
}

static void abandon(struct http *http, struct connection *connection)
{
    connection->abandoned = true;
    /* libmicrohttpd also misses a hang-up that arrives together with part of a request. */
    if (connection->deadline)
        connection_await_request(http, connection);
    pthread_mutex_lock(&http->lock);
    connection_mark_ready(http, connection);
    pthread_mutex_unlock(&http->lock);
}

static void resume(struct connection *connection)
{
    if (connection->suspended)
        MHD_resume_connection(connection->handle);
    connection->suspended = false;
}

static void resume_ready(struct http *http)
{
    eventfd_t count;
    pthread_mutex_lock(&http->lock);
    eventfd_read(http->wake_fd, &count);
    while (!TAILQ_EMPTY(&http->ready)) {
        struct connection *connection = TAILQ_FIRST(&http->ready);
        TAILQ_REMOVE(&http->ready, connection, ready_link);
        connection->ready = false;
        if (!connection->with_worker)
            resume(connection);
    }
    pthread_mutex_unlock(&http->lock);
}

/* libmicrohttpd's own timeout starts again with every byte, so it never ends a request that drips. */
static void drop_overdue(const struct http *http, int64_t now)
{
    for (struct connection *each = LIST_FIRST(&http->connections); each; each = LIST_NEXT(each, link))
        if (each->deadline && each->deadline <= now)
            shutdown(each->fd, SHUT_RDWR);
}

static void await_events(struct http *http)
{
    int timeout = LIST_EMPTY(&http->connections) ? -1 : SWEEP_INTERVAL_MS;
    MHD_UNSIGNED_LONG_LONG wanted;
    if (MHD_get_timeout(http->daemon, &wanted) == MHD_YES)
        timeout = (int)MIN(wanted, SWEEP_INTERVAL_MS);
    /* While a TLS handshake waits for its client, libmicrohttpd 0.9.75 asks to be run without a pause. */
    if (timeout == 0 && http->options.tls) {
        http->n_futile_rounds = MIN(http->n_futile_rounds + 1, MAX_FUTILE_ROUNDS);
        timeout = http->n_futile_rounds == MAX_FUTILE_ROUNDS ? FUTILE_WAIT_MS : 0;
    }

    struct epoll_event events[EVENTS_PER_WAIT];
    int count = epoll_wait(http->epoll_fd, events, EVENTS_PER_WAIT, timeout);
    if (count > 0)
        http->n_futile_rounds = 0;
    for (int i = 0; i < count; i++)
        if (events[i].data.ptr)
            abandon(http, events[i].data.ptr);
}

static bool should_stop(struct http *http)
{
    pthread_mutex_lock(&http->lock);
    int64_t deadline = http->stop_deadline;
    pthread_mutex_unlock(&http->lock);
    return deadline && (http_is_idle(http) || clock_ms() >= deadline);
}

static void *serve(void *context)
{
    struct http *http = context;
    pthread_setname_np(pthread_self(), "http");
    for (int64_t next_sweep = 0; !should_stop(http);) {
        await_events(http);
        resume_ready(http);
        MHD_run(http->daemon);
        int64_t now = clock_ms();
        if (now >= next_sweep) {
            drop_overdue(http, now);
            next_sweep = now + SWEEP_INTERVAL_MS;
        }
    }
    return NULL;
}

/* Once the I/O thread is gone, or if it never started. */
static void http_free(struct http *http)
{
    workers_stop(http->workers);
    if (http->daemon) {
        /* libmicrohttpd aborts if it is stopped while a connection is suspended. */
        http->closing = true;
        for (struct connection *each = LIST_FIRST(&http->connections); each; each = LIST_NEXT(each, link))
            resume(each);
        MHD_run(http->daemon);
        MHD_stop_daemon(http->daemon);
    }
    if (http->wake_fd >= 0)
        close(http->wake_fd);
    if (http->epoll_fd >= 0)
        close(http->epoll_fd);
    pthread_mutex_destroy(&http->lock);
    free(http);
}

static bool start_daemon(struct http *http, struct error *error)
{
    struct http_options *options = &http->options;
    /* libmicrohttpd leaves clients beyond its own limit hanging, so that limit has room for those that we refuse. */
    int32_t max_connections = listener_reserve_connections(options->max_connections + MAX_SURPLUS);
    http->n_places = MIN(options->max_connections, max_connections - MIN(MAX_SURPLUS, max_connections / 8));
    int listener = listener_open(options->host, &options->port, error);
    if (listener < 0)
        return false;
    http->is_on_loopback = listener_is_on_loopback(listener);
    const struct tls_identity *tls = options->tls;
    struct MHD_OptionItem tls_options[] = {
        {tls ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0, tls ? tls->certificates.data : NULL},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, tls ? tls->key.data : NULL},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2"},
        {MHD_OPTION_END, 0, NULL},
    };
    unsigned flags = MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | (tls ? MHD_USE_TLS : 0);
    /* clang-format off */
    http->daemon = MHD_start_daemon(flags, 0, NULL, NULL, exchange_on_request, http,
        MHD_OPTION_LISTEN_SOCKET, listener,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)max_connections,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)options->timeout_seconds,
        MHD_OPTION_NOTIFY_CONNECTION, on_connection, http,
        MHD_OPTION_URI_LOG_CALLBACK, on_request_line, http,
        MHD_OPTION_NOTIFY_COMPLETED, exchange_on_end, http,
        MHD_OPTION_ARRAY, tls_options,
        MHD_OPTION_END);
    /* clang-format on */
    return http->daemon || fail_as(error, ERROR_SYSTEM, "cannot start libmicrohttpd: %s", strerror(errno));
}

static bool start_loop(struct http *http, struct error *error)
{
    http->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    http->wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    int daemon_fd = MHD_get_daemon_info(http->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    if (http->epoll_fd < 0 || http->wake_fd < 0 || !watch(http, http->wake_fd, EPOLLIN, NULL) ||
        !watch(http, daemon_fd, EPOLLIN, NULL))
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
    *http = (struct http){.options = *options, .epoll_fd = -1, .wake_fd = -1};
    pthread_mutex_init(&http->lock, NULL);
    TAILQ_INIT(&http->ready);
    http->workers = workers_start(options->n_workers, error);
    if (http->workers && start_daemon(http, error) && start_loop(http, error))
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
    return http->is_on_loopback;
}

bool http_is_idle(const struct http *http)
{
    return http->n_exchanges == 0;
}

void http_stop(struct http *http)
{
    pthread_mutex_lock(&http->lock);
    http->stop_deadline = clock_ms() + STOP_GRACE_MS;
    eventfd_write(http->wake_fd, 1);
    pthread_mutex_unlock(&http->lock);
    pthread_join(http->thread, NULL);
    http_free(http);
}
