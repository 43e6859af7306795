#include "engine/engine.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "engine/batch.h"
#include "engine/sizing.h"
#include "engine/weights.h"

enum { MAX_COMMANDS = 64 };

struct command {
    enum engine_command kind;
    const char *folder;
    struct request *request; /* one reference */
};

struct engine {
    /* Constant once the thread runs. */
    struct engine_setup setup;
    struct engine_info info;
    struct vocabulary vocabulary;
    struct capacity capacity;
    pthread_t thread;

    /* The engine thread's own. */
    struct weights weights;
    char fingerprint[FINGERPRINT_SIZE];
    bool paused;
    struct batch batch;
    struct submission_list started; /* every choice is in the batch, or over */

    atomic_uint_fast64_t n_submitted;

    pthread_mutex_t lock; /* for all below; never held during a step */
    pthread_cond_t has_work;
    struct submission_list queue; /* oldest first; some choice of each has yet to start */
    int32_t n_queued;
    int64_t n_queued_choices;
    int32_t n_free_seats;                  /* in the batch */
    struct command commands[MAX_COMMANDS]; /* oldest first */
    int32_t n_commands;
    struct engine_stats stats;
    bool halting;
};

const struct engine_info *engine_info(const struct engine *engine)
{
    return &engine->info;
}

struct engine_stats engine_stats(struct engine *engine)
{
    pthread_mutex_lock(&engine->lock);
    struct engine_stats stats = engine->stats;
    stats.n_waiting += engine->n_queued_choices;
    pthread_mutex_unlock(&engine->lock);
    return stats;
}

static const struct error shutting_down = {.kind = ERROR_UNAVAILABLE, .message = "the server is shutting down"};

/* Holds the lock. */
static bool check_running(const struct engine *engine, struct error *error)
{
    if (engine->halting)
        *error = shutting_down;
    return !engine->halting;
}

static bool enqueue(struct engine *engine, struct submission *submission, struct error *error)
{
    if (!check_running(engine, error))
        return false;
    /* Requests that only wait for the current step to end do not count against the limit. */
    if (engine->n_queued - engine->n_free_seats >= engine->setup.limits.max_queue)
        return fail_as(error, ERROR_OVERLOADED, "the queue is full: %d requests are waiting (--max-queue)",
                       engine->setup.limits.max_queue);
    TAILQ_INSERT_TAIL(&engine->queue, submission, link);
    engine->n_queued++;
    engine->n_queued_choices += submission->n_choices;
    pthread_cond_signal(&engine->has_work);
    return true;
}

bool engine_submit(struct engine *engine, struct request *request, struct error *error)
{
    struct submission *submission =
        submission_create(request, &engine->vocabulary, engine->capacity, ++engine->n_submitted, error);
    if (!submission)
        return false;
    pthread_mutex_lock(&engine->lock);
    bool queued = enqueue(engine, submission, error);
    pthread_mutex_unlock(&engine->lock);
    if (!queued)
        submission_free(submission);
    return queued;
}

bool engine_command(struct engine *engine, struct request *request, enum engine_command command, const char *folder,
                    struct error *error)
{
    request->n_prompts = request->params.n = 1;
    pthread_mutex_lock(&engine->lock);
    bool queued = check_running(engine, error) &&
                  (engine->n_commands < MAX_COMMANDS ||
                   fail_as(error, ERROR_OVERLOADED, "%d commands are waiting already", MAX_COMMANDS));
    if (queued) {
        request_retain(request);
        engine->commands[engine->n_commands++] = (struct command){command, folder, request};
        pthread_cond_signal(&engine->has_work);
    }
    pthread_mutex_unlock(&engine->lock);
    return queued;
}

/* Holds the lock. A request that has begun is never held, so no reply mixes two sets of weights. */
static bool may_start(const struct engine *engine, const struct submission *submission)
{
    return submission->n_started > 0 || (!engine->paused && engine->n_commands == 0);
}

/* Starts choices while the batch has room, and clears failed requests out of the queue. Holds the lock. */
static void take_from_queue(struct engine *engine)
{
    struct batch *batch = &engine->batch;
    for (struct submission *submission = TAILQ_FIRST(&engine->queue), *next; submission; submission = next) {
        next = TAILQ_NEXT(submission, link);
        struct request *request = submission->request;
        while (submission->n_started < submission->n_choices && !request_has_failed(request) &&
               may_start(engine, submission) && batch_size(batch) < batch->scheduler.limits.max_tracks) {
            if (submission->n_started == 0)
                memcpy(request->fingerprint, engine->fingerprint, sizeof request->fingerprint);
            batch_start_choice(batch, submission);
            engine->n_queued_choices--;
        }
        if (submission->n_started == submission->n_choices || request_has_failed(request)) {
            TAILQ_REMOVE(&engine->queue, submission, link);
            TAILQ_INSERT_TAIL(&engine->started, submission, link);
            engine->n_queued--;
            engine->n_queued_choices -= submission->n_choices - submission->n_started;
        }
    }
}

