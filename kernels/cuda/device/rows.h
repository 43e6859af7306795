/* What the headers of all kernels share. Each `launch_` call only enqueues on its stream, every pointer in its
 * arguments is to device memory, and no result depends on the number of rows or on which row it is in. */
#pragma once

#include "kernels/cuda/device/status.h"

/* A matrix of float32 or bfloat16 on the device. Kernels move four elements at a time, so widths are multiples of 4. */
struct rows {
    void *data;
    int32_t stride; /* elements */
    int32_t is_bfloat16;
};

static inline size_t rows_element_size(struct rows rows)
{
    return rows.is_bfloat16 ? sizeof(uint16_t) : sizeof(float);
}

static inline size_t rows_bytes(struct rows rows, int64_t n_rows)
{
    return (size_t)n_rows * (size_t)rows.stride * rows_element_size(rows);
}

static inline struct rows rows_from(struct rows rows, int64_t first_row)
{
    rows.data = (char *)rows.data + rows_bytes(rows, first_row);
    return rows;
}
