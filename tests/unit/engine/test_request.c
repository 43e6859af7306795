#include <pthread.h>
#include <semaphore.h>

#include "engine/request/command.h"
#include "engine/request/request.h"
#include "support/unit.h"

enum { N_EVENTS = 20000 };

static struct request *request_of_one_choice(void)
{
    struct request *request = request_create();
    request->n_prompts = request->params.n = 1;
    return request;
}

static void append(struct request *request, int32_t token, enum finish_reason finish)
{
    struct token_logprob top = {token + 1, -1};
    char letter = (char)('a' + token % 26);
    request_append(request,
                   &(struct output_event){
                       .token = token, .score = {.n_top = 1, .top = &top}, .text = {&letter, 1}, .finish = finish});
}

static void *write_events(void *request)
{
    for (int32_t token = 0; token < N_EVENTS; token++)
        append(request, token, token == N_EVENTS - 1 ? FINISH_LENGTH : FINISH_NONE);
    request_release(request);
    return NULL;
}

static void post(void *semaphore)
{
    sem_post(semaphore);
}

static void a_reader_on_another_thread_misses_nothing(void **state)
{
    (void)state;
    struct request *request = request_of_one_choice();
    sem_t woken;
    sem_init(&woken, 0, 0);
    pthread_t writer;
    request_retain(request);
    assert_int_equal(pthread_create(&writer, NULL, write_events, request), 0);

    const struct output_event *event = NULL;
    int32_t n_read = 0;
    for (enum request_state next; (next = request_next(request, &event)) != REQUEST_DONE;) {
        if (next == REQUEST_PENDING) {
            if (request_wait(request, event, false, (struct waiter){post, &woken}))
                sem_wait(&woken);
            continue;
        }
        assert_int_equal(next, REQUEST_EVENT);
        assert_int_equal(event->token, n_read);
        assert_int_equal(event->score.top[0].token, n_read + 1);
        assert_int_equal(event->text.data[0], 'a' + n_read++ % 26);
    }
    assert_int_equal(n_read, N_EVENTS);
    request_close(request);
    pthread_join(writer, NULL);
    assert_int_equal(sem_trywait(&woken), -1);
    sem_destroy(&woken);
}

static void count(void *counter)
{
    ++*(int *)counter;
}

static void cancelling_wakes_once_and_keeps_earlier_events(void **state)
{
    (void)state;
    struct request *request = request_of_one_choice();
    int n_wakes = 0;
    assert_true(request_wait(request, NULL, true, (struct waiter){count, &n_wakes}));
    append(request, 0, FINISH_NONE);
    assert_int_equal(n_wakes, 0);
    request_cancel(request);
    request_cancel(request);
    append(request, 1, FINISH_STOP);
    assert_int_equal(n_wakes, 1);

    const struct output_event *event = NULL;
    assert_int_equal(request_next(request, &event), REQUEST_EVENT);
    assert_int_equal(request_next(request, &event), REQUEST_FAILED);
    assert_int_equal(request_error(request)->kind, ERROR_UNAVAILABLE);
    request_close(request);
}

static void closing_cancels_without_a_wake_up(void **state)
{
    (void)state;
    struct request *request = request_of_one_choice();
    int n_wakes = 0;
    request_retain(request);
    assert_true(request_wait(request, NULL, false, (struct waiter){count, &n_wakes}));
    request_close(request);
    assert_true(request_has_failed(request));
    append(request, 0, FINISH_STOP);
    assert_int_equal(n_wakes, 0);
    request_release(request);
}

static void *finish_command(void *command)
{
    engine_command_finish(command, &(struct command_result){.fingerprint = "fp_1"});
    return NULL;
}

static void a_command_wakes_its_sender_with_the_result(void **state)
{
    (void)state;
    struct engine_command *command = engine_command_create(ENGINE_PAUSE, (struct str){0});
    sem_t woken;
    sem_init(&woken, 0, 0);
    struct waiter waiter = {post, &woken};
    assert_null(engine_command_poll(command, waiter));

    pthread_t engine;
    engine_command_retain(command);
    assert_int_equal(pthread_create(&engine, NULL, finish_command, command), 0);
    sem_wait(&woken);
    assert_string_equal(engine_command_poll(command, waiter)->fingerprint, "fp_1");
    engine_command_close(command);
    pthread_join(engine, NULL);
    assert_int_equal(sem_trywait(&woken), -1);
    sem_destroy(&woken);
}

static void a_command_outlives_its_sender_and_wakes_nobody(void **state)
{
    (void)state;
    struct engine_command *command = engine_command_create(ENGINE_UPDATE_WEIGHTS, str_from("folder"));
    int n_wakes = 0;
    engine_command_retain(command);
    assert_null(engine_command_poll(command, (struct waiter){count, &n_wakes}));
    engine_command_close(command);
    assert_string_equal(command->folder, "folder");
    finish_command(command);
    assert_int_equal(n_wakes, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_reader_on_another_thread_misses_nothing),
        cmocka_unit_test(cancelling_wakes_once_and_keeps_earlier_events),
        cmocka_unit_test(closing_cancels_without_a_wake_up),
        cmocka_unit_test(a_command_wakes_its_sender_with_the_result),
        cmocka_unit_test(a_command_outlives_its_sender_and_wakes_nobody),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
