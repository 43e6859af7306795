/* A state cannot be wound back, so a prompt can resume only where a snapshot was taken, and each is as large as
 * thousands of tokens of KV. They are taken at a track's landmarks, and at the end of its reply. Nobody knows which
 * boundary that will be, so a snapshot rolls along: each new one makes the one before it cold, and frees the one before
 * that. A preempted track resumes from it too.
 *
 * Nothing is copied. A span reads a snapshot and saves to the track's own slot, which is all that a fork takes. */
#include "engine/cache/states.h"

static block_id snapshot_at(const struct annex *states, const struct track *track, int32_t boundary)
{
    return boundary <= track->n_shared ? states->item[track->blocks[boundary - 1]] : BLOCK_NONE;
}

static void let_go(struct annex *states, block_id *slot)
{
    if (*slot != BLOCK_NONE)
        annex_release(states, *slot, KEEP_WARM);
    *slot = BLOCK_NONE;
}

bool states_check(const struct annex *states, const struct track *track, int32_t position)
{
    return position % KV_BLOCK_TOKENS == 0 && snapshot_at(states, track, position / KV_BLOCK_TOKENS) != BLOCK_NONE;
}

void states_resume(struct annex *states, struct track *track, int32_t position)
{
    let_go(states, &track->state.source);
    track->state.source = snapshot_at(states, track, position / KV_BLOCK_TOKENS);
    block_pool_retain(&states->pool, track->state.source);
}

bool states_grow(struct annex *states, struct track *track)
{
    if (track->state.own == BLOCK_NONE)
        track->state.own = annex_take(states);
    return track->state.own != BLOCK_NONE;
}

static bool is_in_reply(const struct track *track, int32_t boundary)
{
    return boundary * KV_BLOCK_TOKENS > track->n_prompt;
}

/* The position of the first boundary after `position` that lacks a snapshot and is worth one, or INT32_MAX. */
static int32_t next_wanted(const struct annex *states, const struct track *track, int32_t position)
{
    int32_t last = track->n_known / KV_BLOCK_TOKENS;
    for (int32_t boundary = position / KV_BLOCK_TOKENS + 1; boundary <= last; boundary++) {
        bool is_worth_it = track->is_landmark[boundary] || (boundary == last && is_in_reply(track, boundary));
        if (is_worth_it && snapshot_at(states, track, boundary) == BLOCK_NONE)
            return boundary * KV_BLOCK_TOKENS;
    }
    return INT32_MAX;
}

int32_t states_reach(const struct annex *states, const struct track *track)
{
    return next_wanted(states, track, next_wanted(states, track, track->n_computed)) - 1;
}

static void retire_rolling(struct annex *states, const struct track *track, int32_t boundary, enum keep keep)
{
    if (is_in_reply(track, boundary) && !track->is_landmark[boundary] && boundary <= track->n_shared)
        annex_reconsider(states, track->blocks[boundary - 1], keep);
}

void states_plan_snapshot(struct annex *states, struct track *track, int32_t end)
{
    int32_t wanted = next_wanted(states, track, track->n_computed);
    if (wanted > end)
        return;
    retire_rolling(states, track, wanted / KV_BLOCK_TOKENS - 2, KEEP_NOT);
    retire_rolling(states, track, wanted / KV_BLOCK_TOKENS - 1, KEEP_COLD);
    track->state.snapshot = annex_take(states);
    track->state.snapshot_end = wanted;
}

void states_publish(struct annex *states, struct track *track)
{
    let_go(states, &track->state.source);
    block_id *snapshot = &track->state.snapshot;
    if (*snapshot != BLOCK_NONE)
        *snapshot = annex_share(states, *snapshot, track->blocks[track->state.snapshot_end / KV_BLOCK_TOKENS - 1]);
    let_go(states, snapshot);
}

void states_release(struct annex *states, struct track *track)
{
    let_go(states, &track->state.snapshot);
    let_go(states, &track->state.source);
    let_go(states, &track->state.own);
}
