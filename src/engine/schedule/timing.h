/* How long some piece of work takes, from its last few runs. One run that the machine held up does not count. */
#pragma once

#include "base/util.h"

enum { TIMING_SAMPLES = 3 };

struct timing {
    double seconds[TIMING_SAMPLES]; /* the newest first */
    int32_t n_samples;
};

static inline void timing_add(struct timing *timing, double seconds)
{
    memmove(timing->seconds + 1, timing->seconds, (TIMING_SAMPLES - 1) * sizeof *timing->seconds);
    timing->seconds[0] = seconds;
    timing->n_samples = MIN(timing->n_samples + 1, TIMING_SAMPLES);
}

/* The median, in which a missing sample is 0. So it is 0 until there are two. */
static inline double timing_estimate(const struct timing *timing)
{
    const double *seconds = timing->seconds;
    return MAX(MIN(seconds[0], seconds[1]), MIN(MAX(seconds[0], seconds[1]), seconds[2]));
}
