/* What libmicrohttpd does not do for a connection: notice a client that leaves while it is suspended, keep its
 * deadlines, and answer clients beyond the limit.
 *
 * The library's own timeout is off, since it goes by calls on the socket. A request that drips would never meet it,
 * and a steady reader would, whenever it takes longer than that to work through the megabytes that a socket holds.
 *
 * A connection with nothing to send is suspended. Only the I/O thread may resume it, so another thread puts it on the
 * `ready` list and writes to `wake_fd`. One that a worker has is never resumed, and so never closed under the worker.
 */
#include "server/http/connection.h"

#include <linux/tcp.h>
#include <netinet/in.h>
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

static int64_t full_deadline(const struct connection_set *set)
{
    return clock_ms() + (int64_t)set->timeout_seconds * 1000;
}

void connection_await_request(const struct connection_set *set, struct connection *connection)
{
    bool is_hurried = connection->abandoned || connection->is_surplus;
    connection->is_answering = false;
    connection->deadline = is_hurried ? clock_ms() + SWEEP_INTERVAL_MS : full_deadline(set);
}

void connection_begin_answer(const struct connection_set *set, struct connection *connection)
{
    connection->is_answering = true;
    connection->has_output = true;
    connection->deadline = full_deadline(set);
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

static int descriptor_of(struct MHD_Connection *handle)
{
    return MHD_get_connection_info(handle, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}

static struct connection *connection_open(struct connection_set *set, struct MHD_Connection *handle)
{
    struct connection *connection = calloc(1, sizeof *connection);
    if (!connection)
        return NULL;
    connection->handle = handle;
    connection->fd = descriptor_of(handle);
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

void connection_on_change(void *context, struct MHD_Connection *handle, void **slot,
                          enum MHD_ConnectionNotificationCode change)
{
    struct connection_set *set = context;
    if (change == MHD_CONNECTION_NOTIFY_STARTED) {
        *slot = connection_open(set, handle);
        if (!*slot) /* it would have no deadline */
            shutdown(descriptor_of(handle), SHUT_RDWR);
        return;
    }
    set->has_shrunk = true;
    if (*slot)
        connection_close(set, *slot);
}

/* Time spent idle does not count against the request that follows. */
void *connection_on_request_line(void *set, const char *target, struct MHD_Connection *handle)
{
    (void)target;
    /* libmicrohttpd copies and splits the first Cookie header, which takes many times its size out of the room for
     * headers. Nothing here reads cookies, so it gets a short one first. */
    MHD_set_connection_value(handle, MHD_HEADER_KIND, MHD_HTTP_HEADER_COOKIE, "unread=1");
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
    if (!connection->is_answering)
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

static void resume(const struct connection_set *set, struct connection *connection)
{
    if (!connection->suspended)
        return;
    MHD_resume_connection(connection->handle);
    connection->suspended = false;
    connection->deadline = full_deadline(set);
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
            resume(set, connection);
    }
    pthread_mutex_unlock(&set->lock);
}

void connection_set_resume_all(struct connection_set *set)
{
    for (struct connection *each = LIST_FIRST(&set->all); each; each = LIST_NEXT(each, link))
        resume(set, each);
}

/* Puts off the deadline of a client that has taken more of its reply, as TCP's acknowledgements show. */
static void credit_reading(const struct connection_set *set, struct connection *connection)
{
    struct tcp_info info = {0};
    socklen_t length = sizeof info;
    if (getsockopt(connection->fd, IPPROTO_TCP, TCP_INFO, &info, &length))
        return;
    if (info.tcpi_bytes_acked != connection->n_taken)
        connection->deadline = full_deadline(set);
    connection->n_taken = info.tcpi_bytes_acked;
    connection->has_output = connection->is_answering || info.tcpi_unacked > 0 || info.tcpi_notsent_bytes > 0;
}

void connection_set_drop_overdue(const struct connection_set *set, int64_t now)
{
    for (struct connection *each = LIST_FIRST(&set->all); each; each = LIST_NEXT(each, link)) {
        if (each->suspended)
            continue;
        if (each->has_output)
            credit_reading(set, each);
        if (each->deadline <= now)
            shutdown(each->fd, SHUT_RDWR);
    }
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
