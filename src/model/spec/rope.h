/* Rotary position embeddings: their settings in config.json, and the frequencies that those give. None depends on the
 * length that a sequence reaches, so dynamic scaling is refused, and LongRoPE's factors are chosen once. */
#pragma once

#include "base/arena.h"
#include "model/spec/keys.h"

enum rope_scaling { ROPE_NONE, ROPE_PLAIN, ROPE_LINEAR, ROPE_LLAMA3, ROPE_YARN, ROPE_LONG, ROPE_PROPORTIONAL };

struct rope {
    enum rope_scaling scaling;
    int32_t width; /* the elements of a head that it takes */
    bool is_interleaved;
    float amplitude;
    float theta;
    float factor;           /* unless plain */
    float original_context; /* Llama 3, YaRN and LongRoPE */
    float low, high;        /* where the blend starts and ends: in turns for Llama 3, and in pairs for YaRN */
    float score_factor;     /* YaRN's `mscale_all_dim`, as a factor that only latent attention applies to its scores */
    int32_t n_turning;      /* proportional: the pairs after these stand still */
    const float *divisors;  /* LongRoPE: [width / 2] */
};

struct rope_request {
    int32_t head_dim;
    int32_t n_positions;   /* as config.json gives them */
    int32_t asked_context; /* by the operator, or 0 */
    struct arena *arena;

    /* For a family whose kinds of layer differ. */
    const char *layer_type; /* its key in `rope_parameters` */
    const char *theta_key;  /* the older key of its base, or NULL where all layers had the same */
    bool is_unscaled;       /* the older `rope_scaling` is not for it */
};

/* From `rope_parameters`, or from the older `rope_theta` and `rope_scaling`. Only a family with a default for
 * `partial_rotary_factor` may leave a part of each head alone. */
struct rope read_rope(struct keys keys, struct rope_request request);

/* The object that holds the settings, for a family that keeps more there. */
struct keys rope_keys(struct keys keys);

bool rope_equal(const struct rope *a, const struct rope *b);

/* Writes [width / 2]. */
void rope_frequencies(const struct rope *rope, float *frequencies);