static void free_spent_submissions(struct engine *engine)
{
    for (struct submission *submission = TAILQ_FIRST(&engine->started), *next; submission; submission = next) {
        next = TAILQ_NEXT(submission, link);
        if (submission->n_live == 0) {
            TAILQ_REMOVE(&engine->started, submission, link);
            submission_free(submission);
        }
    }
}

/* Holds the lock. */
static void publish_stats(struct engine *engine)
{
    const struct scheduler *scheduler = &engine->batch.scheduler;
    struct engine_stats stats = engine->batch.totals;
    stats.n_running = scheduler->n_running;
    stats.n_waiting = scheduler->n_waiting;
    stats.n_blocks = scheduler->limits.n_blocks;
    stats.n_held_blocks = stats.n_blocks - block_pool_available(&scheduler->store.pool);
    stats.n_preemptions = scheduler->n_preemptions;
    stats.failed = engine->stats.failed;
    engine->stats = stats;
    engine->n_free_seats = engine->paused ? 0 : scheduler->limits.max_tracks - batch_size(&engine->batch);
}

static bool update_weights(struct engine *engine, const char *folder, struct error *error)
{
    if (!weights_replace(&engine->weights, folder, engine->capacity.max_context, error))
        return false;
    kv_store_forget_all(&engine->batch.scheduler.store);
    weights_fingerprint(&engine->weights, engine->fingerprint);
    log_info("serving the weights of %s, with fingerprint %s", folder, engine->fingerprint);
    return true;
}

static void run_command(struct engine *engine, struct command command)
{
    struct error error;
    bool done = true;
    if (command.kind == ENGINE_UPDATE_WEIGHTS)
        done = update_weights(engine, command.folder, &error);
    else
        engine->paused = command.kind == ENGINE_PAUSE;
    memcpy(command.request->fingerprint, engine->fingerprint, FINGERPRINT_SIZE);
    struct output_event end = {.token = -1, .finish = FINISH_STOP};
    if (!done || !(request_append(command.request, &end) || fail_no_memory(&error)))
        request_fail(command.request, &error);
    request_release(command.request);
}

/* Holds the lock, but lets go of it to run the command. */
static bool run_next_command(struct engine *engine)
{
    struct command command = engine->commands[0];
    if (engine->n_commands == 0 || (command.kind != ENGINE_RESUME && batch_size(&engine->batch) > 0))
        return false;
    memmove(engine->commands, engine->commands + 1, (size_t)--engine->n_commands * sizeof command);
    pthread_mutex_unlock(&engine->lock);
    run_command(engine, command);
    pthread_mutex_lock(&engine->lock);
    return true;
}

/* Holds the lock. Nothing signals a cancellation, so held requests are looked over now and then. */
static void wait_for_work(struct engine *engine)
{
    if (TAILQ_EMPTY(&engine->queue)) {
        pthread_cond_wait(&engine->has_work, &engine->lock);
        return;
    }
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec++;
    pthread_cond_timedwait(&engine->has_work, &engine->lock, &deadline);
}

/* Everything between two steps. Sleeps while there is nothing to do; false once the engine is to halt. */
static bool gather_work(struct engine *engine)
{
    batch_drop_failed(&engine->batch);
    pthread_mutex_lock(&engine->lock);
    while (!engine->halting) {
        take_from_queue(engine);
        free_spent_submissions(engine);
        publish_stats(engine);
        if (run_next_command(engine))
            continue;
        if (batch_size(&engine->batch) > 0)
            break;
        wait_for_work(engine);
    }
    engine->stats.step_began = clock_seconds();
    bool goes_on = !engine->halting;
    pthread_mutex_unlock(&engine->lock);
    return goes_on;
}

static void fail_all(struct submission_list *submissions, const struct error *error)
{
    for (struct submission *submission = TAILQ_FIRST(submissions); submission;
         submission = TAILQ_NEXT(submission, link))
        request_fail(submission->request, error);
}

