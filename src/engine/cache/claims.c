/* Whoever holds a shared block holds all that come before it, so the blocks of a track that are in the sum already are
 * a leading run. */
#include "engine/cache/claims.h"

#include <stdlib.h>

bool claims_init(struct claims *claims, const struct kv_store *store)
{
    *claims = (struct claims){.store = store, .counted_in = calloc((size_t)store->pool.n_blocks, sizeof(uint64_t))};
    return claims->counted_in != NULL;
}

void claims_destroy(struct claims *claims)
{
    free(claims->counted_in);
}

void claims_clear(struct claims *claims)
{
    claims->n_sums++;
    claims->n_blocks = 0;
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

int64_t claims_foresee(const struct claims *claims, const struct track *track, const struct track *sibling,
                       bool searches)
{
    int32_t n_counted = searches && track->n_blocks == 0 ? count_found(claims, track) : count_held(claims, track);
    if (sibling && claims->store->caches_prefixes)
        n_counted = MAX(n_counted, tracks_common_blocks(track, sibling));
    return MAX(blocks_for(track->n_known), track->n_blocks) - n_counted;
}

void claims_add(struct claims *claims, const struct track *track, const struct track *sibling)
{
    claims->n_blocks += claims_foresee(claims, track, sibling, false);
    for (int32_t i = 0; i < track->n_shared; i++)
        claims->counted_in[track->blocks[i]] = claims->n_sums;
}
