/* A chained hash table over the pool's blocks, with one entry for each block, so it never allocates.
 *
 * A key is a block's tokens, its scope, and the serial of the block before it. By induction that stands for the whole
 * prefix, with no need to trust a hash: the hash only picks the bucket. A serial is never given out twice, so once a
 * block is evicted its descendants can no longer be found, whatever its id comes to hold, and they age out in turn.
 *
 * It holds no reference on a block: kv_store.c has it forget one that the pool hands out again. */
#include "engine/cache/prefix.h"

#include <assert.h>
#include <stdlib.h>
#include <xxhash.h>

static_assert(sizeof(struct prefix_key) == 8 + 16 + 4 * KV_BLOCK_TOKENS, "keys are hashed and compared as bytes");

bool prefix_cache_init(struct prefix_cache *cache, int32_t n_blocks)
{
    *cache = (struct prefix_cache){
        .entry = calloc((size_t)n_blocks, sizeof *cache->entry),
        .bucket = calloc((size_t)n_blocks, sizeof *cache->bucket),
    };
    if (!cache->entry || !cache->bucket)
        return false;
    cache->n_blocks = n_blocks;
    for (int32_t i = 0; i < n_blocks; i++)
        cache->bucket[i] = BLOCK_NONE;
    return true;
}

void prefix_cache_destroy(struct prefix_cache *cache)
{
    prefix_cache_clear(cache);
    free(cache->entry);
    free(cache->bucket);
}

struct prefix_key prefix_cache_key(const struct prefix_cache *cache, block_id parent, const struct cache_scope *scope,
                                   const int32_t tokens[KV_BLOCK_TOKENS])
{
    assert(parent == BLOCK_NONE || prefix_cache_holds(cache, parent));
    struct prefix_key key = {.parent = parent == BLOCK_NONE ? 0 : cache->entry[parent].serial, .scope = *scope};
    memcpy(key.tokens, tokens, sizeof key.tokens);
    return key;
}

/* The link that holds the key's block, or the BLOCK_NONE that ends its bucket. */
static block_id *find_link(const struct prefix_cache *cache, const struct prefix_key *key)
{
    block_id *link = &cache->bucket[XXH3_64bits(key, sizeof *key) % (uint64_t)cache->n_blocks];
    while (*link != BLOCK_NONE && memcmp(&cache->entry[*link].key, key, sizeof *key) != 0)
        link = &cache->entry[*link].next;
    return link;
}

block_id prefix_cache_find(const struct prefix_cache *cache, const struct prefix_key *key)
{
    return *find_link(cache, key);
}

void prefix_cache_insert(struct prefix_cache *cache, const struct prefix_key *key, block_id id)
{
    block_id *link = find_link(cache, key);
    assert(*link == BLOCK_NONE && !prefix_cache_holds(cache, id));
    cache->entry[id] = (struct prefix_entry){.key = *key, .serial = ++cache->n_inserted, .next = BLOCK_NONE};
    *link = id;
}

void prefix_cache_forget(struct prefix_cache *cache, block_id id)
{
    if (!prefix_cache_holds(cache, id))
        return;
    struct prefix_entry *entry = &cache->entry[id];
    *find_link(cache, &entry->key) = entry->next;
    free(entry->scores);
    free(entry->experts);
    *entry = (struct prefix_entry){0};
}

void prefix_cache_clear(struct prefix_cache *cache)
{
    for (block_id id = 0; id < cache->n_blocks; id++)
        prefix_cache_forget(cache, id);
}
