#pragma once

#include <stdint.h>
#include <stdlib.h>

enum { MAX_ROUNDS = 100, N_WARM_ROUNDS = 2 };

static inline int order_times(const void *left, const void *right)
{
    double difference = *(const double *)left - *(const double *)right;
    return (difference > 0) - (difference < 0);
}

/* Of the `n_rounds` times that follow the warm-up's. Sorts them. */
static inline double median_after_warm_up(double *seconds, int32_t n_rounds)
{
    qsort(seconds + N_WARM_ROUNDS, n_rounds, sizeof *seconds, order_times);
    return seconds[N_WARM_ROUNDS + n_rounds / 2];
}

/* 0 unless the text is a number from 1 to `most`. */
static inline int32_t parse_count(const char *text, int32_t most)
{
    char *end;
    long count = strtol(text, &end, 10);
    return *end || count < 1 || count > most ? 0 : (int32_t)count;
}
