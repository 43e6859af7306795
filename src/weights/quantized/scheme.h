/* What config.json's `quantization_config` says of how the matrices are stored.
 *
 * It does not say which module has which scheme: the module's own tensors do, by their names, types and shapes. So
 * `ignore` lists and regex targets need no matching, which is as well, for they name modules as some release of
 * transformers held them, and not as the file does. */
#pragma once

#include "base/util.h"

enum quantization_method {
    METHOD_NONE,
    METHOD_COMPRESSED_TENSORS,
    METHOD_GPTQ,
    METHOD_AWQ,
    METHOD_FP8,
    METHOD_MXFP4,
};

enum { MAX_SCHEMES = 32, WHOLE_SIDE = INT32_MAX };

struct scheme {
    bool is_float; /* E2M1 or E4M3, and not integers */
    int32_t bits;
    int32_t block_outputs, group_inputs; /* that share a scale; either may be WHOLE_SIDE */
    bool has_zeros;
    bool is_reordered; /* a tensor gives each input's group */
    bool has_global_scale;
};

struct stored_quantization {
    enum quantization_method method;
    bool zeros_are_one_less; /* as in GPTQ's first format */
    int32_t n_schemes;
    struct scheme scheme[MAX_SCHEMES]; /* distinct */
};
