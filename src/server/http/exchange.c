/* One request and its reply: takes the body in, runs the handler and sends what it writes.
 *
 * libmicrohttpd calls in when a request is whole and whenever the socket has room. `pump` then runs the handler until
 * it has output, or has to wait; a wait suspends the connection. The handler runs again only once its last output has
 * gone, so a slow client holds one batch of the reply and no thread.
 *
 *     HTTP_FLUSH    send ---------------------------------> run again
 *     HTTP_SLEEP    suspend, http_wake, resume -----------> run again
 *     HTTP_OFFLOAD  suspend, run on a worker, resume -----> as that run says
 *     HTTP_FINISH   send, release
 *
 * An exchange belongs to the I/O thread, except while a worker runs its handler. The connections' lock guards those
 * hand-overs, and `woken`, which keeps a wake-up that comes before the sleep. */
#include "server/http/exchange.h"

#include <stdlib.h>
#include <strings.h>

enum {
    /* Many clients cannot read a reply until they have sent their whole body, so up to this many times the limit is
     * read and thrown away before the refusal. */
    DISCARD_FACTOR = 16,
    STREAM_BLOCK_BYTES = 4096,
    TLS_RECORD_BYTES = 16384,
};

struct exchange {
    struct http_exchange shared; /* first, so that a pointer to it converts back */
    struct exchange_set *set;
    struct connection *connection;
    size_t n_received; /* of the body */
    size_t n_sent;     /* of the output */

    enum http_next next; /* how the handler's last run ended */
    bool woken;          /* guarded by the connections' lock */
    struct task task;
    max_align_t state[];
};

const char *http_header(const struct http_exchange *exchange, const char *name)
{
    if (exchange->origin)
        return NULL;
    return MHD_lookup_connection_value(((const struct exchange *)exchange)->connection->handle, MHD_HEADER_KIND, name);
}

const char *http_query(const struct http_exchange *exchange, const char *name)
{
    if (exchange->origin)
        return NULL;
    struct MHD_Connection *handle = ((const struct exchange *)exchange)->connection->handle;
    return MHD_lookup_connection_value(handle, MHD_GET_ARGUMENT_KIND, name);
}

void http_add_header(struct http_exchange *exchange, const char *name, const char *value)
{
    buffer_append(&exchange->headers, name, strlen(name) + 1);
    buffer_append(&exchange->headers, value, strlen(value) + 1);
}

void http_wake(struct http_exchange *shared)
{
    shared->wake(shared);
}

static void wake(struct http_exchange *shared)
{
    struct exchange *exchange = (struct exchange *)shared;
    struct connection_set *connections = exchange->set->connections;
    pthread_mutex_lock(&connections->lock);
    exchange->woken = true;
    connection_mark_ready(connections, exchange->connection);
    pthread_mutex_unlock(&connections->lock);
}

static bool consume_wake(struct exchange *exchange)
{
    pthread_mutex_lock(&exchange->set->connections->lock);
    bool woken = exchange->woken;
    exchange->woken = false;
    pthread_mutex_unlock(&exchange->set->connections->lock);
    return woken;
}

static void run_handler(struct exchange *exchange, bool on_worker)
{
    const struct http_handler *handler = &exchange->set->handler;
    exchange->shared.on_worker = on_worker;
    exchange->next = handler->run(handler->context, &exchange->shared);
}

/* The connection stays suspended meanwhile, so the exchange cannot end under the worker. */
static void run_on_worker(void *context)
{
    struct exchange *exchange = context;
    struct connection_set *connections = exchange->set->connections;
    run_handler(exchange, true);
    pthread_mutex_lock(&connections->lock);
    exchange->connection->with_worker = false;
    connection_mark_ready(connections, exchange->connection);
    pthread_mutex_unlock(&connections->lock);
}

static void offload(struct exchange *exchange)
{
    pthread_mutex_lock(&exchange->set->connections->lock);
    exchange->connection->with_worker = true;
    pthread_mutex_unlock(&exchange->set->connections->lock);
    exchange->task = (struct task){.run = run_on_worker, .context = exchange};
    workers_submit(exchange->set->workers, &exchange->task);
}

enum progress { PROGRESS_OUTPUT, PROGRESS_SUSPENDED, PROGRESS_BROKEN };

