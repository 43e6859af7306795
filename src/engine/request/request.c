/* The log of a request: a linked list in an arena, which only the engine thread extends. An event is written whole
 * before the lock links it in, and never changes or moves, so a reader keeps a plain pointer as its cursor and reads
 * the event with no lock. The log is kept until both sides have let go.
 *
 * A request ends once, by its last choice finishing or by its first failure, and nothing is linked in after that. */
#include "engine/request/request.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

enum {
    EVENT_EXTRA_BYTES = 48, /* padding, the token in its tracks, and the reader's pointer and parse */
    LOG_GROWTH_BYTES = 16 << 10,
};

struct logged_event {
    struct output_event event;
    struct logged_event *next;
};

struct shared_request {
    struct request request;
    atomic_int references;
    struct arena output;
    int64_t log_room; /* charged for, and not yet used */

    pthread_mutex_t lock; /* for all below, and each event's `next` */
    struct logged_event *first, *last;
    int64_t n_finished;
    atomic_bool failed;
    struct error error;
    struct waiter waiter; /* `wake` is NULL while nobody sleeps */
    bool waits_until_end;
};

static struct shared_request *shared_of(const struct request *request)
{
    return (struct shared_request *)request;
}

struct request *request_create(void)
{
    struct shared_request *shared = calloc(1, sizeof *shared);
    if (!shared)
        return NULL;
    atomic_init(&shared->references, 1);
    pthread_mutex_init(&shared->lock, NULL);
    return &shared->request;
}

void request_retain(struct request *request)
{
    atomic_fetch_add(&shared_of(request)->references, 1);
}

void request_release(struct request *request)
{
    struct shared_request *shared = shared_of(request);
    if (atomic_fetch_sub(&shared->references, 1) > 1)
        return;
    pthread_mutex_destroy(&shared->lock);
    arena_free(&shared->output);
    arena_free(&request->arena);
    charge_drop(&request->charge);
    free(shared);
}

void request_close(struct request *request)
{
    if (!request)
        return;
    struct shared_request *shared = shared_of(request);
    pthread_mutex_lock(&shared->lock);
    shared->waiter.wake = NULL;
    pthread_mutex_unlock(&shared->lock);
    request_cancel(request);
    request_release(request);
}

struct arena *request_output_arena(struct request *request)
{
    return &shared_of(request)->output;
}

static bool has_ended(const struct shared_request *shared)
{
    return shared->failed || shared->n_finished == (int64_t)shared->request.n_prompts * shared->request.params.n;
}

static void wake_reader(struct shared_request *shared)
{
    struct waiter waiter = shared->waiter;
    if (!waiter.wake || (shared->waits_until_end && !has_ended(shared)))
        return;
    shared->waiter.wake = NULL;
    waiter.wake(waiter.context);
}

/* What an event takes: itself, and what the choice and the reader keep for it, which may be its text once more. */
static int64_t event_bytes(int32_t n_top, size_t text_length)
{
    size_t top_bytes = (size_t)n_top * sizeof(struct token_logprob);
    return (int64_t)(sizeof(struct logged_event) + EVENT_EXTRA_BYTES + top_bytes + 2 * text_length);
}

bool request_reserve(struct request *request, const int32_t *max_new_tokens, int64_t n_engine_bytes,
                     struct error *error)
{
    struct shared_request *shared = shared_of(request);
    int64_t per_event = event_bytes(MAX(request->params.logprobs, 0), LIKELY_TOKEN_BYTES) + request->n_report_bytes;
    int64_t per_position = request->params.n * per_event;
    int64_t longest_log = 0;
    for (int32_t i = 0; i < request->n_prompts; i++) {
        int64_t n_events = MAX(max_new_tokens[i], 1);
        shared->log_room += MIN(n_events, RESERVED_EVENTS) * per_position;
        longest_log += n_events * per_position;
    }
    int64_t fixed = request->arena.n_bytes + shared->output.n_bytes + request->n_reader_bytes + n_engine_bytes;
    return (charge_could_reach(&request->charge, CLAIM_GROWTH, fixed + longest_log, error) &&
            charge_settle(&request->charge, fixed + shared->log_room, error)) ||
           charge_advise(error, LOWER_THE_OUTPUT);
}

