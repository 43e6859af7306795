/* Does for a handler what exchange.c does, with a buffer for a client.
 *
 * A call belongs to the loop's thread, except while a worker runs its handler. The lock guards those hand-overs, the
 * queue of calls that can go on, and `woken`, which keeps a wake-up that comes before the sleep. */
#include "server/http/local.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/clock.h"
#include "server/http/workers.h"

struct local_call {
    struct http_exchange shared; /* first, so that a pointer to it converts back */
    struct local_loop *loop;
    struct http_origin origin;
    struct local_reply reply;
    enum http_next next; /* how the handler's last run ended */
    atomic_bool is_cancelled;
    struct task task;

    bool is_ready, with_worker, woken; /* guarded by the lock */
    TAILQ_ENTRY(local_call) link;      /* while it is ready */
    max_align_t state[];
};

struct local_loop {
    struct http_handler handler;
    struct workers *workers;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    TAILQ_HEAD(, local_call) ready;
};

/* Holds the lock. */
static void set_ready(struct local_call *call, bool is_ready)
{
    if (is_ready && !call->is_ready)
        TAILQ_INSERT_TAIL(&call->loop->ready, call, link);
    if (!is_ready && call->is_ready)
        TAILQ_REMOVE(&call->loop->ready, call, link);
    call->is_ready = is_ready;
    if (is_ready)
        pthread_cond_signal(&call->loop->changed);
}

static void wake(struct http_exchange *shared)
{
    struct local_call *call = (struct local_call *)shared;
    pthread_mutex_lock(&call->loop->lock);
    call->woken = true;
    set_ready(call, !call->with_worker);
    pthread_mutex_unlock(&call->loop->lock);
}

static bool consume_wake(struct local_call *call)
{
    pthread_mutex_lock(&call->loop->lock);
    bool woken = call->woken;
    call->woken = false;
    pthread_mutex_unlock(&call->loop->lock);
    return woken;
}

/* The call may be freed as soon as a worker has given it back. */
static void hand_over(struct local_call *call, bool to_worker)
{
    struct local_loop *loop = call->loop;
    pthread_mutex_lock(&loop->lock);
    call->with_worker = to_worker;
    set_ready(call, !to_worker);
    pthread_mutex_unlock(&loop->lock);
}

static void run_handler(struct local_call *call, bool on_worker)
{
    call->shared.on_worker = on_worker;
    call->next = call->loop->handler.run(call->loop->handler.context, &call->shared);
}

static void run_on_worker(void *call)
{
    run_handler(call, true);
    hand_over(call, false);
}

/* No wake-up follows the handler's release. */
static void release(struct local_call *call)
{
    struct local_loop *loop = call->loop;
    loop->handler.release(loop->handler.context, &call->shared);
    pthread_mutex_lock(&loop->lock);
    set_ready(call, false);
    pthread_mutex_unlock(&loop->lock);
    buffer_free(&call->shared.body);
    buffer_free(&call->shared.output);
    call->reply.is_done = true;
}

/* Runs the handler until the reply is over or the call has to wait. */
static void advance(struct local_call *call)
{
    struct http_exchange *shared = &call->shared;
    for (;; run_handler(call, false)) {
        if (call->next == HTTP_OFFLOAD) {
            hand_over(call, true);
            workers_submit(call->loop->workers, &call->task);
            return;
        }
        if (call->next == HTTP_SLEEP && !consume_wake(call))
            return;
        if (call->next == HTTP_SLEEP)
            continue;
        call->reply.status = shared->status;
        buffer_append(&call->reply.body, buffer_str(&shared->output).data, shared->output.length);
        bool is_broken = shared->output.failed || shared->headers.failed || call->reply.body.failed;
        if (is_broken || call->next == HTTP_FINISH) {
            shared->delivered = !is_broken;
            release(call);
            call->reply.failure = is_broken ? ERROR_NO_MEMORY : shared->failure;
            return;
        }
        buffer_truncate(&shared->output, 0);
    }
}

static struct local_call *take_ready(struct local_loop *loop, double seconds)
{
    double end = clock_seconds() + seconds;
    struct timespec deadline = {.tv_sec = (time_t)end, .tv_nsec = (long)((end - (double)(time_t)end) * 1e9)};
    pthread_mutex_lock(&loop->lock);
    if (TAILQ_EMPTY(&loop->ready) && seconds > 0)
        pthread_cond_timedwait(&loop->changed, &loop->lock, &deadline);
    struct local_call *call = TAILQ_FIRST(&loop->ready);
    if (call)
        set_ready(call, false);
    pthread_mutex_unlock(&loop->lock);
    return call;
}

void local_loop_run(struct local_loop *loop, double seconds)
{
    for (struct local_call *call = take_ready(loop, seconds); call; call = take_ready(loop, 0))
        advance(call);
}

struct local_loop *local_loop_start(struct http_handler handler, int32_t n_workers, struct error *error)
{
    struct local_loop *loop = calloc(1, sizeof *loop);
    if (!loop) {
        fail_no_memory(error);
        return NULL;
    }
    loop->handler = handler;
    TAILQ_INIT(&loop->ready);
    pthread_mutex_init(&loop->lock, NULL);
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&loop->changed, &monotonic);
    pthread_condattr_destroy(&monotonic);
    if ((loop->workers = workers_start(n_workers, error)))
        return loop;
    local_loop_stop(loop);
    return NULL;
}

void local_loop_stop(struct local_loop *loop)
{
    if (!loop)
        return;
    workers_stop(loop->workers);
    pthread_cond_destroy(&loop->changed);
    pthread_mutex_destroy(&loop->lock);
    free(loop);
}

struct local_call *local_call_start(struct local_loop *loop, struct local_request request, struct error *error)
{
    const struct http_handler *handler = &loop->handler;
    struct local_call *call = calloc(1, sizeof *call + handler->state_size);
    if (!call) {
        fail_no_memory(error);
        return NULL;
    }
    call->loop = loop;
    call->origin = request.origin;
    call->task = (struct task){.run = run_on_worker, .context = call};
    call->shared = (struct http_exchange){
        .method = "POST",
        .path = request.path,
        .origin = &call->origin,
        .wake = wake,
        .client_left = &call->is_cancelled,
        .status = 200,
        .state = call->state,
    };
    call->shared.body_declined = !handler->keeps_body(handler->context, &call->shared, request.body.length);
    if (!call->shared.body_declined)
        buffer_append(&call->shared.body, request.body.data, request.body.length);
    run_handler(call, false);
    advance(call);
    return call;
}

struct local_reply *local_call_reply(struct local_call *call)
{
    return &call->reply;
}

const char *local_call_header(const struct local_call *call, const char *name)
{
    const struct buffer *headers = &call->shared.headers;
    for (size_t at = 0; !headers->failed && at < headers->length;) {
        const char *own = headers->data + at, *value = own + strlen(own) + 1;
        if (strcmp(own, name) == 0)
            return value;
        at += strlen(own) + strlen(value) + 2;
    }
    return NULL;
}

void local_call_free(struct local_call *call)
{
    if (!call)
        return;
    if (!call->reply.is_done) {
        call->is_cancelled = true;
        pthread_mutex_lock(&call->loop->lock);
        while (call->with_worker)
            pthread_cond_wait(&call->loop->changed, &call->loop->lock);
        pthread_mutex_unlock(&call->loop->lock);
        release(call);
    }
    buffer_free(&call->shared.headers);
    buffer_free(&call->reply.body);
    free(call);
}
