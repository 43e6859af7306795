/* What libmicrohttpd does not do for a connection: notice a client that leaves while it is suspended, end a request
 * that drips, and answer clients beyond the limit.
 *
 * A connection with nothing to send is suspended. Only the I/O thread may resume it, so another thread puts it on the
 * `ready` list and writes to `wake_fd`. One that a worker has is never resumed, and so never closed under the worker.
 */
#include "server/http/connection.h"

#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"

enum { EVENTS_PER_WAIT = 256 };

struct connection *connection_of(struct MHD_Connection *handle)
{
    return MHD_get_connection_info(handle, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

void connection_await_request(const struct connection_set *set, struct connection *connection)
{
    bool is_hurried = connection->abandoned || connection->is_surplus;
    connection->deadline = clock_ms() + (is_hurried ? SWEEP_INTERVAL_MS : set->timeout_seconds * 1000);
}

/* Gives a surplus connection a seat, if one is free. */
static void connection_seat(struct connection_set *set, struct connection *connection)
{
    if (!connection->is_surplus || set->n_free_seats == 0)
        return;
    set->n_free_seats--;
    connection->is_surplus = false;
}

void connection_mark_ready(struct connection_set *set, struct connection *connection)
{
    if (connection->ready || connection->with_worker)
        return;
    if (TAILQ_EMPTY(&set->ready))
        eventfd_write(set->wake_fd, 1);
    connection->ready = true;
    TAILQ_INSERT_TAIL(&set->ready, connection, ready_link);
}

static bool watch(const struct connection_set *set, int fd, uint32_t events, struct connection *connection)
{
    struct epoll_event event = {.events = events, .data.ptr = connection};
    return epoll_ctl(set->epoll_fd, EPOLL_CTL_ADD, fd, &event) == 0;
}

static struct connection *connection_open(struct connection_set *set, struct MHD_Connection *handle)
{
    struct connection *connection = calloc(1, sizeof *connection);
    if (!connection)
        return NULL;
    connection->handle = handle;
    connection->fd = MHD_get_connection_info(handle, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    /* libmicrohttpd does not notice that a client left while its connection is suspended. */
    if (!watch(set, connection->fd, EPOLLRDHUP | EPOLLONESHOT, connection)) {
        free(connection);
        return NULL;
    }
    connection->is_surplus = true;
    connection_seat(set, connection);
    connection_await_request(set, connection);
    LIST_INSERT_HEAD(&set->all, connection, link);
    return connection;
}

static void connection_close(struct connection_set *set, struct connection *connection)
{
    epoll_ctl(set->epoll_fd, EPOLL_CTL_DEL, connection->fd, NULL);
    pthread_mutex_lock(&set->lock);
    if (connection->ready)
        TAILQ_REMOVE(&set->ready, connection, ready_link);
    pthread_mutex_unlock(&set->lock);
    LIST_REMOVE(connection, link);
    set->n_free_seats += !connection->is_surplus;
    free(connection);
}

void connection_on_change(void *set, struct MHD_Connection *handle, void **slot,
                          enum MHD_ConnectionNotificationCode change)
{
    if (change == MHD_CONNECTION_NOTIFY_STARTED)
        *slot = connection_open(set, handle);
    else if (*slot)
        connection_close(set, *slot);
}

/* Time spent idle does not count against the request that follows. */
void *connection_on_request_line(void *set, const char *target, struct MHD_Connection *handle)
{
    (void)target;
    struct connection *connection = connection_of(handle);
    if (connection) {
        connection_seat(set, connection);
        connection_await_request(set, connection);
    }
    return NULL;
}

static void abandon(struct connection_set *set, struct connection *connection)
{
    connection->abandoned = true;
    /* libmicrohttpd also misses a hang-up that arrives together with part of a request. */
    if (connection->deadline)
        connection_await_request(set, connection);
    pthread_mutex_lock(&set->lock);
    connection_mark_ready(set, connection);
    pthread_mutex_unlock(&set->lock);
}

bool connection_set_wait(struct connection_set *set, int timeout_ms)
{
    struct epoll_event events[EVENTS_PER_WAIT];
    int count = epoll_wait(set->epoll_fd, events, EVENTS_PER_WAIT, timeout_ms);
    for (int i = 0; i < count; i++)
        if (events[i].data.ptr) /* only a hang-up names a connection */
            abandon(set, events[i].data.ptr);
    return count > 0;
}

static void resume(struct connection *connection)
{
    if (connection->suspended)
        MHD_resume_connection(connection->handle);
    connection->suspended = false;
}

void connection_set_resume_ready(struct connection_set *set)
{
    eventfd_t count;
    pthread_mutex_lock(&set->lock);
    eventfd_read(set->wake_fd, &count);
    while (!TAILQ_EMPTY(&set->ready)) {
        struct connection *connection = TAILQ_FIRST(&set->ready);
        TAILQ_REMOVE(&set->ready, connection, ready_link);
        connection->ready = false;
        if (!connection->with_worker)
            resume(connection);
    }
    pthread_mutex_unlock(&set->lock);
}

void connection_set_resume_all(struct connection_set *set)
{
    for (struct connection *each = LIST_FIRST(&set->all); each; each = LIST_NEXT(each, link))
        resume(each);
}

/* libmicrohttpd's own timeout starts again with every byte, so it never ends a request that drips. */
void connection_set_drop_overdue(const struct connection_set *set, int64_t now)
{
    for (struct connection *each = LIST_FIRST(&set->all); each; each = LIST_NEXT(each, link))
        if (each->deadline && each->deadline <= now)
            shutdown(each->fd, SHUT_RDWR);
}

void connection_set_init(struct connection_set *set, int32_t timeout_seconds)
{
    *set = (struct connection_set){.epoll_fd = -1, .wake_fd = -1, .timeout_seconds = timeout_seconds};
    pthread_mutex_init(&set->lock, NULL);
    TAILQ_INIT(&set->ready);
}

bool connection_set_watch(struct connection_set *set, int daemon_fd)
{
    set->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    set->wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (set->epoll_fd < 0 || set->wake_fd < 0)
        return false;
    return watch(set, set->wake_fd, EPOLLIN, NULL) && watch(set, daemon_fd, EPOLLIN, NULL);
}

void connection_set_destroy(struct connection_set *set)
{
    if (set->wake_fd >= 0)
        close(set->wake_fd);
    if (set->epoll_fd >= 0)
        close(set->epoll_fd);
    pthread_mutex_destroy(&set->lock);
}
