/* The store's thread, which decides what is in memory. It holds the lock but while it reads or frees.
 *
 * Waiting leases are served oldest first. Room is made by evicting the idle adapter that was used least recently. If
 * none is idle, one is *closed*: new leases on it wait too, so it falls idle however popular it is, and no request
 * starves. Leases on the others are granted meanwhile.
 *
 * An order to load goes before all that and never waits for room, since a trainer may have paused the very requests
 * that hold it. It may pass the count for a while, but not the memory. */
#include <assert.h>
#include <stdlib.h>

#include "engine/adapters/shelf.h"

static_assert((int)LEASE_DIGEST_BYTES == (int)ADAPTER_DIGEST_BYTES, "a lease has its adapter's digest");

static void release_weights(struct adapter_store *store, struct entry *entry)
{
    struct adapter_weights *weights = entry->weights;
    entry->weights = NULL;
    if (store->closed == entry)
        store->closed = NULL;
    pthread_mutex_unlock(&store->lock);
    store->base.backend->ops->free_adapter(store->base.backend, weights);
    pthread_mutex_lock(&store->lock);
    store->stats.n_resident--;
    store->stats.n_bytes -= entry->size.n_kept_bytes;
}

/* False if there is nothing to forget. */
static bool forget_one(struct adapter_store *store)
{
    for (struct entry *entry = TAILQ_FIRST(&store->entries); entry; entry = TAILQ_NEXT(entry, link)) {
        bool is_spent = entry->state == ENTRY_NAMELESS || (entry->state == ENTRY_FOUND && !entry->weights);
        if (!is_spent || entry->n_leases > 0)
            continue;
        TAILQ_REMOVE(&store->entries, entry, link);
        if (entry->weights)
            release_weights(store, entry);
        free(entry);
        return true;
    }
    return false;
}

/* A named one goes only if no other can, since its files may have changed or gone. */
static bool evict_one(struct adapter_store *store)
{
    struct entry *best = NULL;
    for (struct entry *entry = TAILQ_FIRST(&store->entries); entry; entry = TAILQ_NEXT(entry, link))
        if (entry->weights && entry->n_granted == 0 &&
            (!best || (best->state == ENTRY_NAMED && entry->state != ENTRY_NAMED)))
            best = entry;
    if (!best)
        return false;
    store->stats.n_evictions++;
    release_weights(store, best);
    return true;
}

static int64_t bytes_to_load(const struct entry *entry)
{
    return entry->size.n_kept_bytes + entry->size.n_passing_bytes;
}

static bool make_room(struct adapter_store *store, const struct entry *entry)
{
    while (store->stats.n_bytes + bytes_to_load(entry) > store->stats.max_bytes ||
           (entry->state != ENTRY_ORDERED && store->stats.n_resident >= store->stats.max_resident))
        if (!evict_one(store))
            return false;
    return true;
}

/* Those on `entry`, or with none, those that can be granted. */
static void answer_waiting(struct adapter_store *store, const struct entry *entry, const struct error *failure)
{
    bool any = false;
    for (struct adapter_lease *lease = TAILQ_FIRST(&store->waiting), *next; lease; lease = next) {
        next = TAILQ_NEXT(lease, link);
        if (entry ? lease->entry != entry : !lease->entry->weights)
            continue;
        TAILQ_REMOVE(&store->waiting, lease, link);
        store->stats.n_waiting--;
        shelf_answer(lease, failure);
        any = true;
    }
    if (!any)
        return;
    pthread_mutex_unlock(&store->lock);
    store->on_news.wake(store->on_news.context);
    pthread_mutex_lock(&store->lock);
}

static struct adapter_files *open_files(struct adapter_store *store, struct entry *entry, struct error *error)
{
    pthread_mutex_unlock(&store->lock);
    struct adapter_files *files = NULL;
    if (entry->is_confined && !adapter_is_inside(entry->folder, store->root))
        fail_as(error, ERROR_INVALID, "an adapter and its files must be inside --lora-dir");
    else
        files = adapter_files_open(entry->folder, &store->base, error);
    struct adapter_size size = files ? adapter_files_size(files) : (struct adapter_size){0};
    pthread_mutex_lock(&store->lock);
    entry->size = size;
    return files;
}

