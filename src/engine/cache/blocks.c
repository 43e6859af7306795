/* Free blocks are a stack. Cached ones are two rings in the order of their release, linked through `struct block` and
 * each headed by one more entry past the last, so that taking, retaining and releasing are all O(1). */
#include "engine/cache/blocks.h"

#include <assert.h>
#include <stdlib.h>

struct block {
    int32_t references;
    block_id older, newer; /* while cached */
    bool is_cold;          /* the same */
};

static block_id ring_head(const struct block_pool *pool, enum keep keep)
{
    return pool->n_blocks + (keep == KEEP_WARM);
}

bool block_pool_init(struct block_pool *pool, int32_t n_blocks)
{
    *pool = (struct block_pool){
        .n_blocks = n_blocks,
        .n_free = n_blocks,
        .max_cold = n_blocks,
        .free = calloc((size_t)n_blocks + 1, sizeof *pool->free),
        .block = calloc((size_t)n_blocks + 2, sizeof *pool->block),
    };
    if (!pool->free || !pool->block)
        return false;
    for (int32_t i = 0; i < n_blocks; i++)
        pool->free[i] = n_blocks - 1 - i;
    for (block_id head = n_blocks; head < n_blocks + 2; head++)
        pool->block[head].older = pool->block[head].newer = head;
    return true;
}

void block_pool_destroy(struct block_pool *pool)
{
    free(pool->free);
    free(pool->block);
}

/* There must be a cached block. */
static block_id next_to_evict(const struct block_pool *pool)
{
    block_id cold = pool->block[ring_head(pool, KEEP_COLD)].newer;
    return cold < pool->n_blocks ? cold : pool->block[ring_head(pool, KEEP_WARM)].newer;
}

block_id block_pool_take(struct block_pool *pool)
{
    if (pool->n_free > 0 && pool->n_cold <= pool->max_cold) {
        block_id id = pool->free[--pool->n_free];
        pool->block[id].references = 1;
        return id;
    }
    if (pool->n_cached == 0)
        return BLOCK_NONE;
    block_id oldest = next_to_evict(pool);
    block_pool_retain(pool, oldest);
    return oldest;
}

void block_pool_retain(struct block_pool *pool, block_id id)
{
    struct block *block = &pool->block[id];
    if (block->references++ > 0)
        return;
    pool->block[block->older].newer = block->newer;
    pool->block[block->newer].older = block->older;
    pool->n_cached--;
    pool->n_cold -= block->is_cold;
}

void block_pool_release(struct block_pool *pool, block_id id, enum keep keep)
{
    struct block *block = &pool->block[id];
    assert(block->references > 0);
    if (--block->references > 0)
        return;
    if (keep == KEEP_NOT) {
        pool->free[pool->n_free++] = id;
        return;
    }
    struct block *head = &pool->block[ring_head(pool, keep)];
    block->older = head->older;
    block->newer = ring_head(pool, keep);
    pool->block[head->older].newer = id;
    head->older = id;
    block->is_cold = keep == KEEP_COLD;
    pool->n_cached++;
    pool->n_cold += block->is_cold;
}

void block_pool_free_cached(struct block_pool *pool)
{
    while (pool->n_cached > 0) {
        block_id oldest = next_to_evict(pool);
        block_pool_retain(pool, oldest);
        block_pool_release(pool, oldest, KEEP_NOT);
    }
}

int32_t block_pool_references(const struct block_pool *pool, block_id id)
{
    return pool->block[id].references;
}
