/* How much of long prompts a step may take while others draw. It has no clock: it is told how long steps took.
 *
 * Cost is counted in tokens at position 0. Attention makes a later one cost more. */
#pragma once

#include "engine/schedule/timing.h"
#include "kernels/program.h"
#include "kernels/step.h"

/* A zeroed one is ready, for a model whose tokens all cost the same. */
struct pace {
    double cost_per_position; /* what each position before a token adds to its cost */
    struct timing least_step; /* of a token or two, which waits on memory */
    struct timing unit;       /* seconds for each unit of cost, in a step that has a prompt */
};

double pace_cost_per_position(const struct program *program);

static inline double pace_token_cost(const struct pace *pace, int32_t position)
{
    return 1 + pace->cost_per_position * position;
}

void pace_record(struct pace *pace, const struct step *step, double seconds);
/* The cost that long prompts may add to a step, or 0 until steps of both kinds have been timed. */
double pace_allowance(const struct pace *pace);