static bool charge_log(struct shared_request *shared, int64_t n_bytes)
{
    shared->log_room -= n_bytes;
    if (shared->log_room >= 0)
        return true;
    struct error error;
    if (charge_add(&shared->request.charge, CLAIM_GROWTH, LOG_GROWTH_BYTES - shared->log_room, &error)) {
        shared->log_room = LOG_GROWTH_BYTES;
        return true;
    }
    charge_advise(&error, LOWER_THE_OUTPUT);
    request_fail(&shared->request, &error);
    return false;
}

void *request_extend_log(struct request *request, size_t n_bytes)
{
    struct shared_request *shared = shared_of(request);
    return charge_log(shared, log_extension_bytes(n_bytes)) ? arena_alloc(&shared->output, 1, n_bytes) : NULL;
}

bool request_append(struct request *request, const struct output_event *event)
{
    struct shared_request *shared = shared_of(request);
    if (!charge_log(shared, event_bytes(event->score.n_top, event->text.length)))
        return false;
    size_t top_bytes = (size_t)event->score.n_top * sizeof *event->score.top;
    struct logged_event *logged = arena_alloc(&shared->output, 1, sizeof *logged + top_bytes + event->text.length);
    if (!logged)
        return false;
    char *top = (char *)(logged + 1), *text = top + top_bytes;
    if (top_bytes > 0)
        memcpy(top, event->score.top, top_bytes);
    if (event->text.length > 0)
        memcpy(text, event->text.data, event->text.length);
    logged->event = *event;
    logged->event.score.top = (struct token_logprob *)top;
    logged->event.text.data = text;

    pthread_mutex_lock(&shared->lock);
    if (!shared->failed) {
        *(shared->last ? &shared->last->next : &shared->first) = logged;
        shared->last = logged;
        shared->n_finished += event->finish != FINISH_NONE;
        wake_reader(shared);
    }
    pthread_mutex_unlock(&shared->lock);
    return true;
}

void request_fail(struct request *request, const struct error *error)
{
    struct shared_request *shared = shared_of(request);
    pthread_mutex_lock(&shared->lock);
    if (!has_ended(shared)) {
        shared->error = *error;
        shared->failed = true;
        wake_reader(shared);
    }
    pthread_mutex_unlock(&shared->lock);
}

void request_cancel(struct request *request)
{
    static const struct error cancelled = {.kind = ERROR_UNAVAILABLE, .message = "the request was cancelled"};
    request_fail(request, &cancelled);
}

bool request_has_failed(const struct request *request)
{
    return shared_of(request)->failed;
}

const struct error *request_error(const struct request *request)
{
    return &shared_of(request)->error;
}

static const struct logged_event *event_after(const struct shared_request *shared, const struct output_event *cursor)
{
    return cursor ? ((const struct logged_event *)cursor)->next : shared->first;
}

enum request_state request_next(struct request *request, const struct output_event **cursor)
{
    struct shared_request *shared = shared_of(request);
    enum request_state state = REQUEST_PENDING;
    pthread_mutex_lock(&shared->lock);
    const struct logged_event *next = event_after(shared, *cursor);
    if (next) {
        *cursor = &next->event;
        state = REQUEST_EVENT;
    } else if (has_ended(shared)) {
        state = shared->failed ? REQUEST_FAILED : REQUEST_DONE;
    }
    pthread_mutex_unlock(&shared->lock);
    return state;
}

bool request_wait(struct request *request, const struct output_event *cursor, bool until_end, struct waiter waiter)
{
    struct shared_request *shared = shared_of(request);
    pthread_mutex_lock(&shared->lock);
    bool sleeps = !has_ended(shared) && (until_end || !event_after(shared, cursor));
    if (sleeps) {
        shared->waiter = waiter;
        shared->waits_until_end = until_end;
    }
    pthread_mutex_unlock(&shared->lock);
    return sleeps;
}
