/* A transformer with seeded random weights, built on the seam alone. */
#pragma once

#include "tests/kernels/forward/rig.h"

enum toy_style {
    TOY_LLAMA, /* RMSNorm, RoPE, SwiGLU */
    TOY_QWEN,  /* the same, with QK-norm */
    TOY_GPT2,  /* LayerNorm, learnt positions, GELU, biases */
};

/* It lasts as long as the rig. The weights depend on the style, the shape and the precision, and on nothing else. */
const struct toy_model *toy_model_load(struct rig *rig, enum toy_style style);

forward_fn toy_forward;
