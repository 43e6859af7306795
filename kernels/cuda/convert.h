#pragma once

#include "kernels/cuda/device/coded.h"

#ifdef __cplusplus
extern "C" {
#endif

struct convert_args {
    const void *lines; /* [n_lines][line_length] of `dtype` */
    struct rows output;
    int32_t dtype;
    int32_t first_line, n_lines, line_length;
    int32_t lines_are_columns; /* of the output; otherwise they are its rows */
    int32_t n_blocks;
};
cudaError_t launch_convert(const struct convert_args *args, cudaStream_t stream);

/* Fills a part that is to hold integers of 4 or 8 bits, with a bfloat16 scale for each ROUNDED_GROUP. */
struct rounding_args {
    struct rows floats; /* without padding */
    struct coded_part part;
};
cudaError_t launch_rounding(const struct rounding_args *args, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
