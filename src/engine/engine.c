/* The engine thread, and the one lock through which other threads reach it.
 *
 * The thread owns the weights, the back end and the batch. Between two steps it takes the lock, only to collect new
 * requests, publish its counts and see whether a command is due. Choices are made and freed, and steps run, with no
 * lock held, and results go straight to each request's own log. Other threads only add requests and commands, and read
 * the counts, so none of them ever waits for that work.
 *
 * A pause or a reload runs only once every request that has begun is over, and none begins while a command waits. So
 * each reply comes from one set of weights, the one that its fingerprint names. The exception is asked for by name: a
 * frozen engine takes no steps, so a reload runs at once, and the choices note where their weights changed.
 *
 * Locks are taken in this order: the engine's, then a request's or a command's, then the front end's, to wake it. The
 * memory budget's lock is taken last of all. */
#include "engine/engine.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "engine/batch.h"
#include "engine/loading.h"
#include "engine/maskers.h"
#include "model/adapter/adapter.h"

enum { MAX_COMMANDS = 64 };
static const double LEAST_MASK_WAIT = 0.001; /* seconds: enough to wake a thread */

struct engine {
    /* Constant once the thread runs. */
    struct engine_setup setup;
    struct engine_info info;
    struct vocabulary vocabulary;
    struct capacity capacity;
    pthread_t thread;

    /* The engine thread's own. */
    struct weights weights;
    struct draft_model draft;
    char fingerprint[FINGERPRINT_SIZE];
    bool frozen; /* it takes no steps. Only while it is paused */
    struct batch batch;
    struct maskers *maskers;
    double step_seconds; /* of the last one */

    atomic_uint_fast64_t n_submitted;
    atomic_bool paused; /* the engine thread writes it */

    pthread_mutex_t lock; /* for all below; never held during a step */
    pthread_cond_t has_work;
    bool has_news;                          /* since the thread last looked */
    struct submission_list arrivals;        /* that it has yet to collect */
    int32_t n_queued, n_free_seats;         /* as of the last step, and with the arrivals among those queued */
    STAILQ_HEAD(, engine_command) commands; /* oldest first; one reference on each */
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
    pthread_mutex_unlock(&engine->lock);
    return stats;
}

bool engine_is_paused(const struct engine *engine)
{
    return engine->paused;
}

static const struct error shutting_down = {.kind = ERROR_UNAVAILABLE, .message = "the server is shutting down"};

/* Holds the lock. */
static void announce(struct engine *engine)
{
    engine->has_news = true;
    pthread_cond_signal(&engine->has_work);
}

static void announce_news(void *context)
{
    struct engine *engine = context;
    pthread_mutex_lock(&engine->lock);
    announce(engine);
    pthread_mutex_unlock(&engine->lock);
}

/* Holds the lock. */
static void count_arrival(struct engine *engine, const struct submission *submission)
{
    engine->n_queued++;
    engine->stats.n_waiting += submission->n_choices;
}

/* Holds the lock. */
static bool check_running(const struct engine *engine, struct error *error)
{
    if (engine->halting)
        *error = shutting_down;
    return !engine->halting;
}

static bool enqueue(struct engine *engine, struct submission *submission, struct error *error)
{
    pthread_mutex_lock(&engine->lock);
    bool queued = check_running(engine, error);
    /* Requests that only wait for the current step to end do not count against the limit. */
    int32_t max_queue = engine->setup.limits.max_queue;
    if (queued && engine->n_queued - engine->n_free_seats >= max_queue)
        queued =
            fail_as(error, ERROR_OVERLOADED, "the queue is full: %d requests are waiting (--max-queue)", max_queue);
    if (queued) {
        TAILQ_INSERT_TAIL(&engine->arrivals, submission, link);
        count_arrival(engine, submission);
        announce(engine);
    }
    pthread_mutex_unlock(&engine->lock);
    return queued;
}

static bool lease_adapter(struct engine *engine, struct submission *submission, struct error *error)
{
    struct str name = submission->request->adapter;
    submission->group.awaits_adapter = name.length > 0;
    return name.length == 0 || (submission->lease = adapter_store_lease(engine->info.adapters, name, error)) != NULL;
}

bool engine_submit(struct engine *engine, struct request *request, struct error *error)
{
    struct submission *submission =
        submission_create(request, &engine->vocabulary, engine->capacity, ++engine->n_submitted, error);
    if (!submission)
        return false;
    if (engine->setup.limits.ignores_priority)
        submission->group.priority = 0;
    bool queued = submission_reserve(submission, choice_most_bytes(submission), error) &&
                  lease_adapter(engine, submission, error) && enqueue(engine, submission, error);
    if (!queued)
        submission_free(submission);
    return queued;
}

