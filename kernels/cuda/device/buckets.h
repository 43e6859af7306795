/* A step's rows are padded up to the next bucket, so that graphs and matmul algorithms serve many steps each:
 * 8, 16, ... 64, then four sizes for each doubling, and from 1,024 on, where padding costs arithmetic, eight. */
#pragma once

#include <stdint.h>

static inline int32_t next_bucket_rows(int32_t rows)
{
    int32_t octave = 32;
    while (2 * octave <= rows)
        octave *= 2;
    return rows + octave / (octave < 1024 ? 4 : 8);
}

struct bucket {
    int32_t index, n_rows;
};

static inline struct bucket bucket_for(int32_t n_rows)
{
    struct bucket bucket = {0, next_bucket_rows(0)};
    while (bucket.n_rows < n_rows)
        bucket = (struct bucket){bucket.index + 1, next_bucket_rows(bucket.n_rows)};
    return bucket;
}
