/* The calls only note what is wanted, and grant a lease on what is in memory. loader.c does the rest.
 *
 * What a name in the operator's folder means does not depend on what is in memory: its files are looked at for every
 * lease, and files that have changed are a new adapter. */
#include <ctype.h>
#include <errno.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/log.h"
#include "engine/adapters/shelf.h"

enum { MAX_NAMED = 4096, MAX_ORDERS = 64, LEAST_DEFAULT_MIB = 64 };

/* Holds the lock. */
static void announce(struct adapter_store *store)
{
    store->has_news = true;
    pthread_cond_signal(&store->has_work);
}

static void destroy(struct adapter_store *store)
{
    for (struct entry *entry; (entry = TAILQ_FIRST(&store->entries));) {
        TAILQ_REMOVE(&store->entries, entry, link);
        store->base.backend->ops->free_adapter(store->base.backend, entry->weights);
        free(entry);
    }
    pthread_cond_destroy(&store->has_work);
    pthread_mutex_destroy(&store->lock);
    free(store->root);
    free(store);
}

static bool find_root(struct adapter_store *store, const char *folder, struct error *error)
{
    struct stat status;
    if (!(store->root = realpath(folder, NULL)) || stat(store->root, &status) != 0)
        return fail_as(error, error_kind_of_errno(errno), "--lora-dir %s: %s", folder, strerror(errno));
    return S_ISDIR(status.st_mode) || fail_as(error, ERROR_INVALID, "--lora-dir %s is not a folder", folder);
}

/* The KV cache takes half of the free memory, and requests a third. */
static bool prepare(struct adapter_store *store, struct adapter_options options, struct error *error)
{
    struct backend *backend = store->base.backend;
    int64_t max_mib = options.max_memory_mib;
    if (max_mib == 0)
        max_mib = backend->ops->free_bytes(backend) / 8 >> 20;
    store->stats.max_bytes = (options.max_memory_mib ? max_mib : MAX(max_mib, LEAST_DEFAULT_MIB)) << 20;
    if (options.folder && !find_root(store, options.folder, error))
        return false;
    log_info("up to %d adapters may be in memory, in %lld MiB", options.max_resident,
             (long long)(store->stats.max_bytes >> 20));
    int cause = pthread_create(&store->loader, NULL, loader_main, store);
    return cause == 0 || fail_as(error, ERROR_SYSTEM, "cannot start the adapters' thread: %s", strerror(cause));
}

struct adapter_store *adapter_store_start(const struct adapter_base *base, struct adapter_options options,
                                          struct waiter on_news, struct error *error)
{
    struct adapter_store *store = malloc(sizeof *store);
    if (!store) {
        fail_no_memory(error);
        return NULL;
    }
    *store = (struct adapter_store){.base = *base, .stats.max_resident = options.max_resident, .on_news = on_news};
    TAILQ_INIT(&store->entries);
    TAILQ_INIT(&store->waiting);
    pthread_mutex_init(&store->lock, NULL);
    pthread_cond_init(&store->has_work, NULL);
    if (prepare(store, options, error))
        return store;
    destroy(store);
    return NULL;
}

void adapter_store_free(struct adapter_store *store)
{
    if (!store)
        return;
    pthread_mutex_lock(&store->lock);
    store->stopping = true;
    announce(store);
    pthread_mutex_unlock(&store->lock);
    pthread_join(store->loader, NULL);
    destroy(store);
}

static bool is_usable_name(struct str name)
{
    for (size_t i = 0; i < name.length; i++)
        if (iscntrl((unsigned char)name.data[i]))
            return false;
    return name.length > 0 && name.length <= MAX_ADAPTER_NAME_BYTES;
}

/* Whether the name is that of an adapter directly in the operator's folder. Takes no lock. */
static bool find_subfolder(const struct adapter_store *store, struct str name, char folder[PATH_MAX])
{
    if (!store->root || !is_usable_name(name) || name.data[0] == '.' || memchr(name.data, '/', name.length))
        return false;
    return snprintf(folder, PATH_MAX, "%s/%.*s", store->root, (int)name.length, name.data) < PATH_MAX &&
           adapter_is_inside(folder, store->root) && adapter_is_in(folder);
}

