/* The sampler's arithmetic, compiled as both C and CUDA C++ so that every device draws the same token. Users rely on
 * the mapping from logits, parameters and seed to a token: no formula here may ever change. That is why weights
 * have an exp of their own, apart from that of the forward pass, which may be tuned.
 *
 * Every operation is correctly rounded, with subnormals and without contraction. Every sum is of integers. */
#pragma once

#include <float.h>

#include <Random123/philox.h>

#include "kernels/portable_math.h"
#include "kernels/step.h"

/* The best token weighs 2^40, so a row's total fits 63 bits. */
enum { SAMPLE_WEIGHT_BITS = 40, SAMPLE_MAX_VOCAB = 1 << 23 };

/* Ranking */

/* Keys order as logits do. Minus infinity is 0, both zeros share a key, and every NaN is above plus infinity. */
#define SAMPLE_KEY_ZERO 0x7f800000u
#define SAMPLE_KEY_INFINITY 0xff000000u

PORTABLE uint32_t sample_key(float logit)
{
    uint32_t bits = float_to_bits(logit);
    return (int32_t)bits < 0 ? 0xff800000u - bits : SAMPLE_KEY_ZERO + bits;
}

PORTABLE float sample_key_logit(uint32_t key)
{
    return float_from_bits(key < SAMPLE_KEY_ZERO ? 0xff800000u - key : key - SAMPLE_KEY_ZERO);
}

/* A standing is a token and its logit in one number. The better token has the larger one, and no two are equal. */
PORTABLE uint64_t sample_standing(uint32_t key, int32_t token)
{
    return (uint64_t)key << 32 | (uint32_t)~token;
}

PORTABLE int32_t sample_standing_token(uint64_t standing)
{
    return (int32_t)(~(uint32_t)standing);
}

PORTABLE float sample_standing_logit(uint64_t standing)
{
    return sample_key_logit((uint32_t)(standing >> 32));
}

/* Weights */

/* Turns a row's logits into weights. Gaps are halved, so that none overflows. */
struct sample_curve {
    float minus_half_largest;
    float scale; /* 2 log2(e) / temperature: finite and above zero for every normal temperature */
};

PORTABLE struct sample_curve sample_curve_for(float largest, float temperature)
{
    struct sample_curve curve = {-0.5f * largest, (float)(0x1.71547652b82fep+1 / (double)temperature)};
    return curve;
}

/* 2^40 × exp((logit − largest) / temperature), or 0.5 if that is more. The polynomial is within 7e-8 of 2^fraction, and
 * runs from exactly 1 to exactly 2 with positive coefficients: a larger logit never weighs less. */
PORTABLE float sample_unrounded_weight(float logit, struct sample_curve curve)
{
    const float lowest = -(float)(SAMPLE_WEIGHT_BITS + 1);
    float exponent = fmaf(logit, 0.5f, curve.minus_half_largest) * curve.scale;
    exponent = exponent > lowest ? exponent : lowest;
    float whole = floorf(exponent);
    float fraction = exponent - whole;
    float power = fmaf(0x1.c765a6p-13f, fraction, 0x1.46215p-10f);
    power = fmaf(power, fraction, 0x1.3d217cp-7f);
    power = fmaf(power, fraction, 0x1.c686b4p-5f);
    power = fmaf(power, fraction, 0x1.ebfd74p-3f);
    power = fmaf(power, fraction, 0x1.62e42ap-1f);
    power = fmaf(power, fraction, 1.0f);
    return float_from_bits(float_to_bits(power) + ((uint32_t)((int32_t)whole + SAMPLE_WEIGHT_BITS) << 23));
}

PORTABLE uint64_t sample_weight(float logit, struct sample_curve curve)
{
    return (uint64_t)sample_unrounded_weight(logit, curve);
}

/* The lowest key whose logit weighs at least `weight`, which is 1 to 2^40. */
PORTABLE uint32_t sample_lowest_key(uint64_t weight, uint32_t largest_key, struct sample_curve curve)
{
    uint32_t too_light = 0, heavy_enough = largest_key;
    while (heavy_enough - too_light > 1) {
        uint32_t middle = too_light + (heavy_enough - too_light) / 2;
        if (sample_weight(sample_key_logit(middle), curve) >= weight)
            heavy_enough = middle;
        else
            too_light = middle;
    }
    return heavy_enough;
}