/* A name keeps meaning the adapter that was given it, though that may be evicted and read again. */
static bool read_weights(struct adapter_store *store, struct entry *entry, struct adapter_files *files,
                         struct error *error)
{
    struct backend *backend = store->base.backend;
    uint8_t digest[ADAPTER_DIGEST_BYTES];
    store->stats.n_bytes += bytes_to_load(entry);
    pthread_mutex_unlock(&store->lock);
    struct adapter_weights *weights = adapter_files_load(files, digest, error);
    if (weights && entry->has_digest && memcmp(digest, entry->digest, sizeof digest) != 0) {
        backend->ops->free_adapter(backend, weights);
        weights = NULL;
        fail_as(error, ERROR_INVALID, "it was evicted, and %s has changed since: load it again, with load_inplace",
                entry->folder);
    }
    pthread_mutex_lock(&store->lock);
    store->stats.n_bytes -= weights ? entry->size.n_passing_bytes : bytes_to_load(entry);
    if (!weights)
        return false;
    entry->weights = weights;
    entry->has_digest = true;
    memcpy(entry->digest, digest, sizeof digest);
    store->stats.n_resident++;
    store->stats.n_loads++;
    return true;
}

/* ERROR_OVERLOADED if there is no room yet. */
static bool load(struct adapter_store *store, struct entry *entry, struct error *error)
{
    struct adapter_files *files = open_files(store, entry, error);
    if (!files)
        return false;
    bool loaded;
    if (bytes_to_load(entry) > store->stats.max_bytes)
        loaded =
            fail_as(error, ERROR_INVALID, "it takes %lld MiB, and --max-lora-memory is %lld",
                    (long long)divide_up(bytes_to_load(entry), 1 << 20), (long long)(store->stats.max_bytes >> 20));
    else if (!make_room(store, entry))
        loaded = fail_as(error, ERROR_OVERLOADED, "adapters that requests are using fill --max-lora-memory");
    else
        loaded = read_weights(store, entry, files, error);
    pthread_mutex_unlock(&store->lock);
    adapter_files_close(files);
    pthread_mutex_lock(&store->lock);
    return loaded;
}

/* Any other failure than a lack of memory is the folder's fault, even a file that may not be read. */
static void blame(struct error *error, const char *param)
{
    if (error->kind == ERROR_NO_MEMORY || error->kind == ERROR_OVERLOADED)
        return;
    struct error cause = *error;
    fail_param(error, param, "the adapter cannot be served: %s", cause.message);
}

static void carry_out(struct adapter_store *store, struct entry *entry)
{
    struct error error;
    struct entry *old = shelf_find(store, str_from(entry->name));
    bool loaded = false;
    if (old && old->state == ENTRY_NAMED && !entry->replaces)
        fail_param(&error, "lora_name", "the adapter '%s' is loaded already; load_inplace replaces it", entry->name);
    else if (!(loaded = load(store, entry, &error)))
        blame(&error, "lora_path");
    if (loaded && (old = shelf_find(store, str_from(entry->name))))
        old->state = ENTRY_NAMELESS;
    entry->state = loaded ? ENTRY_NAMED : ENTRY_NAMELESS;
    answer_waiting(store, entry, loaded ? NULL : &error);
}

static void close_one(struct adapter_store *store)
{
    for (struct entry *entry = TAILQ_FIRST(&store->entries); entry && !store->closed; entry = TAILQ_NEXT(entry, link))
        if (entry->weights)
            store->closed = entry;
}

/* For the oldest waiting lease. False if it must go on waiting. */
static bool serve_lease(struct adapter_store *store, struct entry *entry)
{
    struct error error;
    if (!entry->weights && bytes_to_load(entry) > 0 && !make_room(store, entry)) {
        close_one(store);
        return false;
    }
    if (entry->weights || load(store, entry, &error)) {
        store->closed = NULL;
        answer_waiting(store, NULL, NULL);
    } else if (error.kind != ERROR_OVERLOADED) {
        entry->size = (struct adapter_size){0};
        blame(&error, "model");
        answer_waiting(store, entry, &error);
    }
    return true;
}

/* False if there is nothing to do. */
static bool do_next(struct adapter_store *store)
{
    if (forget_one(store) || (store->stats.n_resident > store->stats.max_resident && evict_one(store)))
        return true;
    for (struct entry *entry = TAILQ_FIRST(&store->entries); entry; entry = TAILQ_NEXT(entry, link))
        if (entry->state == ENTRY_ORDERED) {
            carry_out(store, entry);
            return true;
        }
    if (TAILQ_EMPTY(&store->waiting)) {
        store->closed = NULL;
        return false;
    }
    return serve_lease(store, TAILQ_FIRST(&store->waiting)->entry);
}

void *loader_main(void *argument)
{
    struct adapter_store *store = argument;
    pthread_mutex_lock(&store->lock);
    while (!store->stopping) {
        store->has_news = false;
        if (!do_next(store) && !store->has_news)
            pthread_cond_wait(&store->has_work, &store->lock);
    }
    pthread_mutex_unlock(&store->lock);
    return NULL;
}