bool engine_send(struct engine *engine, struct engine_command *command, struct error *error)
{
    pthread_mutex_lock(&engine->lock);
    bool queued = check_running(engine, error);
    if (queued && engine->n_commands == MAX_COMMANDS) {
        queued = fail_as(error, ERROR_OVERLOADED, "%d commands are waiting already", MAX_COMMANDS);
        error->code = "too_many_commands";
    }
    if (queued) {
        engine_command_retain(command);
        STAILQ_INSERT_TAIL(&engine->commands, command, link);
        engine->n_commands++;
        announce(engine);
    }
    pthread_mutex_unlock(&engine->lock);
    return queued;
}

/* Holds the lock. */
static void publish_stats(struct engine *engine, struct seating_counts counts)
{
    struct engine_stats stats = batch_stats(&engine->batch);
    stats.n_running = counts.n_running;
    stats.n_waiting = counts.n_waiting;
    stats.failed = engine->stats.failed;
    engine->stats = stats;
    engine->n_free_seats = engine->paused ? 0 : counts.n_free_seats;
    engine->n_queued = counts.n_queued;
    for (struct submission *each = TAILQ_FIRST(&engine->arrivals); each; each = TAILQ_NEXT(each, link))
        count_arrival(engine, each);
}

static bool update_weights(struct engine *engine, const char *folder, struct error *error)
{
    if (!weights_replace(&engine->weights, folder, engine->capacity.max_context, error))
        return false;
    batch_change_weights(&engine->batch);
    weights_fingerprint(&engine->weights, engine->fingerprint);
    log_info("serving the weights of %s, with fingerprint %s", folder, engine->fingerprint);
    return true;
}

static void run_command(struct engine *engine, struct engine_command *command)
{
    struct command_result result = {0};
    struct error error;
    switch (command->kind) {
    case ENGINE_ABORT:
    case ENGINE_PAUSE:
    case ENGINE_FREEZE:
    case ENGINE_RESUME:
        engine->paused = command->kind != ENGINE_RESUME;
        engine->frozen = command->kind == ENGINE_FREEZE;
        if (command->kind == ENGINE_ABORT)
            batch_abort_all(&engine->batch, engine->fingerprint);
        break;
    case ENGINE_UPDATE_WEIGHTS:
        if (!update_weights(engine, command->folder, &error))
            result.error = error;
        break;
    case ENGINE_RESET_IDLE_CACHE:
    case ENGINE_RESET_CACHE:
        result.was_declined =
            command->kind == ENGINE_RESET_IDLE_CACHE && !TAILQ_EMPTY(&engine->batch.scheduler.seating.running);
        if (!result.was_declined)
            batch_forget_cache(&engine->batch);
        break;
    }
    memcpy(result.fingerprint, engine->fingerprint, FINGERPRINT_SIZE);
    engine_command_finish(command, &result);
}

/* Holds the lock, but lets go of it to run the command, which may change the counts. False if none is due. */
static bool run_next_command(struct engine *engine, struct seating_counts *counts)
{
    struct engine_command *command = STAILQ_FIRST(&engine->commands);
    if (!command)
        return false;
    if (command->kind == ENGINE_PAUSE)
        engine->frozen = false; /* it waits for requests to finish, so they must go on */
    bool waits = command->kind == ENGINE_PAUSE || (command->kind == ENGINE_UPDATE_WEIGHTS && !engine->frozen);
    if (waits && counts->n_begun > 0)
        return false;
    STAILQ_REMOVE_HEAD(&engine->commands, link);
    engine->n_commands--;
    struct submission_list arrivals = TAILQ_HEAD_INITIALIZER(arrivals); /* an abort ends them too */
    TAILQ_CONCAT(&arrivals, &engine->arrivals, link);
    pthread_mutex_unlock(&engine->lock);
    batch_add_all(&engine->batch, &arrivals);
    run_command(engine, command);
    *counts = seating_count(&engine->batch.scheduler.seating);
    pthread_mutex_lock(&engine->lock);
    return true;
}

/* Holds the lock. Nothing signals a cancellation, so held requests are looked over now and then. */
static void wait_for_work(struct engine *engine)
{
    if (engine->n_queued == 0 && engine->stats.n_running == 0) {
        pthread_cond_wait(&engine->has_work, &engine->lock);
        return;
    }
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec++;
    pthread_cond_timedwait(&engine->has_work, &engine->lock, &deadline);
}

