/* The prefix cache: finds a full, computed block by its tokens and all that came before them. Engine thread only. */
#pragma once

#include "engine/cache/blocks.h"
#include "engine/cache/scores.h"

/* Jobs share blocks only within one scope. A digest of the request's `cache_salt` and of its adapter. */
struct cache_scope {
    uint8_t digest[16];
};

/* Compared whole, so a hit never rests on a hash. */
struct prefix_key {
    uint64_t parent; /* the serial of the block before, or 0. Serials are never reused, though block ids are */
    struct cache_scope scope;
    int32_t tokens[KV_BLOCK_TOKENS];
};

struct prefix_entry {
    struct prefix_key key;
    uint64_t serial;             /* 0 while the block is not in the cache */
    block_id next;               /* in its bucket */
    struct block_scores *scores; /* owned; may be NULL */
    uint16_t *experts;           /* the same: its part of an expert sheet */
};

struct prefix_cache {
    struct prefix_entry *entry; /* [n_blocks], by block id */
    block_id *bucket;           /* [n_blocks] */
    int32_t n_blocks;
    uint64_t n_inserted;
};

bool prefix_cache_init(struct prefix_cache *cache, int32_t n_blocks);
void prefix_cache_destroy(struct prefix_cache *cache);

/* `parent` is in the cache, or is BLOCK_NONE for a sequence's first block. */
struct prefix_key prefix_cache_key(const struct prefix_cache *cache, block_id parent, const struct cache_scope *scope,
                                   const int32_t tokens[KV_BLOCK_TOKENS]);
block_id prefix_cache_find(const struct prefix_cache *cache, const struct prefix_key *key);
void prefix_cache_insert(struct prefix_cache *cache, const struct prefix_key *key, block_id id);
/* Does nothing for a block that is not in the cache. */
void prefix_cache_forget(struct prefix_cache *cache, block_id id);
void prefix_cache_clear(struct prefix_cache *cache);

static inline bool prefix_cache_holds(const struct prefix_cache *cache, block_id id)
{
    return cache->entry[id].serial != 0;
}
