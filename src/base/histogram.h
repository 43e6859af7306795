/* Counts of durations. A zeroed histogram is empty. */
#pragma once

#include "base/util.h"

enum { HISTOGRAM_BOUNDS = 21 };

/* In seconds, ascending. */
extern const double histogram_bounds[HISTOGRAM_BOUNDS];

struct histogram {
    int64_t count[HISTOGRAM_BOUNDS + 1]; /* each duration is under the first bound that it does not exceed, or last */
    double sum;
};

void histogram_add(struct histogram *histogram, double seconds);
