/* The open connections: their deadlines, their seats under the limit, and the list through which other threads get one
 * resumed. I/O thread only, except where the lock is named. */
#pragma once

#include <microhttpd.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "base/util.h"

/* How often deadlines are looked over, and so the shortest that one can be. */
enum { SWEEP_INTERVAL_MS = 1000 };

struct connection {
    struct MHD_Connection *handle;
    int fd;
    int64_t deadline;  /* in ms, for the client to send its request or take more of the reply; void while suspended */
    bool is_answering; /* a request is whole, and its exchange has not ended */
    bool has_output;   /* the client may not have taken all of the last reply, even if its exchange has ended */
    uint64_t n_taken;  /* bytes that the client had acknowledged at the last sweep */
    bool suspended;
    bool is_surplus;       /* it has no seat */
    atomic_bool abandoned; /* by the client; any thread may read it */
    LIST_ENTRY(connection) link;

    /* Guarded by the set's lock. */
    bool with_worker;
    bool ready;
    TAILQ_ENTRY(connection) ready_link;
};

struct connection_set {
    int epoll_fd; /* the daemon's own epoll set, `wake_fd`, and each connection for its hang-up */
    int wake_fd;
    int32_t timeout_seconds;
    int32_t n_free_seats;
    LIST_HEAD(, connection) all;
    bool has_shrunk; /* set whenever a connection closes; the loop clears it */

    pthread_mutex_t lock;
    TAILQ_HEAD(, connection) ready; /* to be resumed */
};

void connection_set_init(struct connection_set *set, int32_t timeout_seconds);
/* Makes the epoll set. False with errno set. */
bool connection_set_watch(struct connection_set *set, int daemon_fd);
void connection_set_destroy(struct connection_set *set);

/* Waits for any event, and notes the clients that have left. False if the time ran out. */
bool connection_set_wait(struct connection_set *set, int timeout_ms);
void connection_set_resume_ready(struct connection_set *set);
/* Once no worker is left. */
void connection_set_resume_all(struct connection_set *set);
void connection_set_drop_overdue(const struct connection_set *set, int64_t now);

/* libmicrohttpd's callbacks, whose context is the set. */
void connection_on_change(void *context, struct MHD_Connection *handle, void **slot,
                          enum MHD_ConnectionNotificationCode change);
void *connection_on_request_line(void *set, const char *target, struct MHD_Connection *handle);

/* NULL if there was no memory for it. */
struct connection *connection_of(struct MHD_Connection *handle);
/* Starts the time that the client has to send a request. */
void connection_await_request(const struct connection_set *set, struct connection *connection);
/* Starts the time that the client has to take some of the reply. */
void connection_begin_answer(const struct connection_set *set, struct connection *connection);
/* Has the I/O thread resume it, unless a worker has it. From any thread, with the lock held. */
void connection_mark_ready(struct connection_set *set, struct connection *connection);
