/* What store.c and loader.c share: the entries and the waiting leases, under one lock. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "engine/adapters/adapters.h"
#include "model/adapter/adapter.h"

enum entry_state {
    ENTRY_ORDERED, /* gets its name once it has loaded */
    ENTRY_NAMED,
    ENTRY_FOUND,    /* in the operator's folder; forgotten once it is neither in memory nor leased */
    ENTRY_NAMELESS, /* unloaded, replaced or refused; freed once it is not leased */
};

/* One version of one adapter. Only the loader frees it, or changes `weights`. */
struct entry {
    enum entry_state state;
    const char *name, *folder; /* in the same allocation */
    bool replaces, is_confined;
    uint64_t stamp; /* of a found one's files */

    struct adapter_weights *weights; /* NULL while it is not in memory */
    struct adapter_size size;        /* zeros until its files have been opened */
    bool has_digest;
    uint8_t digest[ADAPTER_DIGEST_BYTES];

    int32_t n_leases, n_granted;
    TAILQ_ENTRY(entry) link;
};

struct adapter_lease {
    struct adapter_store *store;
    struct entry *entry;
    atomic_bool has_result;
    struct lease_result result;
    struct waiter waiter;
    TAILQ_ENTRY(adapter_lease) link; /* while it waits */
};

struct adapter_store {
    struct adapter_base base;
    char *root; /* the operator's folder, with no links; or NULL */
    struct waiter on_news;
    pthread_t loader;

    pthread_mutex_t lock; /* for all below, and for what is in the lists */
    pthread_cond_t has_work;
    TAILQ_HEAD(, entry) entries;         /* the least recently used first */
    TAILQ_HEAD(, adapter_lease) waiting; /* oldest first */
    const struct entry *closed;          /* gets no new leases, so that it falls idle and makes room; or NULL */
    struct adapter_stats stats;
    bool has_news; /* since the loader last began to look */
    bool stopping;
};

/* These hold the lock. */

static inline struct entry *shelf_find(const struct adapter_store *store, struct str name)
{
    struct entry *entry = TAILQ_FIRST(&store->entries);
    while (entry &&
           !((entry->state == ENTRY_NAMED || entry->state == ENTRY_FOUND) && str_equal(name, str_from(entry->name))))
        entry = TAILQ_NEXT(entry, link);
    return entry;
}

/* Grants a lease that is not among the waiting, unless there is a `failure`. */
static inline void shelf_answer(struct adapter_lease *lease, const struct error *failure)
{
    struct entry *entry = lease->entry;
    if (failure) {
        lease->result.error = *failure;
    } else {
        lease->result.weights = entry->weights;
        memcpy(lease->result.digest, entry->digest, sizeof entry->digest);
        entry->n_granted++;
    }
    lease->has_result = true;
    if (lease->waiter.wake)
        lease->waiter.wake(lease->waiter.context);
}

/* The thread. Its argument is the store. */
void *loader_main(void *argument);
