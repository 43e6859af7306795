/* Adds up the memory that some tracks need to reach their next draws, counting what they share once. It takes nothing,
 * so the scheduler can ask whether a job would fit if others gave way. Engine thread only. */
#pragma once

#include "engine/cache/kv_store.h"

struct claims {
    const struct kv_store *store;
    uint64_t *counted_in; /* [n_blocks]: the last sum that counted each shared block */
    uint64_t n_sums;
    int64_t n_blocks;
};

/* After a failure it must still be destroyed. */
bool claims_init(struct claims *claims, const struct kv_store *store);
void claims_destroy(struct claims *claims);

/* Begins a new sum. */
void claims_clear(struct claims *claims);

/* What the track would add. `sibling` is in the sum, or is NULL: the tokens that the two begin with are computed once,
 * whether or not they have been yet. Only if it `searches` does it look for other shared blocks than those it holds. */
int64_t claims_foresee(const struct claims *claims, const struct track *track, const struct track *sibling,
                       bool searches);
void claims_add(struct claims *claims, const struct track *track, const struct track *sibling);
