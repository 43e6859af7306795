/* A pool of KV blocks, or of slots for states: reference counts and the eviction order. Engine thread only.
 * A block is free, cached (nobody holds it, but its contents are worth keeping) or held. */
#pragma once

#include "base/util.h"

typedef int32_t block_id;
enum { BLOCK_NONE = -1 };

/* What becomes of a block that nobody holds. */
enum keep {
    KEEP_NOT,  /* it is free */
    KEEP_COLD, /* cached, but it goes before any warm one */
    KEEP_WARM,
};

struct block_pool {
    int32_t n_blocks, n_free, n_cached;
    int32_t n_cold, max_cold; /* past the second, cold blocks are reused even before free ones */
    block_id *free;           /* [n_free], a stack: reusing the newest leaves the rest of the pool's memory untouched */
    struct block *block;      /* [n_blocks + 2]; the last two head the rings of cold and of warm blocks */
};

bool block_pool_init(struct block_pool *pool, int32_t n_blocks);
void block_pool_destroy(struct block_pool *pool);

/* Takes one reference on a free block, or else on the cached one that was released first. BLOCK_NONE if all are held.
 */
block_id block_pool_take(struct block_pool *pool);
/* Takes one reference on a cached or held block. */
void block_pool_retain(struct block_pool *pool, block_id id);
/* `keep` counts only in the last release. */
void block_pool_release(struct block_pool *pool, block_id id, enum keep keep);

/* Makes every cached block free. */
void block_pool_free_cached(struct block_pool *pool);

int32_t block_pool_references(const struct block_pool *pool, block_id id);

static inline int32_t block_pool_held(const struct block_pool *pool)
{
    return pool->n_blocks - pool->n_free - pool->n_cached;
}
