/* Gives tracks their blocks and states, from the pools or from the prefix cache. Engine thread only. */
#pragma once

#include "engine/cache/states.h"
#include "engine/cache/windows.h"

struct kv_store {
    struct block_pool pool; /* of full blocks, which make the chain even where no layer stores anything in them */
    struct prefix_cache prefixes;
    struct windows windows;
    struct annex states;
    bool caches_prefixes;
};

/* After a failure it must still be destroyed. */
bool kv_store_init(struct kv_store *store, struct pools pools, int32_t window, bool caches_prefixes);
void kv_store_destroy(struct kv_store *store);

/* Empties the prefix cache. No track may hold a block. */
void kv_store_forget_all(struct kv_store *store);

/* The calls for one step, in order. */

/* Skips the track ahead, to the last position for which every kind of cache has what it needs. It stops short of any
 * position whose logits are needed. What it then computes in blocks that are cached, it computes without writing. */
void kv_store_catch_up(struct kv_store *store, struct track *track);

/* Whether `leader` is about to compute what `track` needs next. If so, it is told where `track` will want to resume. */
bool kv_store_follow(const struct kv_store *store, const struct track *track, struct track *leader);
/* For a track that follows nobody: the most positions that it may compute in this step. At least 1. */
int32_t kv_store_set_out(const struct kv_store *store, struct track *track);

/* Gives the track all that it needs for `n_tokens` positions, and returns how many it has room for. On running out it
 * keeps what it got. */
int32_t kv_store_grow(struct kv_store *store, struct track *track, int32_t n_tokens);
/* Once every track has grown, since it takes only what is left. `end` is where the track's certain tokens end. */
void kv_store_plan_snapshot(struct kv_store *store, struct track *track, int32_t end);

/* After the track's span has run: shares its full, computed blocks, with their scores and experts, and its snapshot. */
void kv_store_publish(struct kv_store *store, struct track *track);

/* Takes back all that the track holds; it must start again from position 0. */
void kv_store_release(struct kv_store *store, struct track *track);
