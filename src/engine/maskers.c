/* Choices are served in the order that they came. The matchers of one grammar take turns at its lock anyway, so a
 * grammar gets one thread at a time, and a slow one with many choices leaves the other threads free. */
#include "engine/maskers.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/clock.h"

enum { N_THREADS = 4 };

struct masker {
    struct maskers *all;
    pthread_t thread;
    const struct grammar *grammar; /* that it is working on, or NULL */
};

struct maskers {
    struct waiter on_made;
    int32_t n_threads;

    pthread_mutex_t lock; /* for all below */
    pthread_cond_t has_work, has_made_awaited;
    struct masker masker[N_THREADS];
    struct choice_list unmasked, ready;
    uint64_t ticket;   /* of the last exchange that brought any */
    int32_t n_awaited; /* its choices that are not ready */
    bool stopping;
};

static const struct grammar *grammar_of(const struct choice *choice)
{
    return choice->submission->request->params.grammar;
}

/* Holds the lock. */
static struct choice *find_work(const struct maskers *maskers)
{
    for (struct choice *choice = TAILQ_FIRST(&maskers->unmasked); choice; choice = TAILQ_NEXT(choice, link)) {
        bool is_taken = false;
        for (int32_t i = 0; i < N_THREADS; i++)
            is_taken |= maskers->masker[i].grammar == grammar_of(choice);
        if (!is_taken)
            return choice;
    }
    return NULL;
}

/* Holds the lock, but lets go of it meanwhile. */
static void serve(struct masker *masker, struct choice *choice)
{
    struct maskers *maskers = masker->all;
    TAILQ_REMOVE(&maskers->unmasked, choice, link);
    masker->grammar = grammar_of(choice);
    if (find_work(maskers))
        pthread_cond_signal(&maskers->has_work);
    pthread_mutex_unlock(&maskers->lock);

    if (!request_has_failed(choice->submission->request))
        choice_make_mask(choice);

    pthread_mutex_lock(&maskers->lock);
    masker->grammar = NULL;
    TAILQ_INSERT_TAIL(&maskers->ready, choice, link);
    if (choice->ticket == maskers->ticket && --maskers->n_awaited == 0)
        pthread_cond_signal(&maskers->has_made_awaited);
    pthread_mutex_unlock(&maskers->lock);
    maskers->on_made.wake(maskers->on_made.context);
    pthread_mutex_lock(&maskers->lock);
}

static void *masker_main(void *argument)
{
    struct masker *masker = argument;
    struct maskers *maskers = masker->all;
    pthread_mutex_lock(&maskers->lock);
    while (!maskers->stopping) {
        struct choice *choice = find_work(maskers);
        if (choice)
            serve(masker, choice);
        else
            pthread_cond_wait(&maskers->has_work, &maskers->lock);
    }
    pthread_mutex_unlock(&maskers->lock);
    return NULL;
}

struct maskers *maskers_start(struct waiter on_made, struct error *error)
{
    struct maskers *maskers = calloc(1, sizeof *maskers);
    if (!maskers) {
        fail_no_memory(error);
        return NULL;
    }
    maskers->on_made = on_made;
    pthread_mutex_init(&maskers->lock, NULL);
    pthread_cond_init(&maskers->has_work, NULL);
    pthread_cond_init(&maskers->has_made_awaited, NULL);
    TAILQ_INIT(&maskers->unmasked);
    TAILQ_INIT(&maskers->ready);
    for (; maskers->n_threads < N_THREADS; maskers->n_threads++) {
        struct masker *masker = &maskers->masker[maskers->n_threads];
        masker->all = maskers;
        int cause = pthread_create(&masker->thread, NULL, masker_main, masker);
        if (cause != 0) {
            struct choice_list none = TAILQ_HEAD_INITIALIZER(none);
            maskers_stop(maskers, &none);
            fail_as(error, ERROR_SYSTEM, "cannot start a thread for masks: %s", strerror(cause));
            return NULL;
        }
    }
    return maskers;
}

void maskers_stop(struct maskers *maskers, struct choice_list *back)
{
    pthread_mutex_lock(&maskers->lock);
    maskers->stopping = true;
    pthread_cond_broadcast(&maskers->has_work);
    pthread_mutex_unlock(&maskers->lock);
    for (int32_t i = 0; i < maskers->n_threads; i++)
        pthread_join(maskers->masker[i].thread, NULL);
    TAILQ_CONCAT(back, &maskers->ready, link);
    TAILQ_CONCAT(back, &maskers->unmasked, link);
    pthread_cond_destroy(&maskers->has_made_awaited);
    pthread_cond_destroy(&maskers->has_work);
    pthread_mutex_destroy(&maskers->lock);
    free(maskers);
}

/* Holds the lock. */
static void await(struct maskers *maskers, double seconds)
{
    double end = clock_seconds() + seconds;
    struct timespec deadline = {.tv_sec = (time_t)end};
    deadline.tv_nsec = (long)((end - (double)deadline.tv_sec) * 1e9);
    while (maskers->n_awaited > 0 &&
           pthread_cond_clockwait(&maskers->has_made_awaited, &maskers->lock, CLOCK_MONOTONIC, &deadline) == 0)
        continue;
}

void maskers_exchange(struct maskers *maskers, struct choice_list *unmasked, double seconds, struct choice_list *back)
{
    pthread_mutex_lock(&maskers->lock);
    if (!TAILQ_EMPTY(unmasked)) {
        maskers->ticket++;
        maskers->n_awaited = 0;
        for (struct choice *choice = TAILQ_FIRST(unmasked); choice; choice = TAILQ_NEXT(choice, link)) {
            choice->ticket = maskers->ticket;
            maskers->n_awaited++;
        }
        TAILQ_CONCAT(&maskers->unmasked, unmasked, link);
        pthread_cond_signal(&maskers->has_work);
        await(maskers, seconds);
    }
    TAILQ_CONCAT(back, &maskers->ready, link);
    pthread_mutex_unlock(&maskers->lock);
}