/* Runs the handler until there is something to send, the reply is over, or the exchange has to wait. */
static enum progress pump(struct exchange *exchange)
{
    struct connection *connection = exchange->connection;
    struct buffer *output = &exchange->shared.output;
    if (connection->suspended)
        return PROGRESS_SUSPENDED;
    for (;;) {
        if (exchange->set->closing || output->failed || exchange->shared.headers.failed)
            return PROGRESS_BROKEN;
        if (exchange->next == HTTP_FINISH || (exchange->next == HTTP_FLUSH && exchange->n_sent < output->length))
            return PROGRESS_OUTPUT;
        if (exchange->next == HTTP_FLUSH) {
            buffer_truncate(output, 0);
            exchange->n_sent = 0;
        } else if (connection->abandoned) {
            return PROGRESS_BROKEN;
        } else if (exchange->next == HTTP_OFFLOAD || !consume_wake(exchange)) {
            break;
        }
        run_handler(exchange, false);
    }
    connection->suspended = true;
    MHD_suspend_connection(connection->handle);
    if (exchange->next == HTTP_OFFLOAD)
        offload(exchange);
    return PROGRESS_SUSPENDED;
}

static ssize_t on_room_to_send(void *context, uint64_t position, char *destination, size_t room)
{
    (void)position;
    struct exchange *exchange = context;
    exchange->set->progressed = true;
    enum progress progress = pump(exchange);
    if (progress != PROGRESS_OUTPUT)
        return progress == PROGRESS_SUSPENDED ? 0 : MHD_CONTENT_READER_END_WITH_ERROR;
    const struct buffer *output = &exchange->shared.output;
    size_t length = MIN(room, output->length - exchange->n_sent);
    if (length == 0)
        return MHD_CONTENT_READER_END_OF_STREAM;
    memcpy(destination, output->data + exchange->n_sent, length);
    exchange->n_sent += length;
    return (ssize_t)length;
}

/* A reply that is whole by its first output has a length; any other goes in chunks. */
static struct MHD_Response *create_response(struct exchange *exchange)
{
    const struct buffer *output = &exchange->shared.output;
    if (exchange->next != HTTP_FINISH)
        return MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, STREAM_BLOCK_BYTES, on_room_to_send, exchange, NULL);
    /* Record by record, so that the loop can tell it from a handshake that has stalled. */
    if (exchange->set->uses_tls && output->length > TLS_RECORD_BYTES)
        return MHD_create_response_from_callback(output->length, TLS_RECORD_BYTES, on_room_to_send, exchange, NULL);
    return MHD_create_response_from_buffer(output->length, output->data, MHD_RESPMEM_PERSISTENT);
}

static enum MHD_Result start_reply(struct exchange *exchange)
{
    const struct http_exchange *reply = &exchange->shared;
    struct MHD_Response *response = create_response(exchange);
    if (!response)
        return MHD_NO;
    enum MHD_Result result = MHD_YES;
    for (size_t at = 0; result == MHD_YES && at < reply->headers.length;) {
        const char *name = reply->headers.data + at, *value = name + strlen(name) + 1;
        result = MHD_add_response_header(response, name, value);
        at += strlen(name) + strlen(value) + 2;
    }
    if (result == MHD_YES)
        result = MHD_queue_response(exchange->connection->handle, (unsigned)reply->status, response);
    MHD_destroy_response(response);
    return result;
}

static enum MHD_Result answer(struct exchange *exchange)
{
    connection_begin_answer(exchange->set->connections, exchange->connection);
    enum progress progress = pump(exchange);
    if (progress == PROGRESS_OUTPUT)
        return start_reply(exchange);
    return progress == PROGRESS_SUSPENDED ? MHD_YES : MHD_NO;
}

/* Settles whether a body that has come to `length` bytes is stored or thrown away. */
static bool keeps_body(struct exchange *exchange, size_t length)
{
    const struct http_handler *handler = &exchange->set->handler;
    struct http_exchange *shared = &exchange->shared;
    shared->body_too_large |= length > exchange->set->max_body;
    if (handler->keeps_body && !shared->body_too_large && !shared->body_declined)
        shared->body_declined = !handler->keeps_body(handler->context, shared, length);
    return !shared->body_too_large && !shared->body_declined;
}

/* libmicrohttpd goes by the first of repeated headers, and a proxy may have gone by another. The two would then
 * disagree on where the request ends, or on whom it is for. */
