#include "engine/cache/track.h"

#include <assert.h>
#include <stdlib.h>

/* How many of a prompt's last tokens a related one may not have: those that open a chat's reply, which its next turn
 * spells otherwise, or one of several answers to be scored. */
enum { LOOSE_TOKENS = 8 };

/* Where a prompt that shares `n_tokens` with this one can resume. It must compute a position to draw. To score the
 * first token of a block that is not cached, it must compute the position before. */
static int32_t boundary_within(const struct track *track, int32_t n_tokens)
{
    return MAX(track->sheet ? n_tokens / KV_BLOCK_TOKENS - 1 : (n_tokens - 1) / KV_BLOCK_TOKENS, 0);
}

int32_t track_landmark(const struct track *track, int32_t n_blocks)
{
    if (track->sheet)
        return boundary_within(track, MIN(n_blocks * KV_BLOCK_TOKENS, track->n_prompt));
    return MIN(n_blocks, boundary_within(track, track->n_prompt - LOOSE_TOKENS));
}

bool track_init(struct track *track, struct token_list prompt, int32_t max_new_tokens, const struct cache_scope *scope,
                struct score_sheet *sheet)
{
    assert(prompt.count > 0);
    int32_t capacity = prompt.count + max_new_tokens;
    size_t n_blocks = (size_t)blocks_for(capacity);
    *track = (struct track){
        .tokens = malloc((size_t)capacity * sizeof *track->tokens),
        .n_prompt = prompt.count,
        .n_known = prompt.count,
        .blocks = malloc(n_blocks * sizeof *track->blocks),
        .window.blocks = malloc(n_blocks * sizeof *track->window.blocks),
        .state = {.own = BLOCK_NONE, .source = BLOCK_NONE, .snapshot = BLOCK_NONE},
        .is_landmark = calloc(n_blocks + 1, sizeof *track->is_landmark),
        .scope = *scope,
        .sheet = sheet,
    };
    if (!track->tokens || !track->blocks || !track->window.blocks || !track->is_landmark)
        return false;
    memcpy(track->tokens, prompt.ids, (size_t)prompt.count * sizeof *track->tokens);
    track->is_landmark[boundary_within(track, prompt.count - LOOSE_TOKENS)] = true;
    track->is_landmark[track_landmark(track, blocks_for(prompt.count))] = true;
    return true;
}

int64_t track_bytes(int32_t n_prompt_tokens)
{
    int64_t per_block = 2 * sizeof(block_id) + sizeof(bool);
    return n_prompt_tokens * (int64_t)sizeof(int32_t) + blocks_for(n_prompt_tokens) * per_block;
}

void track_destroy(struct track *track)
{
    assert(track->n_blocks == 0);
    free(track->tokens);
    free(track->blocks);
    free(track->window.blocks);
    free(track->is_landmark);
}

int32_t tracks_common_blocks(const struct track *a, const struct track *b)
{
    int32_t end = 0;
    while (end + KV_BLOCK_TOKENS <= MIN(a->n_known, b->n_known) &&
           memcmp(a->tokens + end, b->tokens + end, KV_BLOCK_TOKENS * sizeof *a->tokens) == 0)
        end += KV_BLOCK_TOKENS;
    return end / KV_BLOCK_TOKENS;
}
