/* The adapters that requests may name, and which of them are in memory. Any thread may call. A thread of the store's
 * own loads and frees them, so neither a step nor a call ever waits for a disk. */
#pragma once

#include "engine/request/request.h"

struct adapter_base;
struct adapter_weights;

enum { MAX_ADAPTER_NAME_BYTES = 255, LEASE_DIGEST_BYTES = 32 };

/* As the operator gave them. */
struct adapter_options {
    const char *folder; /* whose subfolders are adapters, and outside which a client may name none; or NULL */
    int32_t max_resident;
    int32_t max_memory_mib; /* 0 takes a share of what is free */
};

struct adapter_store;

/* It copies `base`. `on_news` is called, with no lock held, when waiting leases have been granted or have failed. */
struct adapter_store *adapter_store_start(const struct adapter_base *base, struct adapter_options options,
                                          struct waiter on_news, struct error *error);
/* Once every lease is closed. Accepts NULL. */
void adapter_store_free(struct adapter_store *store);

/* A claim on the adapter that had a name when it was made, whatever the name comes to mean. Once it is granted, that
 * adapter stays in memory until it is closed. */
struct adapter_lease;

struct lease_result {
    struct error error; /* of kind ERROR_NONE if it is granted */
    const struct adapter_weights *weights;
    uint8_t digest[LEASE_DIGEST_BYTES];
};

/* ERROR_NOT_FOUND for an unknown name. */
struct adapter_lease *adapter_store_lease(struct adapter_store *store, struct str name, struct error *error);
/* NULL while it waits. Takes no lock. */
const struct lease_result *adapter_lease_poll(const struct adapter_lease *lease);
/* False if it has a result already. Otherwise a wake-up follows exactly once. */
bool adapter_lease_wait(struct adapter_lease *lease, struct waiter waiter);
/* No wake-up follows its return. Accepts NULL. */
void adapter_lease_close(struct adapter_lease *lease);

struct adapter_order {
    struct str name;
    const char *folder;
    bool replaces;     /* an adapter that has the name already */
    bool is_operators; /* so it may lie anywhere */
};

/* Has the folder loaded and given the name, even if the lease is closed first. It never waits for other requests. */
struct adapter_lease *adapter_store_add(struct adapter_store *store, struct adapter_order order, struct error *error);
/* The same, and waits for the result. */
bool adapter_store_add_now(struct adapter_store *store, struct adapter_order order, struct error *error);
bool adapter_store_remove(struct adapter_store *store, struct str name, struct error *error);

/* Whether a lease on the name could be made. */
bool adapter_store_has(struct adapter_store *store, struct str name);

enum adapter_listing {
    ADAPTERS_OFFERED, /* those that were given names, and those of the folder that are in memory */
    ADAPTERS_RESIDENT,
    ADAPTERS_AWAITED, /* by a request, and not in memory */
};

/* `visit` must not call the store. */
void adapter_store_list(struct adapter_store *store, enum adapter_listing which,
                        void (*visit)(void *context, const char *name), void *context);

struct adapter_stats {
    int64_t n_resident, max_resident, n_bytes, max_bytes, n_waiting;
    int64_t n_loads, n_evictions;
};

struct adapter_stats adapter_store_stats(struct adapter_store *store);