static void wind_up(struct engine *engine, const struct error *error, bool device_lost)
{
    pthread_mutex_lock(&engine->lock);
    engine->halting = true;
    engine->stats.failed = device_lost;
    TAILQ_CONCAT(&engine->started, &engine->queue, link);
    pthread_mutex_unlock(&engine->lock);

    for (int32_t i = 0; i < engine->n_commands; i++) {
        request_fail(engine->commands[i].request, error);
        request_release(engine->commands[i].request);
    }
    fail_all(&engine->started, error);
    batch_drop_failed(&engine->batch);
    free_spent_submissions(engine);
}

static void *engine_main(void *argument)
{
    struct engine *engine = argument;
    struct error error = shutting_down;
    bool device_lost = false;
    while (!device_lost && gather_work(engine))
        device_lost = !batch_step(&engine->batch, engine->setup.backend, model_forward, engine->weights.model, &error);
    if (device_lost)
        log_error("%s", error.message);
    wind_up(engine, &error, device_lost);
    if (device_lost)
        engine->setup.on_device_lost();
    return NULL;
}

static int32_t choose_start_token(const struct model_config *config, const struct tokenizer *tokenizer)
{
    const int32_t candidates[] = {config->bos_token, tokenizer_info(tokenizer)->bos,
                                  config->n_end_tokens > 0 ? config->end_tokens[0] : -1,
                                  tokenizer_info(tokenizer)->eos};
    for (size_t i = 0; i < COUNT_OF(candidates); i++)
        if (candidates[i] >= 0 && candidates[i] < config->shape.n_vocab)
            return candidates[i];
    return -1;
}

static bool prepare(struct engine *engine, struct error *error)
{
    const struct engine_setup *setup = &engine->setup;
    const struct model_config *config = setup->config;
    struct backend *backend = setup->backend;
    struct scheduler_limits limits;
    struct step_limits step_limits;
    engine->weights = (struct weights){.backend = backend, .precision = setup->precision, .config = *config};
    if (!vocabulary_init(&engine->vocabulary, setup->tokenizer, config->shape.n_vocab, config->end_tokens,
                         config->n_end_tokens, error) ||
        !(engine->weights.model = model_load(setup->folder, config, backend, error)) ||
        !sizing_choose(&setup->limits, config, backend, &limits, &step_limits, error) ||
        !backend->ops->reserve(backend, &step_limits, limits.n_blocks, error))
        return false;
    if (!batch_init(&engine->batch, &limits, &step_limits))
        return fail_no_memory(error);

    engine->capacity = (struct capacity){step_limits.max_context, limits.n_blocks};
    engine->info = (struct engine_info){
        .tokenizer = setup->tokenizer,
        .grammars = grammar_compiler_create(setup->tokenizer, config->shape.n_vocab),
        .plugins = setup->plugins,
        .n_vocab = config->shape.n_vocab,
        .max_model_len = step_limits.max_context,
        .max_logprobs = step_limits.max_top,
        .start_token = choose_start_token(config, setup->tokenizer),
    };
    if (!engine->info.grammars)
        return fail_no_memory(error);
    weights_fingerprint(&engine->weights, engine->fingerprint);
    publish_stats(engine);
    log_info("context of %d tokens, KV cache of %d; a step takes up to %d sequences and %d tokens",
             step_limits.max_context, limits.n_blocks * KV_BLOCK_TOKENS, limits.max_tracks, limits.max_tokens);

    int cause = pthread_create(&engine->thread, NULL, engine_main, engine);
    return cause == 0 || fail_as(error, ERROR_SYSTEM, "cannot start the engine thread: %s", strerror(cause));
}

struct engine *engine_start(const struct engine_setup *setup, struct error *error)
{
    struct engine *engine = calloc(1, sizeof *engine);
    if (!engine) {
        fail_no_memory(error);
        return NULL;
    }
    engine->setup = *setup;
    TAILQ_INIT(&engine->queue);
    TAILQ_INIT(&engine->started);
    pthread_mutex_init(&engine->lock, NULL);
    pthread_cond_init(&engine->has_work, NULL);
    if (prepare(engine, error))
        return engine;
    engine_free(engine);
    return NULL;
}

void engine_halt(struct engine *engine)
{
    pthread_mutex_lock(&engine->lock);
    engine->halting = true;
    pthread_cond_signal(&engine->has_work);
    pthread_mutex_unlock(&engine->lock);
    pthread_join(engine->thread, NULL);
}

void engine_free(struct engine *engine)
{
    batch_destroy(&engine->batch);
    if (engine->weights.model)
        model_free(engine->weights.model);
    if (engine->info.grammars)
        grammar_compiler_free(engine->info.grammars);
    vocabulary_destroy(&engine->vocabulary);
    pthread_cond_destroy(&engine->has_work);
    pthread_mutex_destroy(&engine->lock);
    free(engine);
}
