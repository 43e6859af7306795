#pragma once

#include <time.h>

#include "base/util.h"

/* Monotonic, from an arbitrary start. */
static inline double clock_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static inline int64_t clock_ms(void)
{
    return (int64_t)(clock_seconds() * 1000);
}