/* Holds the lock. */
static struct entry *add_entry(struct adapter_store *store, struct entry settings, struct str name, const char *folder)
{
    struct entry *entry = calloc(1, sizeof *entry + name.length + 1 + strlen(folder) + 1);
    if (!entry)
        return NULL;
    char *text = (char *)(entry + 1);
    *entry = settings;
    entry->name = memcpy(text, name.data, name.length);
    entry->folder = memcpy(text + name.length + 1, folder, strlen(folder) + 1);
    TAILQ_INSERT_TAIL(&store->entries, entry, link);
    return entry;
}

/* Holds the lock. */
static struct adapter_lease *lease_entry(struct adapter_store *store, struct entry *entry, struct adapter_lease *lease)
{
    lease->store = store;
    lease->entry = entry;
    entry->n_leases++;
    TAILQ_REMOVE(&store->entries, entry, link);
    TAILQ_INSERT_TAIL(&store->entries, entry, link);
    if (entry->weights && entry != store->closed) {
        shelf_answer(lease, NULL);
    } else {
        TAILQ_INSERT_TAIL(&store->waiting, lease, link);
        store->stats.n_waiting++;
        announce(store);
    }
    return lease;
}

static bool fail_unknown(struct str name, const char *param, struct error *error)
{
    error_fill(error, ERROR_NOT_FOUND, param, "there is no adapter '%.*s'", (int)MIN(name.length, 200), name.data);
    return false;
}

/* Holds the lock. `folder` is the subfolder of that name, or NULL. */
static struct entry *resolve(struct adapter_store *store, struct str name, const char *folder, uint64_t stamp,
                             struct error *error)
{
    struct entry *entry = shelf_find(store, name);
    if (entry && (entry->state == ENTRY_NAMED || (folder && entry->stamp == stamp)))
        return entry;
    if (entry) {
        entry->state = ENTRY_NAMELESS;
        announce(store);
    }
    if (!folder) {
        fail_unknown(name, "model", error);
        return NULL;
    }
    entry = add_entry(store, (struct entry){ENTRY_FOUND, .is_confined = true, .stamp = stamp}, name, folder);
    if (!entry)
        fail_no_memory(error);
    return entry;
}

struct adapter_lease *adapter_store_lease(struct adapter_store *store, struct str name, struct error *error)
{
    char folder[PATH_MAX];
    bool is_there = find_subfolder(store, name, folder);
    uint64_t stamp = is_there ? adapter_stamp(folder) : 0;
    struct adapter_lease *lease = calloc(1, sizeof *lease);
    if (!lease) {
        fail_no_memory(error);
        return NULL;
    }
    pthread_mutex_lock(&store->lock);
    struct entry *entry = resolve(store, name, is_there ? folder : NULL, stamp, error);
    if (entry)
        lease_entry(store, entry, lease);
    pthread_mutex_unlock(&store->lock);
    if (entry)
        return lease;
    free(lease);
    return NULL;
}

const struct lease_result *adapter_lease_poll(const struct adapter_lease *lease)
{
    return lease->has_result ? &lease->result : NULL;
}

bool adapter_lease_wait(struct adapter_lease *lease, struct waiter waiter)
{
    pthread_mutex_lock(&lease->store->lock);
    bool sleeps = !lease->has_result;
    lease->waiter = waiter;
    pthread_mutex_unlock(&lease->store->lock);
    return sleeps;
}

void adapter_lease_close(struct adapter_lease *lease)
{
    if (!lease)
        return;
    struct adapter_store *store = lease->store;
    pthread_mutex_lock(&store->lock);
    if (!lease->has_result) {
        TAILQ_REMOVE(&store->waiting, lease, link);
        store->stats.n_waiting--;
    }
    lease->entry->n_leases--;
    lease->entry->n_granted -= lease->result.weights != NULL;
    if (lease->entry->n_granted == 0 || !lease->has_result)
        announce(store);
    pthread_mutex_unlock(&store->lock);
    free(lease);
}

