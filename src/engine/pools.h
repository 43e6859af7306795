/* Splits the memory for caches among full blocks, window blocks and states. Plain arithmetic. */
#pragma once

#include "kernels/backend.h"

struct pool_needs {
    int32_t n_seats;     /* sequences that should be able to run at once */
    int32_t max_tokens;  /* in a step */
    int32_t max_context; /* positions of one sequence */
    int32_t n_blocks;    /* full ones, if the operator has said, and otherwise 0 */
};

/* Whatever job fits the full blocks alone also fits the window blocks. Fails if there is no room for one block and one
 * state, and says how much they need. */
bool pools_choose(struct cache_room room, struct pool_needs needs, struct pools *pools, struct error *error);
