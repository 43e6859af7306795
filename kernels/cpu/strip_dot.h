/* Dot products of quads of codes with four signed bytes, none -128, on each instruction set. For each column,
 *
 *     dot_finish(dot_add(... dot_add(dot_start(bias_of(a run's inputs)), quad 0, word 0) ...))
 *
 * is exactly the sum over the run of (code - centre) * input. The centre is 1 << (bits - 1); a sum that starts from
 * zeros instead has none, which only 4 bits allow.
 *
 * x86 without VNNI multiplies unsigned by signed bytes into 16-bit sums of two. Narrow codes leave so much room that a
 * whole run adds up in those 16 bits, at two instructions for 32 products: 16 * 16 * 127 and 8 * 32 * 127 both fit, and
 * what wraps around on the way comes back. Codes of 8 bits lend their signs to the inputs, and are summed in 32. */
#pragma once

#include "kernels/cpu/simd/vec.h"

#if (defined(SIMD_AVX512) && !defined(__AVX512VNNI__)) || defined(SIMD_AVX2)
#define DOTS_IN_PAIRS
#endif

/* What takes a centre of 8 out of the sums, from the totals of the inputs in bytes 0 and 1 of their words, and in bytes
 * 2 and 3. */
ALWAYS_INLINE uint32_t bias_of(int32_t low_total, int32_t high_total)
{
#ifdef DOTS_IN_PAIRS
    return (uint16_t)(-8 * low_total) | (uint32_t)(-8 * high_total) << 16;
#else
    return (uint32_t)(-8 * (low_total + high_total));
#endif
}

#if defined(SIMD_AVX512) && defined(__AVX512VNNI__)

enum { DOT_ROWS = 12 };

ALWAYS_INLINE ivec dot_start(uint32_t bias, int bits)
{
    return ivec_shift_left(ivec_set(bias), bits - 4);
}

ALWAYS_INLINE ivec dot_add(ivec sum, ivec codes, uint32_t word, bool is_wide)
{
    (void)is_wide;
    __asm__ volatile("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(codes), "v"(ivec_set(word))); /* as in vec_accumulate */
    return sum;
}

#elif defined(SIMD_AVX512)

enum { DOT_ROWS = 12 };

ALWAYS_INLINE ivec dot_start(uint32_t bias, int bits)
{
    return bits == 8 ? ivec_set(0) : _mm512_slli_epi16(ivec_set(bias), bits - 4);
}

ALWAYS_INLINE ivec add_pairs(ivec pairs)
{
    return _mm512_madd_epi16(pairs, _mm512_set1_epi16(1));
}

ALWAYS_INLINE ivec dot_add(ivec sum, ivec codes, uint32_t word, bool is_wide)
{
    ivec inputs = ivec_set(word), levels = ivec_xor(codes, ivec_set(0x80808080));
    if (is_wide) {
        inputs = _mm512_mask_sub_epi8(inputs, _mm512_movepi8_mask(levels), ivec_set(0), inputs);
        sum = ivec_add(sum, add_pairs(_mm512_maddubs_epi16(_mm512_abs_epi8(levels), inputs)));
    } else {
        sum = _mm512_add_epi16(sum, _mm512_maddubs_epi16(codes, inputs));
    }
    __asm__ volatile("" : "+v"(sum)); /* or the compiler regroups the additions, and runs out of registers */
    return sum;
}

#elif defined(SIMD_AVX2)

enum { DOT_ROWS = 6 };

ALWAYS_INLINE ivec dot_start(uint32_t bias, int bits)
{
    __m256i pairs = _mm256_set1_epi32((int32_t)bias);
    pairs = bits == 8 ? _mm256_setzero_si256() : bits == 4 ? pairs : _mm256_slli_epi16(pairs, bits - 4);
    return (ivec){pairs, pairs};
}

ALWAYS_INLINE ivec add_pairs(ivec pairs)
{
    return (ivec){_mm256_madd_epi16(pairs.low, _mm256_set1_epi16(1)),
                  _mm256_madd_epi16(pairs.high, _mm256_set1_epi16(1))};
}

ALWAYS_INLINE __m256i add_eight_dots(__m256i sum, __m256i codes, __m256i inputs, bool is_wide)
{
    if (is_wide) {
        __m256i levels = _mm256_xor_si256(codes, _mm256_set1_epi8(INT8_MIN));
        __m256i pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(levels), _mm256_sign_epi8(inputs, levels));
        sum = _mm256_add_epi32(sum, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
    } else {
        sum = _mm256_add_epi16(sum, _mm256_maddubs_epi16(codes, inputs));
    }
    __asm__ volatile("" : "+x"(sum)); /* or the compiler regroups the additions, and runs out of registers */
    return sum;
}

ALWAYS_INLINE ivec dot_add(ivec sum, ivec codes, uint32_t word, bool is_wide)
{
    __m256i inputs = _mm256_set1_epi32((int32_t)word);
    sum.low = add_eight_dots(sum.low, codes.low, inputs, is_wide);
    sum.high = add_eight_dots(sum.high, codes.high, inputs, is_wide);
    return sum;
}

#elif defined(SIMD_NEON)

enum { DOT_ROWS = 4 };

/* Both factors are signed here. Narrow codes are so as they stand, and wide ones once they are centred. */
ALWAYS_INLINE ivec dot_start(uint32_t bias, int bits)
{
    return ivec_set(bits == 8 ? 0 : bias << (bits - 4));
}

ALWAYS_INLINE ivec dot_add(ivec sum, ivec codes, uint32_t word, bool is_wide)
{
    ivec levels = is_wide ? ivec_xor(codes, ivec_set(0x80808080)) : codes;
    RETURN_PARTS(ivec, four_dots(sum.part[i], levels.part[i], word));
}

#else

/* The same steps as with VNNI, so that any machine tests that logic. */
enum { DOT_ROWS = 1 };

ALWAYS_INLINE ivec dot_start(uint32_t bias, int bits)
{
    return ivec_shift_left(ivec_set(bias), bits - 4);
}

ALWAYS_INLINE ivec dot_add(ivec sum, ivec codes, uint32_t word, bool is_wide)
{
    (void)is_wide;
    for (int shift = 0; shift < 32; shift += 8)
        for (int i = 0; i < LANES; i++)
            sum.lane[i] += (codes.lane[i] >> shift & 0xff) * (uint32_t)(int8_t)(word >> shift);
    return sum;
}

#endif

ALWAYS_INLINE ivec dot_finish(ivec sum, bool is_wide)
{
#ifdef DOTS_IN_PAIRS
    return is_wide ? sum : add_pairs(sum);
#else
    (void)is_wide;
    return sum;
#endif
}
