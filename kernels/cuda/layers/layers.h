/* The kernels of every op but products and attention. In float32 each gives the bits of its twin in kernels/cpu. */
#pragma once

#include "kernels/cuda/device/coded.h"
#include "kernels/cuda/device/low_rank.h"
#include "kernels/routing.h"

#ifdef __cplusplus
extern "C" {
#endif

struct embed_args {
    struct device_weight tokens, positions;
    struct adapting adapting;
    int32_t tokens_weight, positions_weight; /* their numbers; the second is 0 if there is no such table */
    struct rows output;
    const int32_t *token, *position; /* [n_rows] */
    int32_t n_rows, width;
    float scale;
};
cudaError_t launch_embed(const struct embed_args *args, cudaStream_t stream);

/* The values of an op. The data of one that it lacks is NULL. */
struct operands {
    struct rows input, other, output;
    int32_t input_width, other_width, width;
    int32_t n_rows;
};

/* It may work in place. */
struct norm_args {
    struct rows input, output;
    const float *weight, *bias; /* the second may be NULL */
    int32_t n_rows, n_groups, group_width;
    int32_t weight_step; /* from one group's weights to the next's */
    int32_t subtract_mean;
    float epsilon;
};
cudaError_t launch_norm(const struct norm_args *args, cudaStream_t stream);

struct pointwise_args {
    struct operands operands;
    struct pointwise_op op;
    const float *factor; /* or NULL */
};
cudaError_t launch_pointwise(const struct pointwise_args *args, cudaStream_t stream);

struct combine_args {
    struct operands operands;
    struct combine_op op;
};
cudaError_t launch_combine(const struct combine_args *args, cudaStream_t stream);

struct join_args {
    struct operands operands;
    int32_t n_segments;
};
cudaError_t launch_join(const struct join_args *args, cudaStream_t stream);

struct route_args {
    struct operands operands;
    struct routing routing;
    uint16_t *experts; /* [n_rows][experts_stride]: gets the chosen numbers too, for a step that reports them */
    int32_t experts_stride;
};
cudaError_t launch_route(const struct route_args *args, cudaStream_t stream);

/* A step's spans, and where they keep one of the program's states. */
struct recurrence {
    const int32_t *n_spans;
    const struct span *span;
    const int32_t *span_of, *position; /* for each row; padding is in span -1 */
    float *states;                     /* [slot][slot_floats] */
    int32_t slot_floats;
    int32_t max_spans;
};

struct conv_args {
    struct operands operands;
    struct recurrence recurrence;
    struct conv_op op;
    const float *taps, *bias; /* the second may be NULL */
};
cudaError_t launch_conv(const struct conv_args *args, cudaStream_t stream);

struct scan_args {
    struct operands operands;
    struct recurrence recurrence;
    struct scan_op op;
    struct scan_columns columns;
    const float *rates, *step_bias, *skip; /* the last may be NULL */
};
cudaError_t launch_recurrent_scan(const struct scan_args *args, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
