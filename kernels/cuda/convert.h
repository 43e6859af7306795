#pragma once

#include "kernels/cuda/device/rows.h"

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

#ifdef __cplusplus
}
#endif
