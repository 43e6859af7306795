#include "sim/books.h"

#include <stdlib.h>

#include "support/unit.h"

struct references {
    int32_t *full, *window, *states;
};

static void count_track(const struct kv_store *store, const struct track *track, struct references references)
{
    for (int32_t i = 0; i < track->n_blocks; i++)
        references.full[track->blocks[i]]++;
    for (int32_t i = track->window.first; i < track->window.end; i++) {
        references.window[track->window.blocks[i]]++;
        assert_int_equal(store->windows.annex.block[track->window.blocks[i]],
                         i < track->window.n_shared ? track->blocks[i] : BLOCK_NONE);
    }
    if (track->window.end > 0) /* nothing is held long after it has fallen behind */
        assert_true(track->n_computed - track->window.first * KV_BLOCK_TOKENS <
                    store->windows.size + 2 * KV_BLOCK_TOKENS);
    const block_id slots[] = {track->state.own, track->state.source, track->state.snapshot};
    for (size_t i = 0; i < COUNT_OF(slots); i++)
        if (slots[i] != BLOCK_NONE)
            references.states[slots[i]]++;
}

/* `annex` is NULL for the pool of full blocks. */
static void check_pool(const struct kv_store *store, const struct annex *annex, const int32_t *references)
{
    const struct block_pool *pool = annex ? &annex->pool : &store->pool;
    int32_t n_held = 0, n_cached = 0, n_shared = 0;
    for (block_id id = 0; id < pool->n_blocks; id++) {
        bool is_shared = annex ? annex->block[id] != BLOCK_NONE : prefix_cache_holds(&store->prefixes, id);
        if (annex && is_shared)
            assert_true(annex->item[annex->block[id]] == id && prefix_cache_holds(&store->prefixes, annex->block[id]));
        assert_int_equal(block_pool_references(pool, id), references[id]);
        assert_true(references[id] <= 1 || is_shared);
        n_held += references[id] > 0;
        n_cached += references[id] == 0 && is_shared;
        n_shared += is_shared;
    }
    assert_int_equal(pool->n_cached, n_cached);
    assert_int_equal(block_pool_held(pool), n_held);
    assert_true(!annex || annex->n_attached == n_shared);
}

static struct references begin_count(struct pools pools)
{
    int32_t *counts = calloc((size_t)pools.n_blocks + (size_t)(pools.n_window_blocks + pools.n_states), sizeof *counts);
    return (struct references){
        .full = counts,
        .window = counts + pools.n_blocks,
        .states = counts + pools.n_blocks + pools.n_window_blocks,
    };
}

static void end_count(const struct kv_store *store, struct references references)
{
    check_pool(store, NULL, references.full);
    check_pool(store, &store->windows.annex, references.window);
    check_pool(store, &store->states, references.states);
    free(references.full);
}

void check_pools(const struct scheduler *scheduler)
{
    struct references references = begin_count(scheduler->limits.pools);
    for (const struct job *job = TAILQ_FIRST(&scheduler->seating.running); job; job = TAILQ_NEXT(job, link))
        for (int32_t t = 0; t < job->n_tracks; t++)
            count_track(&scheduler->store, &job->track[t], references);
    end_count(&scheduler->store, references);
}

void check_draft_pools(const struct drafter *drafter)
{
    struct references references = begin_count(drafter->setup.pools);
    for (const struct guesser *each = TAILQ_FIRST(&drafter->followed); each; each = TAILQ_NEXT(each, link)) {
        struct track track = each->track;
        track.n_computed -= MAX_DRAFT_TOKENS; /* hits are published only with its next step */
        count_track(&drafter->store, &track, references);
    }
    end_count(&drafter->store, references);
}

static void check_save(const struct kv_store *store, const struct step *step, const struct span *span,
                       const struct state_save *save)
{
    assert_in_range(save->n_tokens, 1, span->n_tokens);
    assert_int_equal(store->states.block[save->slot], BLOCK_NONE);
    for (const struct span *other = step->span; other < step->span + step->n_spans; other++) {
        assert_true(other == span || other->state != save->slot);
        for (const struct state_save *each = other->save; each < other->save + SPAN_MAX_SAVES; each++)
            assert_true(each == save || each->n_tokens == 0 || each->slot != save->slot);
    }
}

void check_writes(const struct kv_store *store, const struct step *step)
{
    for (int32_t i = 0; i < step->n_tokens; i++) {
        if (step->kv_slot[i] >= 0)
            assert_false(prefix_cache_holds(&store->prefixes, step->kv_slot[i] / KV_BLOCK_TOKENS));
        if (step->window_slot && step->window_slot[i] >= 0)
            assert_int_equal(store->windows.annex.block[step->window_slot[i] / KV_BLOCK_TOKENS], BLOCK_NONE);
    }
    for (const struct span *span = step->span; span < step->span + step->n_spans; span++)
        for (const struct state_save *save = span->save; save < span->save + SPAN_MAX_SAVES; save++)
            if (save->n_tokens > 0)
                check_save(store, step, span, save);
}
