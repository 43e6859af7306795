/* States come first, with up to half of the memory. Blocks of both kinds then come in equal numbers, as short sequences
 * use them, until every seat has its window; the rest goes to full blocks. If that leaves less than one whole context,
 * the windows give up as much as half for it. */
#include "engine/pools.h"

#include <inttypes.h>

#include "engine/cache/kv_store.h"
#include "engine/schedule/job.h"

enum {
    STATES_PER_SEAT = 3,                       /* its own, and snapshots near the ends of its prompt and of its reply */
    WINDOWS_PER_SEAT = 2,                      /* its own, and a cached one */
    MOST_BLOCKS = INT32_MAX / KV_BLOCK_TOKENS, /* slots are numbered in 32 bits */
};

/* How many things of `n_each` bytes fit. */
static int64_t count_in(int64_t n_bytes, int64_t n_each)
{
    return n_each == 0 ? MOST_BLOCKS : MIN(MAX(n_bytes, 0) / n_each, MOST_BLOCKS);
}

static int32_t choose_states(struct cache_room room, struct pool_needs needs)
{
    if (room.state_bytes == 0)
        return 0;
    int64_t pair_bytes = room.block_bytes + room.window_block_bytes;
    int64_t for_blocks = MIN(room.wise_bytes / 2, pair_bytes * needs.n_seats * blocks_for(needs.max_context));
    int64_t n_wise = MIN(count_in(room.wise_bytes - for_blocks, room.state_bytes), STATES_PER_SEAT * needs.n_seats);
    int64_t n_least = MIN(count_in(room.most_bytes / 2, room.state_bytes), LEAST_STATES_FOR_SNAPSHOTS);
    int64_t n_most = count_in(room.most_bytes - pair_bytes, room.state_bytes);
    return (int32_t)MAX(MIN(MAX(n_wise, n_least), n_most), 1);
}

static struct pools choose_blocks(struct cache_room room, struct pool_needs needs)
{
    int64_t n_in_context = blocks_for(needs.max_context);
    int64_t n_useful = MIN(needs.n_seats * n_in_context, MOST_BLOCKS);
    int64_t n_least = 0, n_windows = 0;
    if (room.window_block_bytes > 0) {
        n_least = window_most_blocks(room.window, JOB_MAX_TRACKS, needs.max_tokens);
        n_windows = window_most_blocks(room.window, WINDOWS_PER_SEAT * (int64_t)needs.n_seats, needs.max_tokens);
    }
    if (needs.n_blocks > 0)
        return (struct pools){.n_blocks = needs.n_blocks, .n_window_blocks = (int32_t)MIN(n_windows, needs.n_blocks)};

    int64_t pair_bytes = room.block_bytes + room.window_block_bytes;
    n_windows = MIN(MIN(n_windows, n_useful), count_in(room.wise_bytes, pair_bytes));
    int64_t n_beside_context = count_in(room.most_bytes - n_in_context * room.block_bytes, room.window_block_bytes);
    n_windows = MIN(n_windows, MAX(n_beside_context, n_windows / 2));
    n_windows = MAX(n_windows, MIN(n_least, count_in(room.most_bytes, pair_bytes)));

    int64_t window_bytes = n_windows * room.window_block_bytes;
    int64_t n_blocks = MAX(count_in(room.wise_bytes - window_bytes, room.block_bytes),
                           MIN(count_in(room.most_bytes - window_bytes, room.block_bytes), n_in_context));
    n_blocks = MIN(n_blocks, n_useful);
    if (n_windows < n_least) /* a job never holds more window blocks than full ones */
        n_blocks = MIN(n_blocks, n_windows);
    return (struct pools){.n_blocks = (int32_t)n_blocks, .n_window_blocks = (int32_t)MIN(n_windows, n_blocks)};
}

bool pools_choose(struct cache_room room, struct pool_needs needs, struct pools *pools, struct error *error)
{
    int64_t least_bytes = room.state_bytes + (needs.n_blocks > 0 ? 0 : room.block_bytes + room.window_block_bytes);
    room.most_bytes = MAX(room.most_bytes, 0);
    if (least_bytes > room.most_bytes)
        return fail_as(error, ERROR_SYSTEM, "%s needs %" PRId64 " MiB, and there are %" PRId64,
                       room.state_bytes > 0 ? "one sequence's recurrent state" : "one block",
                       divide_up(least_bytes, 1 << 20), room.most_bytes >> 20);
    int32_t n_states = choose_states(room, needs);
    room.wise_bytes -= n_states * room.state_bytes;
    room.most_bytes -= n_states * room.state_bytes;
    *pools = choose_blocks(room, needs);
    pools->n_states = n_states;
    return true;
}
