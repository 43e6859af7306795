/* The part of a stored tensor that a weight is made from. Checkpoints fuse matrices, interleave them and stack those of
 * experts, and a slice undoes that. */
#pragma once

#include "weights/tensor.h"

/* Runs of neighbours, evenly spaced: index i of the `count` is `first + i / run * period + i % run`. */
struct pick {
    int32_t first, count;
    int32_t run, period;
};

static inline struct pick pick_range(int32_t first, int32_t count)
{
    return (struct pick){first, count, .run = count, .period = count};
}

static inline struct pick pick_runs(int32_t first, int32_t run, int32_t period, int32_t n_runs)
{
    return (struct pick){first, run * n_runs, run, period};
}

/* An order that a converter has given to rows or columns. From `first` on, each [n_outer][n_inner] runs of `run`
 * neighbours are stored as [n_inner][n_outer]. A zeroed one changes nothing. */
struct shuffle {
    int32_t first;
    int32_t n_outer, n_inner, run;
};

/* Where index `wanted` is stored. */
static inline int32_t shuffle_index(struct shuffle shuffle, int32_t wanted)
{
    if (!shuffle.run || wanted < shuffle.first)
        return wanted;
    int32_t place = (wanted - shuffle.first) / shuffle.run % (shuffle.n_outer * shuffle.n_inner);
    return wanted + (place % shuffle.n_inner * shuffle.n_outer + place / shuffle.n_inner - place) * shuffle.run;
}

/* The tensor is [n_stacked][n_rows][n_columns], though it may have more or fewer dimensions of size 1. */
struct slice {
    const char *name;
    int32_t n_stacked, index; /* 0 and 0 for a tensor that is no stack */
    int32_t n_rows, n_columns;
    struct pick pick;   /* of the rows */
    bool picks_columns; /* instead */

    struct shuffle row_order, column_order; /* of what has been picked, which their periods must tile */
};

static inline int32_t slice_rows(const struct slice *slice)
{
    return slice->picks_columns ? slice->n_rows : slice->pick.count;
}

static inline int32_t slice_columns(const struct slice *slice)
{
    return slice->picks_columns ? slice->pick.count : slice->n_columns;
}

/* That the tensor has a type that we read, and the slice's shape. */
bool slice_check(const struct slice *slice, const struct stored_tensor *tensor, struct error *error);

/* The room that reading needs, which may be more than the result takes. */
size_t slice_room(const struct slice *slice, const struct stored_tensor *tensor);

/* Leaves [slice_rows][slice_columns] at the start of `room`, and gives a hash of what was read. For a tensor of
 * quantized blocks it cuts and orders whole rows alone. */
bool slice_read(const struct slice *slice, const struct stored_tensor *tensor, char *room, uint64_t *hash,
                struct error *error);
