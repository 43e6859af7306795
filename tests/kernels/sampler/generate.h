/* Seeded rows that mix every feature of the sampler, at ordinary and extreme values. Arrays live in the arena. */
#pragma once

#include "kernels/sampler/rig.h"

enum logit_shape {
    SHAPE_BELL,
    SHAPE_ZIPF, /* the best tokens crowd into the lowest ids, as in real vocabularies */
    SHAPE_NEARLY_FLAT,
    SHAPE_FLAT,
    SHAPE_TIED,   /* a few levels, both zeros among them */
    SHAPE_SPARSE, /* mostly minus infinity */
    SHAPE_LONE,
    SHAPE_COMB,   /* high at a fixed stride, which misleads an estimate from a subset */
    SHAPE_GROOVE, /* low at a fixed stride */
    SHAPE_WILD,   /* any finite float */
    SHAPE_COUNT,
};

float *generate_logits(uint64_t *seed, enum logit_shape shape, int32_t n_vocab, struct arena *arena);
/* It asks for at most n_vocab alternatives. Some of these rows fail. */
struct trial generate_trial(uint64_t *seed, int32_t n_vocab, struct arena *arena);