/* Logprobs */

/* The nearest finite float. */
PORTABLE float sample_saturate(float value)
{
    value = value < FLT_MAX ? value : FLT_MAX;
    return value > -FLT_MAX ? value : -FLT_MAX;
}

/* What turns a row's logits into logprobs. */
struct sample_normaliser {
    double largest, temperature, log_total;
};

PORTABLE struct sample_normaliser sample_normaliser_for(float largest, float temperature, uint64_t total)
{
    struct sample_normaliser normaliser = {largest, temperature, portable_log_double((double)total * 0x1p-40)};
    return normaliser;
}

/* Minus infinity only for a logit of minus infinity, and never −0. */
PORTABLE float sample_logprob(float logit, struct sample_normaliser normaliser)
{
    double logprob = (logit - normaliser.largest) / normaliser.temperature - normaliser.log_total;
    return logit == -INFINITY ? logit : sample_saturate((float)logprob) + 0.0f;
}

/* Edits. Each keeps a finite logit finite, and leaves minus infinity alone. */

/* Both normalisers are for temperature 1. What the negative branch rules out has no contrast to scale. */
PORTABLE float sample_guide(float logit, struct sample_normaliser normaliser, float negative_logit,
                            struct sample_normaliser negative_normaliser, float cfg_scale)
{
    double conditional = (logit - normaliser.largest) - normaliser.log_total;
    double unconditional = (negative_logit - negative_normaliser.largest) - negative_normaliser.log_total;
    float guided = (float)(unconditional + cfg_scale * (conditional - unconditional));
    float unguided = (float)conditional;
    float result = sample_saturate(negative_logit == -INFINITY ? unguided : guided);
    return logit == -INFINITY ? logit : result;
}

/* A dense bias is a plain float addition just before this. No bias or count is large enough to overflow a sum. */
PORTABLE float sample_edit(float logit, const struct token_edit *edit, const struct sample_knobs *knobs)
{
    if (logit == -INFINITY)
        return logit;
    logit += edit->bias;
    if (edit->seen)
        logit = sample_saturate(logit > 0.0f ? logit / knobs->repetition_penalty : logit * knobs->repetition_penalty);
    if (edit->output_count > 0)
        logit = (logit - knobs->frequency_penalty * (float)edit->output_count) - knobs->presence_penalty;
    return logit;
}

/* Filters */

/* The mass that top-p must reach: ceil(top_p × total), and at least 1. For top_p below 1. The fixed-point share is
 * inexact only under 2^-41, where the best token is enough either way. */
PORTABLE uint64_t sample_top_p_mass(float top_p, uint64_t total)
{
    uint64_t share = (uint64_t)(top_p * 0x1p64f);
    uint64_t mass = (uint64_t)(((unsigned __int128)share * total + UINT64_MAX) >> 64);
    return mass > 0 ? mass : 1;
}

/* The least weight that min-p keeps: ceil(min_p × 2^40). */
PORTABLE uint64_t sample_min_p_weight(float min_p)
{
    return (uint64_t)ceilf(min_p * 0x1p40f);
}

/* The draw */

PORTABLE uint64_t sample_random_bits(uint64_t seed, uint32_t choice, uint32_t position)
{
    philox4x32_ctr_t counter = {{position, choice, 0, 0}};
    philox4x32_key_t key = {{(uint32_t)seed, (uint32_t)(seed >> 32)}};
    philox4x32_ctr_t words = philox4x32_R(10, counter, key);
    return (uint64_t)words.v[1] << 32 | words.v[0];
}

/* Below `total`. The drawn token is the first, in id order, whose running sum exceeds it. */
PORTABLE uint64_t sample_ticket(uint64_t seed, uint32_t choice, uint32_t position, uint64_t total)
{
    return (uint64_t)((unsigned __int128)sample_random_bits(seed, choice, position) * total >> 64);
}
