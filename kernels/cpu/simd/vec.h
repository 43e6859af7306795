/* Vectors of 16 logical lanes, whatever the hardware's width. A file that includes this is compiled once for each
 * entry of `cpu_variants` in meson.build, and every operation gives the same bits in each (NaN payloads aside).
 * plain.h defines what each operation means; the other headers in this folder match it. */
#pragma once

#include "base/util.h"
#include "kernels/portable_math.h"

enum { LANES = 16 };

/* Sanitizers guard every temporary struct, so with inlining and unrolling a kernel would take minutes to compile. */
#if defined(UNTUNED_BUILD) && !defined(SIMD_AVX512)
#define ALWAYS_INLINE static __attribute__((noinline, unused))
#else
#define ALWAYS_INLINE static inline __attribute__((always_inline))
#endif

/* VARIANT(name) is name_c, name_avx2 and so on: how a file that is compiled several times names what it exports. */
#define VARIANT(name) VARIANT_EXPAND(name, VARIANT_NAME)
#define VARIANT_EXPAND(name, suffix) VARIANT_PASTE(name, suffix)
#define VARIANT_PASTE(name, suffix) name##_##suffix

#if defined(SIMD_AVX512)
#include "kernels/cpu/simd/avx512.h"
#elif defined(SIMD_AVX2)
#include "kernels/cpu/simd/avx2.h"
#elif defined(SIMD_NEON)
#include "kernels/cpu/simd/neon.h"
#else
#include "kernels/cpu/simd/plain.h"
#endif

/* The first `count` lanes: none if it is negative, all from 16 up. */
ALWAYS_INLINE vmask vmask_first(int32_t count)
{
    return vmask_from_bits((1u << MIN(MAX(count, 0), LANES)) - 1);
}

/* portable_exp of lanes that are at most EXP_HIGHEST, or NaN. */
ALWAYS_INLINE vec vec_exp_bounded(vec x)
{
    vec rounded = vec_fma(x, vec_set(EXP_LOG2_E), vec_set(EXP_ROUNDER));
    vec n = vec_sub(rounded, vec_set(EXP_ROUNDER));
    vec r = vec_fma(n, vec_set(-EXP_LN2_LOW), vec_fma(n, vec_set(-EXP_LN2_HIGH), x));
    vec sum = vec_fma(vec_set(EXP_C6), r, vec_set(EXP_C5));
    sum = vec_fma(sum, r, vec_set(EXP_C4));
    sum = vec_fma(sum, r, vec_set(EXP_C3));
    sum = vec_fma(sum, r, vec_set(EXP_C2));
    sum = vec_fma(sum, r, vec_set(1.0f));
    sum = vec_fma(sum, r, vec_set(1.0f));
    vec power = vec_from_bits(ivec_shift_left(vec_to_bits(rounded), 23));
    return vec_select(vec_less(x, vec_set(EXP_LOWEST)), vec_set(0.0f), vec_mul(sum, power));
}

/* portable_exp of each lane. */
ALWAYS_INLINE vec vec_exp(vec x)
{
    return vec_select(vec_less(vec_set(EXP_HIGHEST), x), vec_set(INFINITY), vec_exp_bounded(x));
}

/* bfloat16_from_float of each lane, in the lane's low half. */
ALWAYS_INLINE ivec vec_to_bfloat16(vec x)
{
    ivec bits = vec_to_bits(x);
    ivec odd = ivec_and(ivec_shift_right(bits, 16), ivec_set(1));
    vec rounded = vec_from_bits(ivec_add(ivec_add(bits, ivec_set(0x7fff)), odd));
    vec quiet = vec_from_bits(ivec_or(bits, ivec_set(0x400000)));
    return ivec_shift_right(vec_to_bits(vec_select(vec_is_nan(x), quiet, rounded)), 16);
}
