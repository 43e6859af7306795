/* Rotary position embeddings: their settings in config.json, and the frequencies that those give. */
#pragma once

#include "model/spec/keys.h"

enum rope_scaling { ROPE_NONE, ROPE_PLAIN, ROPE_LINEAR, ROPE_LLAMA3 };

struct rope {
    enum rope_scaling scaling;
    float theta;
    float factor;                                    /* unless plain */
    float low_factor, high_factor, original_context; /* Llama 3 */
};

/* From `rope_parameters`, or from the older `rope_theta` and `rope_scaling`. */
struct rope read_rope(struct keys keys, int32_t n_positions);

bool rope_equal(const struct rope *a, const struct rope *b);

/* Writes [head_dim / 2]. */
void rope_frequencies(const struct rope *rope, int32_t head_dim, float *frequencies);
