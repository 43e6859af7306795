/* One sequence, and what it holds of each kind of cache. Engine thread only. */
#pragma once

#include "engine/cache/experts.h"
#include "engine/cache/prefix.h"

/* `n_computed` chases `n_known`; when it arrives, a token is drawn. Boundary b lies before block b. */
struct track {
    int32_t *tokens; /* [n_known], and then any draft */
    int32_t n_prompt, n_known, n_computed;
    int32_t n_skipped; /* of the computed positions, those that came from the prefix cache */

    block_id *blocks; /* [n_blocks] */
    int32_t n_blocks;
    int32_t n_shared;  /* the leading blocks that are in the prefix cache, and so read-only */
    bool has_new_hits; /* it has found blocks there since it last computed */

    /* Window blocks go by the same indices, and it holds those from `first` up to `end`. */
    struct {
        block_id *blocks;
        int32_t first, n_shared, end;
    } window;

    /* Slots, or BLOCK_NONE. */
    struct {
        block_id own;    /* the state at `n_computed`, unless there is a `source` */
        block_id source; /* a snapshot at `n_computed`, until a step has read it */
        block_id snapshot;
        int32_t snapshot_end; /* the coming step saves the state after this many positions to `snapshot` */
    } state;

    /* By boundary: a later prompt is likely to resume there, so it is worth a snapshot, and so is the window before. */
    bool *is_landmark;

    struct cache_scope scope;
    struct score_sheet *sheet;    /* borrowed; NULL unless the prompt is to be scored */
    struct expert_sheet *experts; /* borrowed; NULL unless its owner sets it, before it first runs */
};

static inline int32_t blocks_for(int32_t n_tokens)
{
    return (int32_t)divide_up(n_tokens, KV_BLOCK_TOKENS);
}

/* After a failure it must still be destroyed. */
bool track_init(struct track *track, struct token_list prompt, int32_t max_new_tokens, const struct cache_scope *scope,
                struct score_sheet *sheet);
/* What a new track takes. Its room for output is untouched until a token is drawn, and each event pays for that. */
int64_t track_bytes(int32_t n_prompt_tokens);
/* Once it holds nothing. */
void track_destroy(struct track *track);

/* How many whole blocks of tokens the two begin with alike. */
int32_t tracks_common_blocks(const struct track *a, const struct track *b);

/* The boundary at which the track would like to resume, if its first `n_blocks` were in the prefix cache. */
int32_t track_landmark(const struct track *track, int32_t n_blocks);