static enum MHD_Result check_header(void *context, enum MHD_ValueKind kind, const char *name, const char *value)
{
    (void)kind;
    struct http_exchange *exchange = context;
    const char *message = NULL;
    if (strpbrk(name, " \t"))
        message = "the name of a header has a space in it";
    else if (strcasecmp(name, "Content-Length") == 0 && strcmp(value, http_header(exchange, name)) != 0)
        message = "the request has Content-Length headers that differ";
    else if (strcasecmp(name, "Host") == 0 && strcasecmp(value, http_header(exchange, name)) != 0)
        message = "the request has Host headers that differ";
    else if (strcasecmp(name, "Transfer-Encoding") == 0 && strcasecmp(value, "chunked") != 0)
        message = "the only Transfer-Encoding that is supported is chunked";
    if (!message)
        return MHD_YES;
    exchange->flaw = (struct http_flaw){.status = 400, .message = message};
    return MHD_NO;
}

static bool check_headers(struct exchange *exchange)
{
    struct http_exchange *shared = &exchange->shared;
    struct MHD_Connection *handle = exchange->connection->handle;
    if (MHD_get_connection_info(handle, MHD_CONNECTION_INFO_REQUEST_HEADER_SIZE)->header_size > MAX_HEADER_BYTES)
        shared->flaw = (struct http_flaw){.status = 431, .message = "the headers are larger than the limit of 32 KiB"};
    else
        MHD_get_connection_values(handle, MHD_HEADER_KIND, check_header, shared);
    /* The chunks count, and nothing that follows them can be trusted (RFC 9112, 6.1). */
    if (http_header(shared, "Transfer-Encoding") && http_header(shared, "Content-Length"))
        http_add_header(shared, "Connection", "close");
    return shared->flaw.status == 0;
}

static enum MHD_Result on_headers(struct exchange *exchange)
{
    if (!check_headers(exchange))
        return answer(exchange);
    size_t max_body = exchange->set->max_body;
    const char *declared = http_header(&exchange->shared, "Content-Length");
    const char *expect = http_header(&exchange->shared, "Expect");
    unsigned long long length = declared ? strtoull(declared, NULL, 10) : 0;
    exchange->shared.body_too_large = length > max_body;
    bool is_wanted = keeps_body(exchange, 0), asks_first = expect && strcasecmp(expect, "100-continue") == 0;
    /* A reply from this first call closes the connection, so every other reply waits for the last call. */
    return (asks_first && !is_wanted) || length > max_body * DISCARD_FACTOR ? answer(exchange) : MHD_YES;
}

static enum MHD_Result on_body(struct exchange *exchange, const char *data, size_t length)
{
    exchange->n_received += length;
    if (keeps_body(exchange, exchange->n_received))
        buffer_append(&exchange->shared.body, data, length);
    else
        buffer_free(&exchange->shared.body);
    return exchange->n_received <= exchange->set->max_body * DISCARD_FACTOR ? MHD_YES : MHD_NO;
}

enum MHD_Result exchange_on_request(void *context, struct MHD_Connection *handle, const char *path, const char *method,
                                    const char *version, const char *data, size_t *length, void **slot)
{
    (void)version;
    struct exchange_set *set = context;
    struct exchange *exchange = *slot;
    set->progressed = true;
    if (exchange) {
        size_t n_new = *length;
        *length = 0;
        return n_new > 0 ? on_body(exchange, data, n_new) : answer(exchange);
    }

    struct connection *connection = connection_of(handle);
    exchange = connection ? calloc(1, sizeof *exchange + set->handler.state_size) : NULL;
    if (!exchange)
        return MHD_NO;
    exchange->shared = (struct http_exchange){.method = method, .path = path, .status = 200, .state = exchange->state};
    exchange->shared.wake = wake;
    exchange->shared.is_surplus = connection->is_surplus;
    exchange->shared.client_left = &connection->abandoned;
    exchange->shared.is_on_loopback = set->is_on_loopback;
    exchange->set = set;
    exchange->connection = connection;
    exchange->next = HTTP_FLUSH;
    set->count++;
    *slot = exchange;
    return on_headers(exchange);
}

void exchange_on_end(void *context, struct MHD_Connection *handle, void **slot, enum MHD_RequestTerminationCode cause)
{
    (void)handle;
    struct exchange_set *set = context;
    struct exchange *exchange = *slot;
    if (!exchange)
        return;
    exchange->shared.delivered = cause == MHD_REQUEST_TERMINATED_COMPLETED_OK;
    set->handler.release(set->handler.context, &exchange->shared);
    connection_await_request(set->connections, exchange->connection);
    set->count--;
    buffer_free(&exchange->shared.body);
    buffer_free(&exchange->shared.headers);
    buffer_free(&exchange->shared.output);
    free(exchange);
    *slot = NULL;
}
