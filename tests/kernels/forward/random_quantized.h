/* Random matrices in the forms that real formats have, with weights worked out here, apart from any decoder of ours. */
#pragma once

#include "kernels/quantized.h"
#include "tests/kernels/forward/rig.h"

struct quantized_type {
    const char *name;
    double file_bits; /* for each weight, in the format itself; 0 if the type is allowed to take more */
    struct quantized_form form;
    bool is_scattered; /* it has a `group_of`, which depends only on the width */
};

extern const struct quantized_type quantized_types[];
extern const int n_quantized_types;

/* NULL if there is none. */
const struct quantized_type *quantized_type_named(const char *name);

/* It lasts until `rig_close`. Unless `values` is NULL, it gets the weights, [n_outputs][n_inputs]. */
struct host_tensor random_quantized(struct rig *rig, const struct quantized_type *type, int32_t n_outputs,
                                    int32_t n_inputs, float *values);

/* Replaces a weight, if it is a matrix, by a random one of this type. Returns the bytes that it takes. */
int64_t rig_load_quantized(struct rig *rig, int32_t weight, const struct quantized_type *type);
