#include "kernels/cpu/runtime/pool.h"

#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
    APART = 128,          /* bytes between data that different threads write: prefetchers fetch lines in pairs */
    SPIN_NS = 200 * 1000, /* outlasts the gaps within a step, and is short beside a time slice */
};

/* A counter that threads can wait on. Its lowest bit says that one may be asleep: sharing the word with the count
 * means that no thread can fall asleep after the bit has been cleared. */
struct event {
    alignas(APART) _Atomic uint32_t word;
};

enum { HAS_SLEEPER = 1 };

struct worker {
    alignas(APART) _Atomic uint64_t items; /* unclaimed: the first in the low half, the end in the high half */
    struct pool *pool;
    pthread_t thread;
};

struct pool {
    int32_t n_threads, n_started;
    atomic_bool stopping;

    /* The current loop. Only a thread that holds one of its items reads these, so the owner cannot be changing them. */
    alignas(APART) pool_item_fn *run;
    void *context;
    _Atomic int32_t n_unfinished;

    struct event started, finished;
    struct worker worker[]; /* [n_threads]; the owner is number 0 */
};

static int64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static void relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static uint32_t event_count(struct event *event)
{
    return atomic_load(&event->word) & ~(uint32_t)HAS_SLEEPER;
}

static bool event_spin(struct event *event, uint32_t seen)
{
    for (int i = 0; i < 64; i++) {
        if (event_count(event) != seen)
            return true;
        relax();
    }
    return false;
}

/* Returns once the count is no longer `seen`. */
static void event_wait(struct event *event, uint32_t seen)
{
    if (event_spin(event, seen))
        return;
    for (int64_t deadline = now_ns() + SPIN_NS; now_ns() < deadline;)
        if (event_spin(event, seen))
            return;
    uint32_t awake = seen;
    atomic_compare_exchange_strong(&event->word, &awake, seen | HAS_SLEEPER);
    while (event_count(event) == seen)
        syscall(SYS_futex, &event->word, FUTEX_WAIT_PRIVATE, seen | HAS_SLEEPER, NULL, NULL, 0);
}

/* Signals of one event never overlap. */
static void event_signal(struct event *event)
{
    if (atomic_exchange(&event->word, event_count(event) + 2) & HAS_SLEEPER)
        syscall(SYS_futex, &event->word, FUTEX_WAKE_PRIVATE, INT32_MAX, NULL, NULL, 0);
}

/* Takes the first or the last of a worker's items, or returns -1. */
static int32_t claim(struct worker *worker, bool first)
{
    uint64_t items = atomic_load_explicit(&worker->items, memory_order_relaxed);
    while ((uint32_t)items != items >> 32)
        if (atomic_compare_exchange_weak(&worker->items, &items, first ? items + 1 : items - (UINT64_C(1) << 32)))
            return (int32_t)(first ? (uint32_t)items : (items >> 32) - 1);
    return -1;
}

/* Runs items until none is left to claim. True if this thread ended the loop. */
static bool work(struct pool *pool, int32_t thread)
{
    int32_t n_done = 0;
    for (int32_t i = 0; i < pool->n_threads; i++) {
        struct worker *from = &pool->worker[(thread + i) % pool->n_threads];
        for (int32_t item; (item = claim(from, i == 0)) >= 0; n_done++)
            pool->run(pool->context, item, thread);
    }
    return n_done > 0 && atomic_fetch_sub(&pool->n_unfinished, n_done) == n_done;
}

static void *worker_main(void *argument)
{
    struct worker *worker = argument;
    struct pool *pool = worker->pool;
    for (;;) {
        uint32_t seen = event_count(&pool->started);
        if (atomic_load(&pool->stopping))
            return NULL;
        if (work(pool, (int32_t)(worker - pool->worker)))
            event_signal(&pool->finished);
        event_wait(&pool->started, seen);
    }
}

void pool_for(struct pool *pool, int32_t n_items, pool_item_fn *run, void *context)
{
    if (n_items <= 1 || pool->n_threads == 1) {
        for (int32_t item = 0; item < n_items; item++)
            run(context, item, 0);
        return;
    }
    uint32_t seen = event_count(&pool->finished);
    pool->run = run;
    pool->context = context;
    atomic_store_explicit(&pool->n_unfinished, n_items, memory_order_relaxed);
    uint64_t first = 0;
    for (int32_t i = 0; i < pool->n_threads; i++) {
        uint64_t end = (uint64_t)divide_up((int64_t)n_items * (i + 1), pool->n_threads);
        atomic_store_explicit(&pool->worker[i].items, first | end << 32, memory_order_release);
        first = end;
    }
    event_signal(&pool->started);
    if (!work(pool, 0))
        event_wait(&pool->finished, seen);
}

/* Returns 0 or an errno value. Workers block all signals, which are the program's business. */
static int start_workers(struct pool *pool)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = 0;
    while (pool->n_started + 1 < pool->n_threads) {
        struct worker *worker = &pool->worker[pool->n_started + 1];
        worker->pool = pool;
        failure = pthread_create(&worker->thread, NULL, worker_main, worker);
        if (failure)
            break;
        pthread_setname_np(worker->thread, "tombola-cpu");
        pool->n_started++;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return failure;
}

struct pool *pool_create(int32_t n_threads, struct error *error)
{
    size_t size = sizeof(struct pool) + (size_t)n_threads * sizeof(struct worker);
    struct pool *pool = aligned_alloc(APART, size);
    if (!pool) {
        (void)fail_no_memory(error);
        return NULL;
    }
    memset(pool, 0, size);
    pool->n_threads = n_threads;
    int failure = start_workers(pool);
    if (failure) {
        error_fill(error, ERROR_SYSTEM, NULL, "cannot start %d threads: %s", n_threads, strerror(failure));
        pool_free(pool);
        return NULL;
    }
    return pool;
}

void pool_free(struct pool *pool)
{
    if (!pool)
        return;
    atomic_store(&pool->stopping, true);
    event_signal(&pool->started);
    for (int32_t i = 1; i <= pool->n_started; i++)
        pthread_join(pool->worker[i].thread, NULL);
    free(pool);
}

int32_t pool_size(const struct pool *pool)
{
    return pool->n_threads;
}
