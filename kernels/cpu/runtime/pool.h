/* The CPU back end's threads. One thread at a time owns a pool and works alongside its workers.
 *
 * A loop ends when its items are done, not when every thread has turned up, so a worker that the system has put aside
 * delays nobody unless it is inside an item. Between loops that follow each other closely, workers stay awake. */
#pragma once

#include "base/error.h"

struct pool;

/* `thread` is below pool_size, and no two calls that overlap share it: it is for indexing scratch memory. */
typedef void pool_item_fn(void *context, int32_t item, int32_t thread);

/* `n_threads` counts the owner. */
struct pool *pool_create(int32_t n_threads, struct error *error);
void pool_free(struct pool *pool); /* accepts NULL */
int32_t pool_size(const struct pool *pool);

/* Calls `run` once for each item below `n_items`, and returns when all have finished. Each thread ascends through its
 * own run of neighbouring items, then takes from the ends of the others' runs. Items must not wait for each other or
 * call this. A single item runs on the caller. */
void pool_for(struct pool *pool, int32_t n_items, pool_item_fn *run, void *context);
