/* An adapter has a *turn* for as long as a request that has begun uses it. The free turns go to the other requests, in
 * their order. Once one of those is left without, none after it may join the turn that has lasted longest. So that turn
 * ends however popular its adapter is, and no request starves, while the other turns keep the batch full. */
#include "engine/schedule/turns.h"

#include <stdlib.h>

bool turns_init(struct turns *turns, int32_t max_adapters)
{
    *turns = (struct turns){.turn = calloc(MAX(max_adapters, 1), sizeof *turns->turn), .most = max_adapters};
    return turns->turn != NULL;
}

void turns_destroy(struct turns *turns)
{
    free(turns->turn);
}

/* `count` if it has none. */
static int32_t find_turn(const struct turns *turns, const struct adapter_weights *adapter)
{
    int32_t i = 0;
    while (i < turns->count && turns->turn[i].adapter != adapter)
        i++;
    return i;
}

static void end_idle_turns(struct turns *turns, const struct job_group *first)
{
    for (const struct job_group *group = first; group; group = TAILQ_NEXT(group, link))
        if (group->adapter && group->has_begun)
            turns->turn[find_turn(turns, group->adapter)].is_in_use = true;
    int32_t n_kept = 0;
    for (int32_t i = 0; i < turns->count; i++)
        if (turns->turn[i].is_in_use)
            turns->turn[n_kept++] = (struct turn){.adapter = turns->turn[i].adapter};
    turns->count = n_kept;
}

void turns_deal(struct turns *turns, struct job_group *first)
{
    if (turns->most == 0)
        return;
    end_idle_turns(turns, first);
    bool one_is_left_out = false;
    for (struct job_group *group = first; group; group = TAILQ_NEXT(group, link)) {
        group->is_held = group->awaits_adapter;
        if (!group->adapter || group->has_begun)
            continue;
        int32_t turn = find_turn(turns, group->adapter);
        if (turn == turns->count && turn < turns->most)
            turns->turn[turns->count++] = (struct turn){.adapter = group->adapter};
        group->is_held = turn == turns->most || (turn == 0 && one_is_left_out);
        one_is_left_out |= group->is_held;
    }
}
