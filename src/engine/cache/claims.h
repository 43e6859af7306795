/* Adds up the memory that some tracks need to reach their next draws, counting what they share once. It takes nothing,
 * so the scheduler can ask whether a job would fit if others gave way. Engine thread only. */
#pragma once

#include "engine/cache/kv_store.h"

struct demand {
    int64_t n_blocks, n_window_blocks, n_tracks;
    /* Held only on the way: the window blocks that a long prompt slides over, and the snapshots to resume from. */
    int64_t n_passing_blocks, n_sources;
};

struct claims {
    const struct kv_store *store;
    int32_t max_tokens;   /* in a step */
    uint64_t *counted_in; /* [n_blocks]: the last sum that counted each shared block */
    uint64_t n_sums;
    struct demand sum;
};

/* After a failure it must still be destroyed. */
bool claims_init(struct claims *claims, const struct kv_store *store, int32_t max_tokens);
void claims_destroy(struct claims *claims);

/* Begins a new sum. */
void claims_clear(struct claims *claims);

/* Adds to `demand` what the track would add to the sum. `sibling` is in the sum, or is NULL: the tokens that the two
 * begin with are computed once, whether or not they have been yet. Only if it `searches` does it look for other shared
 * blocks than those it holds. */
void claims_foresee(const struct claims *claims, const struct track *track, const struct track *sibling, bool searches,
                    struct demand *demand);
void claims_add(struct claims *claims, const struct track *track, const struct track *sibling);

/* Whether the pools hold `more` beside the sum, with enough to spare that it would not be preempted at once. */
bool claims_have_room(const struct claims *claims, struct demand more);
/* Whether, in some pool of blocks, `more` takes over one part in `n_parts` and brings the sum to over half. */
bool claims_would_crowd(const struct claims *claims, struct demand more, int32_t n_parts);
