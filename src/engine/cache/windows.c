/* A track's window blocks slide along its full ones:
 *
 *     full     | shared | shared | shared | shared | own |
 *     window                     | shared | own    | own |
 *                              first   n_shared         end
 *
 * A block that falls behind stays cached until its room is needed. Most will never be asked for, and a long prompt has
 * enough of them to flush the pool, so they are kept cold, and only a few windows of them: a long sequence touches no
 * more of the pool's memory than a short one. Warm are those of the window before a landmark, and those
 * that a track holds when it ends. */
#include "engine/cache/windows.h"

enum { COLD_WINDOWS = 4 };

bool windows_init(struct windows *windows, struct pools pools, int32_t size)
{
    windows->size = size;
    if (!annex_init(&windows->annex, pools.n_window_blocks, pools.n_blocks))
        return false;
    windows->annex.pool.max_cold = COLD_WINDOWS * blocks_for(size);
    return true;
}

int32_t windows_check(const struct windows *windows, const struct track *track, int32_t position)
{
    for (int32_t i = blocks_for(position) - 1; i >= window_first_block(windows->size, position); i--)
        if (windows->annex.item[track->blocks[i]] == BLOCK_NONE)
            return i * KV_BLOCK_TOKENS;
    return position;
}

static bool is_before_landmark(const struct windows *windows, const struct track *track, int32_t index)
{
    for (int32_t boundary = index + 1; boundary <= track->n_shared; boundary++) {
        if (window_first_block(windows->size, boundary * KV_BLOCK_TOKENS) > index)
            return false;
        if (track->is_landmark[boundary])
            return true;
    }
    return false;
}

static void release_before(struct windows *windows, struct track *track, int32_t end)
{
    for (; track->window.first < end; track->window.first++) {
        bool is_warm = is_before_landmark(windows, track, track->window.first);
        annex_release(&windows->annex, track->window.blocks[track->window.first], is_warm ? KEEP_WARM : KEEP_COLD);
    }
}

void windows_resume(struct windows *windows, struct track *track, int32_t position)
{
    release_before(windows, track, track->window.end);
    track->window.first = window_first_block(windows->size, position);
    track->window.n_shared = track->window.end = blocks_for(position);
    for (int32_t i = track->window.first; i < track->window.end; i++) {
        track->window.blocks[i] = windows->annex.item[track->blocks[i]];
        block_pool_retain(&windows->annex.pool, track->window.blocks[i]);
    }
}

void windows_grow(struct windows *windows, struct track *track, int32_t n_tokens)
{
    for (block_id id; track->window.end < blocks_for(n_tokens) && (id = annex_take(&windows->annex)) != BLOCK_NONE;)
        track->window.blocks[track->window.end++] = id;
}

void windows_publish(struct windows *windows, struct track *track)
{
    for (; track->window.n_shared < MIN(track->n_shared, track->n_computed / KV_BLOCK_TOKENS);
         track->window.n_shared++) {
        block_id *own = &track->window.blocks[track->window.n_shared];
        *own = annex_share(&windows->annex, *own, track->blocks[track->window.n_shared]);
    }
    release_before(windows, track, window_first_block(windows->size, track->n_computed));
}

void windows_release(struct windows *windows, struct track *track)
{
    for (int32_t i = track->window.first; i < track->window.end; i++)
        annex_release(&windows->annex, track->window.blocks[i], KEEP_WARM);
    track->window.first = track->window.n_shared = track->window.end = 0;
}
