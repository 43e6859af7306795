/* The sampler's inner loops, each over one tile of consecutive tokens. tiles.c is compiled once for each instruction
 * set. Inputs and outputs never overlap. */
#pragma once

#include "kernels/sample_math.h"

enum { TILE_TOKENS = 256, TILE_MASK_WORDS = TILE_TOKENS / 32 };

struct guidance {
    struct sample_normaliser conditional, unconditional;
    float scale;
};

struct tile_ops {
    uint32_t (*peak)(const float *tile); /* the largest key */
    uint64_t (*mass)(const float *tile, struct sample_curve curve);
    int32_t (*count)(const float *tile, float lowest); /* the logits of at least `lowest` */
    /* Lists those same tokens in id order, and returns how many. */
    int32_t (*gather)(const float *tile, float lowest, int32_t first_token, uint64_t *standings);
    /* Weighs a list of any length, and returns the total. */
    uint64_t (*weigh)(const uint64_t *standings, int32_t count, struct sample_curve curve, uint64_t *weights);

    void (*guide)(float *output, const float *tile, const float *negative_tile, const struct guidance *guidance);
    void (*add_bias)(float *tile, const float *bias, int32_t count);
    void (*mask)(float *tile, const uint32_t *words);
};

extern const struct tile_ops tile_ops_c, tile_ops_avx2, tile_ops_avx512, tile_ops_neon;
