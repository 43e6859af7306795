#include "server/http/workers.h"

#include <pthread.h>
#include <stdlib.h>

struct workers {
    pthread_mutex_t lock; /* guards `tasks` and `stopping` */
    pthread_cond_t changed;
    STAILQ_HEAD(, task) tasks;
    bool stopping;

    int32_t n_threads;
    pthread_t threads[];
};

/* NULL once the pool is stopping. */
static struct task *await_task(struct workers *workers)
{
    pthread_mutex_lock(&workers->lock);
    while (!workers->stopping && STAILQ_EMPTY(&workers->tasks))
        pthread_cond_wait(&workers->changed, &workers->lock);
    struct task *task = workers->stopping ? NULL : STAILQ_FIRST(&workers->tasks);
    if (task)
        STAILQ_REMOVE_HEAD(&workers->tasks, link);
    pthread_mutex_unlock(&workers->lock);
    return task;
}

static void *run_tasks(void *workers)
{
    pthread_setname_np(pthread_self(), "http-worker");
    for (struct task *task; (task = await_task(workers));)
        task->run(task->context);
    return NULL;
}

struct workers *workers_start(int32_t count, struct error *error)
{
    struct workers *workers = calloc(1, sizeof *workers + (size_t)count * sizeof workers->threads[0]);
    if (!workers) {
        fail_no_memory(error);
        return NULL;
    }
    pthread_mutex_init(&workers->lock, NULL);
    pthread_cond_init(&workers->changed, NULL);
    STAILQ_INIT(&workers->tasks);
    for (; workers->n_threads < count; workers->n_threads++) {
        int cause = pthread_create(&workers->threads[workers->n_threads], NULL, run_tasks, workers);
        if (cause) {
            fail_as(error, ERROR_SYSTEM, "cannot start a worker thread: %s", strerror(cause));
            workers_stop(workers);
            return NULL;
        }
    }
    return workers;
}

void workers_submit(struct workers *workers, struct task *task)
{
    pthread_mutex_lock(&workers->lock);
    STAILQ_INSERT_TAIL(&workers->tasks, task, link);
    pthread_mutex_unlock(&workers->lock);
    pthread_cond_signal(&workers->changed);
}

void workers_stop(struct workers *workers)
{
    if (!workers)
        return;
    pthread_mutex_lock(&workers->lock);
    workers->stopping = true;
    pthread_mutex_unlock(&workers->lock);
    pthread_cond_broadcast(&workers->changed);
    for (int32_t i = 0; i < workers->n_threads; i++)
        pthread_join(workers->threads[i], NULL);
    pthread_cond_destroy(&workers->changed);
    pthread_mutex_destroy(&workers->lock);
    free(workers);
}
