/* A few threads for work that would stall the I/O thread. They sleep while there is none. */
#pragma once

#include <sys/queue.h>

#include "base/error.h"

/* The submitter owns it, and keeps it alive until `run` is called or the pool has stopped. */
struct task {
    void (*run)(void *context);
    void *context;
    STAILQ_ENTRY(task) link;
};

struct workers;

struct workers *workers_start(int32_t count, struct error *error);
/* Tasks start in the order they came. */
void workers_submit(struct workers *workers, struct task *task);
/* Waits for the tasks that have started, forgets the rest and frees the pool. Takes NULL. */
void workers_stop(struct workers *workers);
