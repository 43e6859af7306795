/* A pool whose items, once they are read-only, hang on blocks of the prefix cache: window blocks, or snapshots of the
 * state after a block. An item is found through its block, so one chain serves every kind of cache, but it is evicted
 * by itself. Whoever holds an item that is attached holds its block too. Engine thread only. */
#pragma once

#include "engine/cache/blocks.h"

struct annex {
    struct block_pool pool;
    block_id *block; /* [pool.n_blocks]: what each item is attached to, or BLOCK_NONE */
    block_id *item;  /* [n_chain_blocks]: the reverse. NULL if the pool is empty */
    int32_t n_attached;
    int64_t n_evictions;
};

/* After a failure it must still be destroyed. */
bool annex_init(struct annex *annex, int32_t n_items, int32_t n_chain_blocks);
void annex_destroy(struct annex *annex);

/* Whether the model has this kind of cache at all. */
static inline bool annex_is_used(const struct annex *annex)
{
    return annex->pool.n_blocks > 0;
}

/* An item to write to, with one reference. BLOCK_NONE if all are held. */
block_id annex_take(struct annex *annex);
/* Attaches a held item, which is read-only from then on. If the block has one already, that holds the same bits, and
 * the reference moves to it. Returns the one that the caller now holds. */
block_id annex_share(struct annex *annex, block_id item, block_id block);
/* An item that is not attached is never kept. */
void annex_release(struct annex *annex, block_id item, enum keep keep);

/* Unless the block's item is held, or it has none: as if that had just been released with `keep`. */
void annex_reconsider(struct annex *annex, block_id block, enum keep keep);
