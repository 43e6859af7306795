/* Whoever holds a shared block holds all that come before it, so the blocks of a track that are in the sum already are
 * a leading run. */
#include "engine/cache/claims.h"

#include <stdlib.h>

bool claims_init(struct claims *claims, const struct kv_store *store, int32_t max_tokens)
{
    *claims = (struct claims){
        .store = store,
        .max_tokens = max_tokens,
        .counted_in = calloc((size_t)store->pool.n_blocks, sizeof *claims->counted_in),
    };
    return claims->counted_in != NULL;
}

void claims_destroy(struct claims *claims)
{
    free(claims->counted_in);
}

void claims_clear(struct claims *claims)
{
    claims->n_sums++;
    claims->sum = (struct demand){0};
}

static bool is_counted(const struct claims *claims, block_id id)
{
    return id != BLOCK_NONE && claims->counted_in[id] == claims->n_sums;
}

static int32_t count_held(const struct claims *claims, const struct track *track)
{
    int32_t count = 0;
    while (count < track->n_shared && is_counted(claims, track->blocks[count]))
        count++;
    return count;
}

/* For a track that holds nothing. */
static int32_t count_found(const struct claims *claims, const struct track *track)
{
    const struct prefix_cache *prefixes = &claims->store->prefixes;
    block_id id = BLOCK_NONE;
    int32_t count = 0;
    for (; count < track->n_known / KV_BLOCK_TOKENS; count++) {
        struct prefix_key key = prefix_cache_key(prefixes, id, &track->scope, track->tokens + count * KV_BLOCK_TOKENS);
        if (!is_counted(claims, id = prefix_cache_find(prefixes, &key)))
            break;
    }
    return count;
}

/* A window block is shared only while it is inside both windows. Of other tracks than the sibling that is not known,
 * so it is supposed only for a track that is shorter than a window. */
static void foresee_window(int32_t size, const struct track *track, const struct track *sibling, int32_t n_counted,
                           struct demand *demand)
{
    int32_t first = window_first_block(size, track->n_known - 1);
    int32_t first_in_both = sibling ? MAX(first, window_first_block(size, sibling->n_known - 1)) : first;
    int32_t n_in_both = sibling || first == 0 ? MAX(n_counted - first_in_both, 0) : 0;
    demand->n_window_blocks += blocks_for(track->n_known) - first - n_in_both;
    demand->n_passing_blocks += MAX(first - MAX(track->window.first, n_counted), 0);
}

void claims_foresee(const struct claims *claims, const struct track *track, const struct track *sibling, bool searches,
                    struct demand *demand)
{
    const struct kv_store *store = claims->store;
    int32_t n_counted = searches && track->n_blocks == 0 ? count_found(claims, track) : count_held(claims, track);
    if (sibling && store->caches_prefixes)
        n_counted = MAX(n_counted, tracks_common_blocks(track, sibling));
    demand->n_blocks += MAX(blocks_for(track->n_known), track->n_blocks) - n_counted;
    if (annex_is_used(&store->windows.annex))
        foresee_window(store->windows.size, track, sibling, n_counted, demand);
    demand->n_tracks++;
    demand->n_sources +=
        track->state.source != BLOCK_NONE && !(sibling && sibling->state.source == track->state.source);
}

void claims_add(struct claims *claims, const struct track *track, const struct track *sibling)
{
    claims_foresee(claims, track, sibling, false, &claims->sum);
    for (int32_t i = 0; i < track->n_shared; i++)
        claims->counted_in[track->blocks[i]] = claims->n_sums;
}

/* A quarter of the slots is left for snapshots, or a busy server would have none. */
static bool has_room_for_states(const struct claims *claims, int64_t n_more)
{
    int32_t n_slots = claims->store->states.pool.n_blocks;
    int64_t n_for_snapshots = claims->store->caches_prefixes ? MAX(n_slots / 4, claims->sum.n_sources + n_more) : 0;
    return claims->sum.n_tracks + n_more + n_for_snapshots <= n_slots;
}

/* Each track in the sum is left a block to grow by. */
bool claims_have_room(const struct claims *claims, struct demand more)
{
    const struct kv_store *store = claims->store;
    const struct demand *sum = &claims->sum;
    int64_t n_passing = MIN(sum->n_passing_blocks + more.n_passing_blocks, blocks_for(claims->max_tokens));
    int64_t n_window_blocks = sum->n_window_blocks + more.n_window_blocks + n_passing + sum->n_tracks;
    return sum->n_blocks + more.n_blocks + sum->n_tracks <= store->pool.n_blocks &&
           (!annex_is_used(&store->windows.annex) || n_window_blocks <= store->windows.annex.pool.n_blocks) &&
           (!annex_is_used(&store->states) || has_room_for_states(claims, more.n_tracks));
}

static bool would_crowd(const struct block_pool *pool, int64_t n_claimed, int64_t n_more, int32_t n_parts)
{
    return n_more > pool->n_blocks / n_parts && n_claimed + n_more > pool->n_blocks / 2;
}

bool claims_would_crowd(const struct claims *claims, struct demand more, int32_t n_parts)
{
    return would_crowd(&claims->store->pool, claims->sum.n_blocks, more.n_blocks, n_parts) ||
           would_crowd(&claims->store->windows.annex.pool, claims->sum.n_window_blocks, more.n_window_blocks, n_parts);
}
