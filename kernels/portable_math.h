/* Elementary functions that give the same bits on every CPU and GPU, because they use only operations that IEEE 754
 * defines exactly. Compiles as C11 and as CUDA C++; the compiler must not contract (-ffp-contract=off, --fmad=false).
 * Seeded draws depend on these bits, so no constant or order of operations here may change. */
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

#ifdef __CUDACC__
#define PORTABLE static inline __host__ __device__
#else
#define PORTABLE static inline
#endif

PORTABLE uint32_t float_to_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

PORTABLE float float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* To nearest, ties to even. NaN stays NaN. */
PORTABLE uint16_t bfloat16_from_float(float value)
{
    uint32_t bits = float_to_bits(value);
    return (uint16_t)((value != value ? bits | 0x400000u : bits + 0x7fffu + (bits >> 16 & 1)) >> 16);
}

PORTABLE float bfloat16_to_float(uint16_t bits)
{
    return float_from_bits((uint32_t)bits << 16);
}

#define EXP_LOWEST (-87.0f) /* between these two, every result is a normal float */
#define EXP_HIGHEST 88.0f
#define EXP_ROUNDER 0x1.8000fep23f /* adding it leaves the nearest integer, plus the exponent bias, in the low bits */
#define EXP_LOG2_E 0x1.715476p0f
#define EXP_LN2_HIGH 0x1.62e43p-1f
#define EXP_LN2_LOW (-0x1.05c61p-29f)
/* 1 + r + C2 r^2 + ... + C6 r^6 is fitted to exp(r) for the least relative error over |r| <= ln(2) / 2. */
#define EXP_C2 0x1.fffffcp-2f
#define EXP_C3 0x1.555492p-3f
#define EXP_C4 0x1.5558f2p-5f
#define EXP_C5 0x1.123a14p-7f
#define EXP_C6 0x1.6a240ap-10f

/* Within 1 ulp. Exactly 1 at 0 and never above 1 below it; 0 below EXP_LOWEST and infinity above EXP_HIGHEST. */
PORTABLE float portable_exp(float x)
{
    if (x < EXP_LOWEST)
        return 0.0f;
    if (x > EXP_HIGHEST)
        return INFINITY;
    float rounded = fmaf(x, EXP_LOG2_E, EXP_ROUNDER);
    float n = rounded - EXP_ROUNDER;
    float r = fmaf(n, -EXP_LN2_LOW, fmaf(n, -EXP_LN2_HIGH, x));
    float sum = fmaf(EXP_C6, r, EXP_C5);
    sum = fmaf(sum, r, EXP_C4);
    sum = fmaf(sum, r, EXP_C3);
    sum = fmaf(sum, r, EXP_C2);
    sum = fmaf(sum, r, 1.0f);
    sum = fmaf(sum, r, 1.0f);
    return sum * float_from_bits(float_to_bits(rounded) << 23);
}

/* Relative error under 1e-15, and exactly 0 at 1. `x` must not be a subnormal double; no float is one. */
PORTABLE double portable_log_double(double x)
{
    if (x == 0.0)
        return -(double)INFINITY;
    if (!(x > 0.0))
        return (double)NAN;
    if (x == (double)INFINITY)
        return x;
    /* x = 2^exponent * m, with m between sqrt(1/2) and sqrt(2). */
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    int64_t exponent = (int64_t)((bits + 0x00095f619980c433u) >> 52) - 1023;
    bits -= (uint64_t)exponent << 52;
    double m;
    memcpy(&m, &bits, sizeof m);
    /* log(m) = 2 atanh(s) = 2 (s + s^3 / 3 + s^5 / 5 + ...) */
    double s = (m - 1.0) / (m + 1.0), z = s * s;
    double sum = fma(fma(fma(1.0 / 19, z, 1.0 / 17), z, 1.0 / 15), z, 1.0 / 13);
    sum = fma(fma(fma(sum, z, 1.0 / 11), z, 1.0 / 9), z, 1.0 / 7);
    sum = fma(fma(fma(sum, z, 1.0 / 5), z, 1.0 / 3), z, 1.0);
    return fma((double)exponent, 0x1.62e42fefa39efp-1, 2.0 * s * sum);
}

PORTABLE float portable_log(float x)
{
    return (float)portable_log_double((double)x);
}

/* x * sigmoid(gate). */
PORTABLE float portable_times_sigmoid(float x, float gate)
{
    return x / (1.0f + portable_exp(-gate));
}

PORTABLE float portable_silu(float x)
{
    return portable_times_sigmoid(x, x);
}

#define GELU_LINEAR 1.59576912f  /* 2 sqrt(2 / pi) */
#define GELU_CUBIC 0.0713548163f /* 0.044715 times that */

/* The tanh form, through (1 + tanh(u)) / 2 = sigmoid(2u), which does not cancel for negative x. */
PORTABLE float portable_gelu(float x)
{
    return portable_times_sigmoid(x, x * fmaf(x * x, GELU_CUBIC, GELU_LINEAR));
}

/* limit * tanh(x / limit), within 2e-7 of the limit. `slope` is 2 / limit. */
PORTABLE float portable_soft_cap(float x, float limit, float slope)
{
    return limit - (limit + limit) / (1.0f + portable_exp(x * slope));
}

/* log(1 + exp(x)). */
PORTABLE float portable_softplus(float x)
{
    return x > 20.0f ? x : (float)portable_log_double(1.0 + (double)portable_exp(x));
}

/* Within 1 ulp for |angle| up to 1e9. */
PORTABLE void portable_sincos(float angle, float *sine, float *cosine)
{
    double rounded = fma((double)angle, 0x1.45f306dc9c883p-1, 0x1.8p52);
    double quarter_turns = rounded - 0x1.8p52;
    double r = fma(quarter_turns, -0x1.1a62633145c07p-54, fma(quarter_turns, -0x1.921fb54442d18p0, (double)angle));
    /* Taylor series, for |r| <= pi / 4. */
    double z = r * r;
    double s = fma(fma(fma(-1.0 / 39916800, z, 1.0 / 362880), z, -1.0 / 5040), z, 1.0 / 120);
    s = fma(fma(s, z, -1.0 / 6), z, 1.0) * r;
    double c = fma(fma(fma(-1.0 / 3628800, z, 1.0 / 40320), z, -1.0 / 720), z, 1.0 / 24);
    c = fma(fma(c, z, -0.5), z, 1.0);

    uint64_t quadrant;
    memcpy(&quadrant, &rounded, sizeof quadrant);
    double sine_size = quadrant & 1 ? c : s, cosine_size = quadrant & 1 ? s : c;
    *sine = (float)(quadrant & 2 ? -sine_size : sine_size);
    *cosine = (float)((quadrant + 1) & 2 ? -cosine_size : cosine_size);
}
