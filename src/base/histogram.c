#include "base/histogram.h"

const double histogram_bounds[HISTOGRAM_BOUNDS] = {
    0.001, 0.0025, 0.005, 0.01, 0.015, 0.025, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 1, 2.5, 5, 10, 25, 50, 100, 250, 1000};

void histogram_add(struct histogram *histogram, double seconds)
{
    int32_t bucket = 0;
    while (bucket < HISTOGRAM_BOUNDS && seconds > histogram_bounds[bucket])
        bucket++;
    histogram->count[bucket]++;
    histogram->sum += seconds;
}