/* All that takes the lock between two steps. If the thread `is_stuck`, it sleeps until there is news. False once the
 * engine is to halt. */
static bool gather_work(struct engine *engine, bool is_stuck, bool *holds_new)
{
    struct submission_list arrivals = TAILQ_HEAD_INITIALIZER(arrivals);
    struct seating_counts counts = seating_count(&engine->batch.scheduler.seating);
    pthread_mutex_lock(&engine->lock);
    publish_stats(engine, counts);
    while (!engine->halting && run_next_command(engine, &counts)) {
        publish_stats(engine, counts);
        is_stuck = false;
    }
    if (is_stuck && !engine->has_news)
        wait_for_work(engine);
    engine->has_news = false;
    TAILQ_CONCAT(&arrivals, &engine->arrivals, link);
    *holds_new = engine->paused || engine->n_commands > 0;
    engine->stats.step_began = clock_seconds();
    bool goes_on = !engine->halting;
    pthread_mutex_unlock(&engine->lock);
    batch_add_all(&engine->batch, &arrivals);
    return goes_on;
}

/* A row that sits a step out loses its part of that step, so its mask is worth waiting for up to half of that part.
 * Most take microseconds. False if none came back. */
static bool exchange_masks(struct engine *engine)
{
    struct batch *batch = &engine->batch;
    int32_t n_unmasked = 0;
    for (struct choice *choice = TAILQ_FIRST(&batch->unmasked); choice; choice = TAILQ_NEXT(choice, link))
        n_unmasked++;
    double part = (double)n_unmasked / MAX(batch->scheduler.plan.n_work, MAX(n_unmasked, 1));
    struct choice_list back = TAILQ_HEAD_INITIALIZER(back);
    maskers_exchange(engine->maskers, &batch->unmasked, MAX(engine->step_seconds * part / 2, LEAST_MASK_WAIT), &back);
    bool any = !TAILQ_EMPTY(&back);
    batch_hand_all_back(batch, &back);
    return any;
}

/* False if the device is lost. */
static bool serve(struct engine *engine, struct error *error)
{
    struct batch *batch = &engine->batch;
    for (bool is_stuck = true, holds_new; gather_work(engine, is_stuck, &holds_new);) {
        if (engine->frozen) {
            bool got_masks = exchange_masks(engine);
            is_stuck = !batch_sweep(batch) && !got_masks;
            continue;
        }
        batch_seat(batch, holds_new, engine->fingerprint);
        bool got_masks = exchange_masks(engine);
        double start = clock_seconds();
        if (!batch_step(batch, engine->setup.backend, model_program(engine->weights.model), error))
            return false;
        bool stepped = batch->scheduler.plan.n_work > 0;
        if (stepped)
            engine->step_seconds = clock_seconds() - start;
        is_stuck = !batch_sweep(batch) && !got_masks && !stepped;
    }
    return true;
}

/* Fails all that is open. Nothing is added once `halting` is set. */
static void wind_up(struct engine *engine, const struct error *error, bool device_lost)
{
    pthread_mutex_lock(&engine->lock);
    engine->halting = true;
    engine->stats.failed = device_lost;
    pthread_mutex_unlock(&engine->lock);

    for (struct engine_command *command; (command = STAILQ_FIRST(&engine->commands));) {
        STAILQ_REMOVE_HEAD(&engine->commands, link);
        engine_command_finish(command, &(struct command_result){.error = *error});
    }
    struct batch *batch = &engine->batch;
    batch_add_all(batch, &engine->arrivals);
    batch_fail_all(batch, error);
    maskers_stop(engine->maskers, &batch->unmasked);
    batch_hand_all_back(batch, &batch->unmasked);
    batch_sweep(batch);

    pthread_mutex_lock(&engine->lock);
    publish_stats(engine, (struct seating_counts){0});
    pthread_mutex_unlock(&engine->lock);
}

static void *engine_main(void *argument)
{
    struct engine *engine = argument;
    struct error error = shutting_down;
    bool device_lost = !serve(engine, &error);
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
        if (candidates[i] >= 0 && candidates[i] < config->spec.n_vocab)
            return candidates[i];
    return -1;
}

