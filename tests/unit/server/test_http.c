/* The HTTP layer under a toy handler, with limits small enough to reach. */
#include <netinet/in.h>
#include <poll.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "server/http/http.h"
#include "support/unit.h"

enum { MAX_BODY = 1000, N_WORKERS = 2, N_PIECES = 500, PATIENCE_SECONDS = 30 };

struct toy {
    struct http *http;
    sem_t reached;  /* an exchange has begun to sleep, or to hold a worker */
    sem_t let_go;   /* frees a held worker */
    sem_t released; /* an exchange has ended */
    _Atomic(struct http_exchange *) sleeper;
};

/* Each piece takes a run on a worker, a sleep whose wake-up comes early, and a flush. */
static enum http_next count_up(struct http_exchange *exchange, int n_runs)
{
    if (n_runs % 3 == 0)
        return HTTP_OFFLOAD;
    if (n_runs % 3 == 1) {
        http_wake(exchange);
        return HTTP_SLEEP;
    }
    buffer_printf(&exchange->output, "<%d>", n_runs / 3);
    return n_runs / 3 < N_PIECES - 1 ? HTTP_FLUSH : HTTP_FINISH;
}

static enum http_next handle(void *context, struct http_exchange *exchange)
{
    struct toy *toy = context;
    int n_runs = (*(int *)exchange->state)++;
    if (strcmp(exchange->path, "/count") == 0)
        return count_up(exchange, n_runs);
    if (strcmp(exchange->path, "/endless") == 0) {
        buffer_printf(&exchange->output, "%60000s", "");
        return HTTP_FLUSH;
    }
    if (strcmp(exchange->path, "/sleep") == 0 && n_runs == 0) {
        toy->sleeper = exchange;
        sem_post(&toy->reached);
        return HTTP_SLEEP;
    }
    if (strcmp(exchange->path, "/hold") == 0) {
        if (!exchange->on_worker)
            return HTTP_OFFLOAD;
        sem_post(&toy->reached);
        sem_wait(&toy->let_go);
    }
    exchange->status = exchange->body_too_large ? 413 : 200;
    buffer_printf(&exchange->output, "got %zu.", exchange->body.length);
    return HTTP_FINISH;
}

static void release(void *context, struct http_exchange *exchange)
{
    (void)exchange;
    sem_post(&((struct toy *)context)->released);
}

static void toy_start(struct toy *toy, int32_t timeout_seconds)
{
    sem_init(&toy->reached, 0, 0);
    sem_init(&toy->let_go, 0, 0);
    sem_init(&toy->released, 0, 0);
    struct http_options options = {
        .host = "127.0.0.1",
        .max_body = MAX_BODY,
        .max_connections = 100,
        .timeout_seconds = timeout_seconds,
        .n_workers = N_WORKERS,
        .handler = {.run = handle, .release = release, .context = toy, .state_size = sizeof(int)},
    };
    struct error error;
    toy->http = http_start(&options, &error);
    assert_non_null(toy->http);
}

static void await(sem_t *event)
{
    struct timespec deadline = {.tv_sec = time(NULL) + PATIENCE_SECONDS};
    assert_int_equal(sem_timedwait(event, &deadline), 0);
}

static bool say(int fd, const char *text)
{
    return send(fd, text, strlen(text), MSG_NOSIGNAL) == (ssize_t)strlen(text);
}

static int dial(const struct toy *toy, const char *first_words)
{
    struct sockaddr_in address = {AF_INET, htons(http_port(toy->http)), {htonl(INADDR_LOOPBACK)}, {0}};
    struct timeval patience = {.tv_sec = PATIENCE_SECONDS};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    assert_int_equal(connect(fd, (struct sockaddr *)&address, sizeof address), 0);
    assert_true(say(fd, first_words));
    return fd;
}

/* Reads up to the end of `text`, and no further. */
static void expect(int fd, const char *text)
{
    struct buffer heard = {0};
    while (!strstr(buffer_str(&heard).data, text)) {
        char byte;
        assert_int_equal(recv(fd, &byte, 1, 0), 1);
        buffer_append_byte(&heard, byte);
    }
    buffer_free(&heard);
}

static bool is_dropped_within(int fd, int milliseconds)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLRDHUP}, 1, milliseconds) == 1;
}

static void no_wake_up_is_lost_and_connections_are_kept(void **state)
{
    (void)state;
    struct toy toy;
    toy_start(&toy, 600);
    int clients[8];
    for (size_t i = 0; i < COUNT_OF(clients); i++)
        clients[i] = dial(&toy, "GET /count HTTP/1.1\r\n\r\n");
    for (size_t i = 0; i < COUNT_OF(clients); i++) {
        for (int piece = 0; piece < N_PIECES; piece++) {
            char text[16];
            snprintf(text, sizeof text, "<%d>", piece);
            expect(clients[i], text);
        }
        expect(clients[i], "\r\n0\r\n\r\n");
        say(clients[i], "POST / HTTP/1.1\r\nContent-Length: 3\r\n\r\nabc");
        expect(clients[i], "got 3.");
        close(clients[i]);
    }
    http_stop(toy.http);
}

