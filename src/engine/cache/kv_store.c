/* Keeps the pool and the prefix cache in step. A track's blocks are a run of shared ones and then its own:
 *
 *     | shared | shared | own | own |
 *     0                 n_shared    n_blocks
 *
 * A shared block is full, computed and in the prefix cache, and nobody writes to it again, so nothing is ever copied.
 * An own block has one reference, and becomes shared as soon as it is full and computed.
 *
 * These full blocks make the one chain of the prefix cache. Window blocks and snapshots hang on it, and may be missing
 * where it is whole. So a track takes all of the chain that it can find, and may then have to resume well before its
 * end. Where that happens, prompts part, and it leaves a landmark so that the next one need not. */
#include "engine/cache/kv_store.h"

#include <stdlib.h>

bool kv_store_init(struct kv_store *store, struct pools pools, int32_t window, bool caches_prefixes)
{
    *store = (struct kv_store){
        .caches_prefixes = caches_prefixes && (pools.n_states == 0 || pools.n_states >= LEAST_STATES_FOR_SNAPSHOTS),
    };
    return block_pool_init(&store->pool, pools.n_blocks) && prefix_cache_init(&store->prefixes, pools.n_blocks) &&
           windows_init(&store->windows, pools, window) && annex_init(&store->states, pools.n_states, pools.n_blocks);
}

void kv_store_destroy(struct kv_store *store)
{
    annex_destroy(&store->states);
    annex_destroy(&store->windows.annex);
    prefix_cache_destroy(&store->prefixes);
    block_pool_destroy(&store->pool);
}

static bool has_windows(const struct kv_store *store)
{
    return annex_is_used(&store->windows.annex);
}

static bool has_states(const struct kv_store *store)
{
    return annex_is_used(&store->states);
}

static void forget(struct kv_store *store, block_id id)
{
    annex_reconsider(&store->windows.annex, id, KEEP_NOT);
    annex_reconsider(&store->states, id, KEEP_NOT);
    prefix_cache_forget(&store->prefixes, id);
}

void kv_store_forget_all(struct kv_store *store)
{
    for (block_id id = 0; id < store->pool.n_blocks; id++)
        forget(store, id);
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
        if (!scores || scores->width < sheet->width || sheet->named)
            return false;
        score_sheet_record(sheet, sheet->n_scored, &scores->score[sheet->n_scored - next_start(track)]);
    }
    return true;
}

/* The same for its experts. */
static bool take_experts(struct track *track, const uint16_t *experts)
{
    if (experts)
        expert_sheet_record(track->experts, next_start(track), next_end(track), experts);
    return !expert_sheet_lacks(track->experts, next_end(track));
}

/* The last position up to `position` at which the track can resume, or else one that it has reached already. */
static int32_t find_resume(const struct kv_store *store, const struct track *track, int32_t position)
{
    while (position > track->n_computed) {
        int32_t usable = position;
        if (has_states(store) && !states_check(&store->states, track, position))
            usable = (position - 1) / KV_BLOCK_TOKENS * KV_BLOCK_TOKENS;
        else if (has_windows(store))
            usable = windows_check(&store->windows, track, position);
        if (usable == position)
            break;
        position = usable;
    }
    return position;
}

void kv_store_catch_up(struct kv_store *store, struct track *track)
{
    while (could_take_next(store, track)) {
        struct prefix_key key = next_key(store, track);
        block_id hit = prefix_cache_find(&store->prefixes, &key);
        if (hit == BLOCK_NONE || !take_scores(track, store->prefixes.entry[hit].scores) ||
            !take_experts(track, store->prefixes.entry[hit].experts))
            break;
        block_pool_retain(&store->pool, hit);
        track->blocks[track->n_blocks++] = hit;
        track->n_shared++;
        track->has_new_hits = true;
    }
    int32_t first_unknown = score_sheet_lacks(track->sheet, track->n_known) ? track->sheet->n_scored : track->n_known;
    int32_t resume = find_resume(store, track, MIN(next_start(track), first_unknown - 1));
    if (resume <= track->n_computed)
        return;
    if (has_windows(store))
        windows_resume(&store->windows, track, resume);
    if (has_states(store))
        states_resume(&store->states, track, resume);
    track->n_skipped += resume - track->n_computed;
    track->n_computed = resume;
}

