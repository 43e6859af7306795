/* Gives tracks their blocks, from the pool or from the prefix cache. Engine thread only. */
#pragma once

#include "engine/cache/prefix.h"

/* One sequence in the KV cache. `n_computed` chases `n_known`; when it arrives, a token is drawn. */
struct track {
    int32_t *tokens; /* [n_known], and then any draft */
    int32_t n_known, n_computed;
    int32_t n_skipped; /* of the computed positions, those that came from the prefix cache */

    block_id *blocks; /* [n_blocks] */
    int32_t n_blocks;
    int32_t n_shared; /* the leading blocks that are in the prefix cache, and so read-only */

    struct cache_scope scope;
    struct score_sheet *sheet; /* borrowed; NULL unless the prompt is to be scored */
};

static inline int32_t blocks_for(int32_t n_tokens)
{
    return (int32_t)divide_up(n_tokens, KV_BLOCK_TOKENS);
}

/* How many whole blocks of tokens the two begin with alike. */
int32_t tracks_common_blocks(const struct track *a, const struct track *b);

struct kv_store {
    struct block_pool pool;
    struct prefix_cache prefixes;
    bool caches_prefixes;
};

/* After a failure it must still be destroyed. */
bool kv_store_init(struct kv_store *store, int32_t n_blocks, bool caches_prefixes);
void kv_store_destroy(struct kv_store *store);

/* Empties the prefix cache. No track may hold a block. */
void kv_store_forget_all(struct kv_store *store);

/* Skips the track ahead over cached blocks. It stops short of any position whose logits are needed, which is then
 * computed again without writing KV. */
void kv_store_catch_up(struct kv_store *store, struct track *track);

/* Whether `leader` is about to publish the very block that `track` needs next. */
bool kv_store_can_follow(const struct kv_store *store, const struct track *track, const struct track *leader);

/* Gives the track blocks for `n_tokens` positions. On running out it keeps those that it got. */
bool kv_store_grow(struct kv_store *store, struct track *track, int32_t n_tokens);

/* Shares the track's full, computed blocks, with their scores. */
void kv_store_publish(struct kv_store *store, struct track *track);

/* Takes back all of the track's blocks; it must start again from position 0. */
void kv_store_release(struct kv_store *store, struct track *track);
