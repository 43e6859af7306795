/* Keeps the pool and the prefix cache in step. A track's blocks are a run of shared ones and then its own:
 *
 *     | shared | shared | own | own |
 *     0                 n_shared    n_blocks
 *
 * A shared block is full, computed and in the prefix cache, and nobody writes to it again, so nothing is ever copied.
 * An own block has one reference, and becomes shared as soon as it is full and computed. */
#include "engine/cache/kv_store.h"

#include <stdlib.h>

int32_t tracks_common_blocks(const struct track *a, const struct track *b)
{
    int32_t end = 0;
    while (end + KV_BLOCK_TOKENS <= MIN(a->n_known, b->n_known) &&
           memcmp(a->tokens + end, b->tokens + end, KV_BLOCK_TOKENS * sizeof *a->tokens) == 0)
        end += KV_BLOCK_TOKENS;
    return end / KV_BLOCK_TOKENS;
}

bool kv_store_init(struct kv_store *store, int32_t n_blocks, bool caches_prefixes)
{
    *store = (struct kv_store){.caches_prefixes = caches_prefixes};
    return block_pool_init(&store->pool, n_blocks) && prefix_cache_init(&store->prefixes, n_blocks);
}

void kv_store_destroy(struct kv_store *store)
{
    prefix_cache_destroy(&store->prefixes);
    block_pool_destroy(&store->pool);
}

void kv_store_forget_all(struct kv_store *store)
{
    prefix_cache_clear(&store->prefixes);
    block_pool_free_cached(&store->pool);
}

/* Throughout, a track's "next" block is its first unshared one. */
static int32_t next_start(const struct track *track)
{
    return track->n_shared * KV_BLOCK_TOKENS;
}

static int32_t next_end(const struct track *track)
{
    return next_start(track) + KV_BLOCK_TOKENS;
}

static struct prefix_key next_key(const struct kv_store *store, const struct track *track)
{
    block_id parent = track->n_shared > 0 ? track->blocks[track->n_shared - 1] : BLOCK_NONE;
    return prefix_cache_key(&store->prefixes, parent, &track->scope, track->tokens + next_start(track));
}

static bool could_take_next(const struct kv_store *store, const struct track *track)
{
    return store->caches_prefixes && track->n_blocks == track->n_shared && next_end(track) <= track->n_known;
}

/* Fills in what the track's sheet lacks of its next block. False if `scores` will not do. */
static bool take_scores(struct track *track, const struct block_scores *scores)
{
    struct score_sheet *sheet = track->sheet;
    while (score_sheet_lacks(sheet, next_end(track))) {
        if (!scores || scores->width < sheet->width)
            return false;
        score_sheet_record(sheet, sheet->n_scored, &scores->score[sheet->n_scored - next_start(track)]);
    }
    return true;
}

void kv_store_catch_up(struct kv_store *store, struct track *track)
{
    while (could_take_next(store, track)) {
        struct prefix_key key = next_key(store, track);
        block_id hit = prefix_cache_find(&store->prefixes, &key);
        if (hit == BLOCK_NONE || !take_scores(track, store->prefixes.entry[hit].scores))
            break;
        block_pool_retain(&store->pool, hit);
        track->blocks[track->n_blocks++] = hit;
        track->n_shared++;
    }
    int32_t first_unknown = score_sheet_lacks(track->sheet, track->n_known) ? track->sheet->n_scored : track->n_known;
    int32_t resume = MIN(next_start(track), first_unknown - 1);
    if (resume > track->n_computed) {
        track->n_skipped += resume - track->n_computed;
        track->n_computed = resume;
    }
}

static bool scores_next(const struct track *track)
{
    return track->sheet && next_end(track) <= track->sheet->n_tokens;
}

bool kv_store_can_follow(const struct kv_store *store, const struct track *track, const struct track *leader)
{
    if (!could_take_next(store, track) || leader->n_shared != track->n_shared || next_end(leader) > leader->n_known)
        return false;
    if (score_sheet_lacks(track->sheet, next_end(track)) &&
        !(scores_next(leader) && leader->sheet->width >= track->sheet->width))
        return false;
    struct prefix_key wanted = next_key(store, track), coming = next_key(store, leader);
    return memcmp(&wanted, &coming, sizeof wanted) == 0;
}

bool kv_store_grow(struct kv_store *store, struct track *track, int32_t n_tokens)
{
    while (track->n_blocks < blocks_for(n_tokens)) {
        block_id id = block_pool_take(&store->pool);
        if (id == BLOCK_NONE)
            return false;
        prefix_cache_forget(&store->prefixes, id);
        track->blocks[track->n_blocks++] = id;
    }
    return true;
}

/* Scores are only a saving, so running out of memory here loses nothing. */
static void offer_scores(const struct track *track, struct prefix_entry *entry)
{
    if (!scores_next(track) || (entry->scores && entry->scores->width >= track->sheet->width))
        return;
    free(entry->scores);
    entry->scores = block_scores_create(track->sheet, next_start(track));
}

void kv_store_publish(struct kv_store *store, struct track *track)
{
    for (; store->caches_prefixes && next_end(track) <= track->n_computed; track->n_shared++) {
        block_id *own = &track->blocks[track->n_shared];
        struct prefix_key key = next_key(store, track);
        block_id twin = prefix_cache_find(&store->prefixes, &key);
        if (twin == BLOCK_NONE) {
            prefix_cache_insert(&store->prefixes, &key, *own);
        } else {
            /* The twin holds the same bits, and later blocks must name it as their parent. */
            block_pool_retain(&store->pool, twin);
            block_pool_release(&store->pool, *own, false);
            *own = twin;
        }
        offer_scores(track, &store->prefixes.entry[*own]);
    }
}

void kv_store_release(struct kv_store *store, struct track *track)
{
    /* From the tail, so that a block is evicted before the ones it depends on. */
    while (track->n_blocks > 0) {
        block_id id = track->blocks[--track->n_blocks];
        block_pool_release(&store->pool, id, prefix_cache_holds(&store->prefixes, id));
    }
    track->n_shared = track->n_computed = track->n_skipped = 0;
}