static bool scores_next(const struct track *track)
{
    return score_sheet_covers(track->sheet, next_start(track));
}

/* Whether `track`, which lacks scores, will have those of their next block once `leader` has computed it. */
static bool passes_scores_on(const struct track *leader, const struct track *track)
{
    if (leader->sheet == track->sheet)
        return next_end(track) <= track->sheet->n_tokens;
    return scores_next(leader) && leader->sheet->width >= track->sheet->width && !track->sheet->named;
}

static bool is_making_next_block(const struct kv_store *store, const struct track *track, const struct track *leader)
{
    if (!could_take_next(store, track) || leader->n_shared != track->n_shared || next_end(leader) > leader->n_known)
        return false;
    if (score_sheet_lacks(track->sheet, next_end(track)) && !passes_scores_on(leader, track))
        return false;
    struct prefix_key wanted = next_key(store, track), coming = next_key(store, leader);
    return memcmp(&wanted, &coming, sizeof wanted) == 0;
}

/* Whether both have to compute a stretch of the chain again, for want of a snapshot or a window, and `leader` is no
 * further from its end. */
static bool is_crossing_same_gap(const struct track *track, const struct track *leader)
{
    int32_t boundary = track_landmark(track, track->n_shared);
    return track->n_computed <= leader->n_computed && leader->n_computed < boundary * KV_BLOCK_TOKENS &&
           boundary <= leader->n_shared && leader->blocks[boundary - 1] == track->blocks[boundary - 1];
}

bool kv_store_follow(const struct kv_store *store, const struct track *track, struct track *leader)
{
    if (!has_windows(store) && !has_states(store))
        return is_making_next_block(store, track, leader);
    if (is_making_next_block(store, track, leader))
        leader->is_landmark[track_landmark(track, tracks_common_blocks(track, leader))] = true;
    else if (is_crossing_same_gap(track, leader))
        leader->is_landmark[track_landmark(track, track->n_shared)] = true;
    else
        return false;
    return true;
}

int32_t kv_store_set_out(const struct kv_store *store, struct track *track)
{
    if (track->has_new_hits)
        track->is_landmark[track_landmark(track, track->n_shared)] = true;
    track->has_new_hits = false;
    bool takes_snapshots = has_states(store) && store->caches_prefixes;
    return (takes_snapshots ? states_reach(&store->states, track) : INT32_MAX) - track->n_computed;
}

int32_t kv_store_grow(struct kv_store *store, struct track *track, int32_t n_tokens)
{
    if (has_states(store) && !states_grow(&store->states, track))
        return 0;
    for (block_id id; track->n_blocks < blocks_for(n_tokens) && (id = block_pool_take(&store->pool)) != BLOCK_NONE;) {
        forget(store, id);
        track->blocks[track->n_blocks++] = id;
    }
    if (!has_windows(store))
        return track->n_blocks * KV_BLOCK_TOKENS;
    windows_grow(&store->windows, track, MIN(n_tokens, track->n_blocks * KV_BLOCK_TOKENS));
    return track->window.end * KV_BLOCK_TOKENS;
}

void kv_store_plan_snapshot(struct kv_store *store, struct track *track, int32_t end)
{
    if (has_states(store) && store->caches_prefixes)
        states_plan_snapshot(&store->states, track, end);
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
            block_pool_release(&store->pool, *own, KEEP_NOT);
            *own = twin;
        }
        struct prefix_entry *entry = &store->prefixes.entry[*own];
        offer_scores(track, entry);
        if (!entry->experts)
            entry->experts = expert_sheet_copy_block(track->experts, next_start(track));
    }
    if (has_windows(store))
        windows_publish(&store->windows, track);
    if (has_states(store))
        states_publish(&store->states, track);
}

void kv_store_release(struct kv_store *store, struct track *track)
{
    states_release(&store->states, track);
    windows_release(&store->windows, track);
    /* From the tail, so that a block is evicted before the ones it depends on. */
    while (track->n_blocks > 0) {
        block_id id = track->blocks[--track->n_blocks];
        block_pool_release(&store->pool, id, prefix_cache_holds(&store->prefixes, id) ? KEEP_WARM : KEEP_NOT);
    }
    track->n_shared = track->n_computed = track->n_skipped = 0;
}