static bool start_adapters(struct engine *engine, struct error *error)
{
    const struct engine_setup *setup = &engine->setup;
    if (setup->adapter_limits.max_in_step == 0)
        return true;
    struct adapter_base base = {setup->folder, setup->config, setup->backend, setup->adapter_limits.max_rank};
    struct waiter on_news = {.wake = announce_news, .context = engine};
    engine->info.adapters = adapter_store_start(&base, setup->adapter_options, on_news, error);
    return engine->info.adapters != NULL;
}

static bool prepare(struct engine *engine, struct error *error)
{
    const struct engine_setup *setup = &engine->setup;
    const struct model_config *config = setup->config;
    struct step_limits step_limits;
    if (!vocabulary_init(&engine->vocabulary, setup->tokenizer, config->spec.n_vocab, config->end_tokens,
                         config->n_end_tokens, error) ||
        !load_models(setup, &engine->weights, &engine->draft, &engine->batch, &step_limits, error))
        return false;

    struct scheduler_limits limits = engine->batch.scheduler.limits;
    engine->capacity = (struct capacity){
        .max_context = step_limits.max_context,
        .n_blocks = limits.pools.n_blocks,
        .n_states = limits.pools.n_states,
    };
    engine->info = (struct engine_info){
        .tokenizer = setup->tokenizer,
        .grammars = grammar_compiler_create(setup->tokenizer, config->spec.n_vocab),
        .plugins = setup->plugins,
        .n_vocab = config->spec.n_vocab,
        .max_model_len = step_limits.max_context,
        .max_logprobs = step_limits.max_top,
        .start_token = choose_start_token(config, setup->tokenizer),
        .end_tokens = engine->vocabulary.end_tokens,
        .max_loras = setup->adapter_limits.max_in_step,
        .max_lora_rank = setup->adapter_limits.max_rank,
        .is_float32 = setup->precision == PRECISION_FLOAT32,
    };
    if (!engine->info.grammars || !expert_layout_init(&engine->info.experts, &config->spec, &engine->batch.arena) ||
        !reports_init(&engine->batch.reports, &step_limits, &engine->info, &engine->batch.arena))
        return fail_no_memory(error);
    engine->capacity.n_token_experts = engine->info.experts.width;
    publish_stats(engine, seating_count(&engine->batch.scheduler.seating));
    log_info("context of %d tokens, KV cache of %d; a step takes up to %d sequences and %d tokens",
             step_limits.max_context, limits.pools.n_blocks * KV_BLOCK_TOKENS, count_seats(&limits), limits.max_tokens);

    if (!start_adapters(engine, error) ||
        !(engine->maskers = maskers_start((struct waiter){.wake = announce_news, .context = engine}, error)))
        return false;
    int cause = pthread_create(&engine->thread, NULL, engine_main, engine);
    if (cause == 0)
        return true;
    maskers_stop(engine->maskers, &engine->batch.unmasked);
    return fail_as(error, ERROR_SYSTEM, "cannot start the engine thread: %s", strerror(cause));
}

struct engine *engine_start(const struct engine_setup *setup, struct error *error)
{
    struct engine *engine = calloc(1, sizeof *engine);
    if (!engine) {
        fail_no_memory(error);
        return NULL;
    }
    engine->setup = *setup;
    TAILQ_INIT(&engine->arrivals);
    STAILQ_INIT(&engine->commands);
    pthread_mutex_init(&engine->lock, NULL);
    pthread_cond_init(&engine->has_work, NULL);
    if (prepare(engine, error))
        return engine;
    engine_free(engine);
    return NULL;
}

/* The idle thread reads neither, and takes the lock before it next does. */
void engine_set_settings_digest(struct engine *engine, uint64_t digest)
{
    pthread_mutex_lock(&engine->lock);
    engine->weights.settings_digest = digest;
    weights_fingerprint(&engine->weights, engine->fingerprint);
    pthread_mutex_unlock(&engine->lock);
}

void engine_halt(struct engine *engine)
{
    pthread_mutex_lock(&engine->lock);
    engine->halting = true;
    announce(engine);
    pthread_mutex_unlock(&engine->lock);
    pthread_join(engine->thread, NULL);
}

void engine_free(struct engine *engine)
{
    batch_destroy(&engine->batch);
    adapter_store_free(engine->info.adapters);
    draft_model_free(&engine->draft);
    weights_free(&engine->weights);
    if (engine->info.grammars)
        grammar_compiler_free(engine->info.grammars);
    vocabulary_destroy(&engine->vocabulary);
    pthread_cond_destroy(&engine->has_work);
    pthread_mutex_destroy(&engine->lock);
    free(engine);
}
