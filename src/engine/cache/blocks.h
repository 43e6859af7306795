/* KV blocks: reference counts and the eviction order. Engine thread only.
 * A block is free, cached (nobody holds it, but its contents are worth keeping) or held. */
#pragma once

#include "base/util.h"

typedef int32_t block_id;
enum { BLOCK_NONE = -1 };

struct block_pool {
    int32_t n_blocks, n_free, n_cached;
    block_id *free;      /* [n_free], a stack: reusing the newest leaves the rest of the pool's memory untouched */
    struct block *block; /* [n_blocks + 1]; the last heads the ring of cached blocks */
};

bool block_pool_init(struct block_pool *pool, int32_t n_blocks);
void block_pool_destroy(struct block_pool *pool);

/* Takes one reference on a free block, or else on the least recently used cached one. BLOCK_NONE if all are held. */
block_id block_pool_take(struct block_pool *pool);
/* Takes one reference on a cached or held block. */
void block_pool_retain(struct block_pool *pool, block_id id);
/* The last release leaves the block cached if `keep`, and otherwise free. */
void block_pool_release(struct block_pool *pool, block_id id, bool keep);

/* Makes every cached block free. */
void block_pool_free_cached(struct block_pool *pool);

int32_t block_pool_references(const struct block_pool *pool, block_id id);

static inline int32_t block_pool_available(const struct block_pool *pool)
{
    return pool->n_free + pool->n_cached;
}