static void busy_workers_stall_nothing_else(void **state)
{
    (void)state;
    struct toy toy;
    toy_start(&toy, 600);
    int leaver = dial(&toy, "GET /hold HTTP/1.1\r\n\r\n"), stayer = dial(&toy, "GET /hold HTTP/1.1\r\n\r\n");
    for (int i = 0; i < N_WORKERS; i++)
        await(&toy.reached);
    close(leaver);
    int other = dial(&toy, "GET / HTTP/1.1\r\n\r\n");
    expect(other, "got 0.");
    await(&toy.released);
    assert_int_not_equal(sem_trywait(&toy.released), 0); /* never under a worker's feet */

    for (int i = 0; i < N_WORKERS; i++)
        sem_post(&toy.let_go);
    expect(stayer, "got 0.");
    for (int i = 0; i < N_WORKERS; i++)
        await(&toy.released);
    close(stayer);
    close(other);
    http_stop(toy.http);
}

static void a_client_that_leaves_is_noticed(void **state)
{
    (void)state;
    struct toy toy;
    toy_start(&toy, 600);
    int fd = dial(&toy, "GET /sleep HTTP/1.1\r\n\r\n");
    await(&toy.reached);
    close(fd);
    await(&toy.released);

    close(dial(&toy, "POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\nhalf"));
    await(&toy.released);
    http_stop(toy.http);
}

static void only_slow_clients_time_out(void **state)
{
    (void)state;
    struct toy toy;
    toy_start(&toy, 1);
    int patient = dial(&toy, "GET /sleep HTTP/1.1\r\n\r\n"), idle = dial(&toy, "");
    int deaf = dial(&toy, "GET /endless HTTP/1.1\r\n\r\n"), dripping = dial(&toy, "GET / HTTP/1.1\r\nName: ");
    await(&toy.reached);
    for (int n_drips = 0; say(dripping, "x") && !is_dropped_within(dripping, 100); n_drips++)
        assert_true(n_drips < PATIENCE_SECONDS * 10);
    assert_true(is_dropped_within(idle, PATIENCE_SECONDS * 1000));
    await(&toy.released); /* the deaf one */

    http_wake(toy.sleeper);
    expect(patient, "got 0.");
    close(patient);
    close(idle);
    close(deaf);
    close(dripping);
    http_stop(toy.http);
}

static void a_body_over_the_limit_gets_a_reply(void **state)
{
    (void)state;
    struct toy toy;
    toy_start(&toy, 600);
    char request[2 * MAX_BODY];
    int fd = dial(&toy, "");
    for (int length = MAX_BODY; length <= MAX_BODY + 1; length++) {
        const char *outcome = length == MAX_BODY ? "got 1000." : "413";
        snprintf(request, sizeof request, "POST / HTTP/1.1\r\nContent-Length: %d\r\n\r\n%*s", length, length, "");
        say(fd, request);
        expect(fd, outcome);
        snprintf(request, sizeof request, "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%*s\r\n0\r\n\r\n",
                 length, length, "");
        say(fd, request);
        expect(fd, outcome);
    }
    close(fd);

    static const char *const refused_unsent[] = {
        "POST / HTTP/1.1\r\nContent-Length: 1001\r\nExpect: 100-continue\r\n\r\n",
        "POST / HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n",
    };
    for (size_t i = 0; i < COUNT_OF(refused_unsent); i++) {
        fd = dial(&toy, refused_unsent[i]);
        expect(fd, "413");
        close(fd);
    }
    http_stop(toy.http);
}

static void stopping_ends_a_suspended_exchange(void **state)
{
    (void)state;
    struct toy toy;
    toy_start(&toy, 600);
    int fd = dial(&toy, "GET /sleep HTTP/1.1\r\n\r\n");
    await(&toy.reached);
    http_stop(toy.http);
    assert_int_equal(sem_trywait(&toy.released), 0);
    assert_true(is_dropped_within(fd, PATIENCE_SECONDS * 1000));
    close(fd);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_wake_up_is_lost_and_connections_are_kept),
        cmocka_unit_test(busy_workers_stall_nothing_else),
        cmocka_unit_test(a_client_that_leaves_is_noticed),
        cmocka_unit_test(only_slow_clients_time_out),
        cmocka_unit_test(a_body_over_the_limit_gets_a_reply),
        cmocka_unit_test(stopping_ends_a_suspended_exchange),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
