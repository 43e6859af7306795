/* The KV of layers that attend only to the last `size` positions. Engine thread only. */
#pragma once

#include "engine/cache/annex.h"
#include "engine/cache/track.h"

struct windows {
    struct annex annex;
    int32_t size;
};

/* Its annex must be destroyed, even after a failure. */
bool windows_init(struct windows *windows, struct pools pools, int32_t size);

/* The first block that a track holds at a position: that of the window of its block's start, since that is where a
 * later prompt would resume. */
static inline int32_t window_first_block(int32_t size, int32_t position)
{
    return MAX(position / KV_BLOCK_TOKENS * KV_BLOCK_TOKENS - size + 1, 0) / KV_BLOCK_TOKENS;
}

/* The most that `n_tracks` hold while a step gives them `n_tokens` together. */
static inline int64_t window_most_blocks(int32_t size, int64_t n_tracks, int32_t n_tokens)
{
    return n_tracks * (blocks_for(size) + 2) + blocks_for(n_tokens);
}

/* `position` lies in the track's shared blocks, or at their end. Returns it if all of its window is cached, and
 * otherwise the start of the last block that is missing. */
int32_t windows_check(const struct windows *windows, const struct track *track, int32_t position);
/* Exchanges the track's blocks for those of such a position. */
void windows_resume(struct windows *windows, struct track *track, int32_t position);

/* On running out it keeps those that it got. */
void windows_grow(struct windows *windows, struct track *track, int32_t n_tokens);
/* Shares the blocks that are computed, and gives back those that have fallen behind. */
void windows_publish(struct windows *windows, struct track *track);
void windows_release(struct windows *windows, struct track *track);