/* Holds the lock. */
static bool check_room_for_order(const struct adapter_store *store, struct str name, struct error *error)
{
    int32_t count[ENTRY_NAMELESS + 1] = {0};
    for (const struct entry *entry = TAILQ_FIRST(&store->entries); entry; entry = TAILQ_NEXT(entry, link))
        count[entry->state]++;
    if (count[ENTRY_ORDERED] >= MAX_ORDERS)
        return fail_as(error, ERROR_OVERLOADED, "%d adapters are waiting to be loaded already", MAX_ORDERS);
    const struct entry *old = shelf_find(store, name);
    return count[ENTRY_NAMED] + count[ENTRY_ORDERED] < MAX_NAMED || (old && old->state == ENTRY_NAMED) ||
           fail_param(error, "lora_name", "%d adapters have names already: unload one, or use --lora-dir", MAX_NAMED);
}

struct adapter_lease *adapter_store_add(struct adapter_store *store, struct adapter_order order, struct error *error)
{
    if (!is_usable_name(order.name)) {
        fail_param(error, "lora_name", "an adapter's name must have 1 to %d bytes, and no control characters",
                   MAX_ADAPTER_NAME_BYTES);
        return NULL;
    }
    struct adapter_lease *lease = calloc(1, sizeof *lease);
    struct entry *entry = NULL;
    struct entry settings = {ENTRY_ORDERED, .replaces = order.replaces,
                             .is_confined = store->root && !order.is_operators};
    pthread_mutex_lock(&store->lock);
    if (check_room_for_order(store, order.name, error) &&
        !(lease && (entry = add_entry(store, settings, order.name, order.folder))))
        fail_no_memory(error);
    if (entry)
        lease_entry(store, entry, lease);
    pthread_mutex_unlock(&store->lock);
    if (entry)
        return lease;
    free(lease);
    return NULL;
}

static void post(void *semaphore)
{
    sem_post(semaphore);
}

bool adapter_store_add_now(struct adapter_store *store, struct adapter_order order, struct error *error)
{
    struct adapter_lease *lease = adapter_store_add(store, order, error);
    if (!lease)
        return false;
    sem_t answered;
    sem_init(&answered, 0, 0);
    if (adapter_lease_wait(lease, (struct waiter){post, &answered}))
        while (sem_wait(&answered) != 0)
            continue;
    *error = lease->result.error;
    adapter_lease_close(lease);
    sem_destroy(&answered);
    return error->kind == ERROR_NONE;
}

bool adapter_store_remove(struct adapter_store *store, struct str name, struct error *error)
{
    pthread_mutex_lock(&store->lock);
    struct entry *entry = shelf_find(store, name);
    if (entry) {
        entry->state = ENTRY_NAMELESS;
        announce(store);
    }
    pthread_mutex_unlock(&store->lock);
    return entry || fail_unknown(name, "lora_name", error);
}

bool adapter_store_has(struct adapter_store *store, struct str name)
{
    pthread_mutex_lock(&store->lock);
    const struct entry *entry = shelf_find(store, name);
    bool is_named = entry && entry->state == ENTRY_NAMED;
    pthread_mutex_unlock(&store->lock);
    char folder[PATH_MAX];
    return is_named || find_subfolder(store, name, folder);
}

static bool belongs_in(const struct entry *entry, enum adapter_listing which)
{
    if (entry->state != ENTRY_NAMED && entry->state != ENTRY_FOUND)
        return false;
    if (which == ADAPTERS_AWAITED)
        return !entry->weights && entry->n_leases > 0;
    return entry->weights || (which == ADAPTERS_OFFERED && entry->state == ENTRY_NAMED);
}

void adapter_store_list(struct adapter_store *store, enum adapter_listing which,
                        void (*visit)(void *context, const char *name), void *context)
{
    pthread_mutex_lock(&store->lock);
    for (const struct entry *entry = TAILQ_FIRST(&store->entries); entry; entry = TAILQ_NEXT(entry, link))
        if (belongs_in(entry, which))
            visit(context, entry->name);
    pthread_mutex_unlock(&store->lock);
}

struct adapter_stats adapter_store_stats(struct adapter_store *store)
{
    pthread_mutex_lock(&store->lock);
    struct adapter_stats stats = store->stats;
    pthread_mutex_unlock(&store->lock);
    return stats;
}
