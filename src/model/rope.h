/* Rotary position embeddings: the frequencies that each kind of scaling gives. */
#pragma once

#include <stdint.h>

enum rope_scaling { ROPE_PLAIN, ROPE_LINEAR, ROPE_LLAMA3 };

struct rope {
    enum rope_scaling scaling;
    float theta;
    float factor;                                    /* unless plain */
    float low_factor, high_factor, original_context; /* Llama 3 */
};

/* Writes [head_dim / 2]. */
void rope_frequencies(const struct rope *rope, int32_t head_dim, float *frequencies);
