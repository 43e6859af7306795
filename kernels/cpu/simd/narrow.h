/* Vectors from and to types of 8 and 16 bits, as quantized weights need them. The plain forms, which come last, define
 * them. No address needs alignment. */
#pragma once

#include "kernels/cpu/simd/vec.h"

/* An FP8 number's bits make a float16 that is this many times too small, subnormal ones included. */
#define E4M3_SHORTFALL 256.0f

#if defined(SIMD_AVX512) || defined(SIMD_AVX2)

ALWAYS_INLINE __m256i e4m3_to_halves(const void *from)
{
    __m256i extended = _mm256_cvtepi8_epi16(_mm_loadu_si128(from));
    return _mm256_and_si256(_mm256_slli_epi16(extended, 7), _mm256_set1_epi16((int16_t)0xbf80));
}

#endif

#if defined(SIMD_AVX512)

ALWAYS_INLINE ivec ivec_load_bytes(const void *from)
{
    return _mm512_cvtepu8_epi32(_mm_loadu_si128(from));
}

ALWAYS_INLINE ivec ivec_load_signed_bytes(const void *from)
{
    return _mm512_cvtepi8_epi32(_mm_loadu_si128(from));
}

ALWAYS_INLINE void ivec_store_bytes(void *to, ivec a)
{
    _mm_storeu_si128(to, _mm512_cvtepi32_epi8(a));
}

ALWAYS_INLINE vec vec_load_float16(const void *from)
{
    return _mm512_cvtph_ps(_mm256_loadu_si256(from));
}

ALWAYS_INLINE vec vec_load_short_e4m3(const void *from)
{
    return _mm512_cvtph_ps(e4m3_to_halves(from));
}

ALWAYS_INLINE ivec ivec_look_up(const uint8_t table[16], ivec nibbles)
{
    return _mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128((const void *)table)), nibbles);
}

#elif defined(SIMD_AVX2)

ALWAYS_INLINE ivec ivec_load_bytes(const void *from)
{
    return (ivec){_mm256_cvtepu8_epi32(_mm_loadl_epi64(from)),
                  _mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)((const char *)from + 8)))};
}

ALWAYS_INLINE ivec ivec_load_signed_bytes(const void *from)
{
    return (ivec){_mm256_cvtepi8_epi32(_mm_loadl_epi64(from)),
                  _mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)((const char *)from + 8)))};
}

ALWAYS_INLINE void ivec_store_bytes(void *to, ivec a)
{
    a = ivec_and(a, ivec_set(0xff));
    __m256i halves = _mm256_permute4x64_epi64(_mm256_packus_epi32(a.low, a.high), 0xd8);
    _mm_storeu_si128(to, _mm_packus_epi16(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1)));
}

ALWAYS_INLINE vec vec_load_float16(const void *from)
{
    const __m128i_u *eights = from;
    return (vec){_mm256_cvtph_ps(_mm_loadu_si128(eights)), _mm256_cvtph_ps(_mm_loadu_si128(eights + 1))};
}

ALWAYS_INLINE vec vec_load_short_e4m3(const void *from)
{
    __m256i halves = e4m3_to_halves(from);
    return (vec){_mm256_cvtph_ps(_mm256_castsi256_si128(halves)), _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1))};
}

ALWAYS_INLINE ivec ivec_look_up(const uint8_t table[16], ivec nibbles)
{
    __m256i both = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)table));
    return (ivec){_mm256_shuffle_epi8(both, nibbles.low), _mm256_shuffle_epi8(both, nibbles.high)};
}

#elif defined(SIMD_NEON)

ALWAYS_INLINE uint16x4_t quarter_of(uint16x8_t low, uint16x8_t high, int i)
{
    return i % 2 ? vget_high_u16(i < 2 ? low : high) : vget_low_u16(i < 2 ? low : high);
}

ALWAYS_INLINE int16x4_t signed_quarter(const void *from, int i)
{
    int8x16_t bytes = vld1q_s8(from);
    uint16x8_t low = vreinterpretq_u16_s16(vmovl_s8(vget_low_s8(bytes))),
               high = vreinterpretq_u16_s16(vmovl_high_s8(bytes));
    return vreinterpret_s16_u16(quarter_of(low, high, i));
}

ALWAYS_INLINE ivec ivec_load_bytes(const void *from)
{
    uint8x16_t bytes = vld1q_u8(from);
    RETURN_PARTS(ivec, vmovl_u16(quarter_of(vmovl_u8(vget_low_u8(bytes)), vmovl_high_u8(bytes), i)));
}

ALWAYS_INLINE ivec ivec_load_signed_bytes(const void *from)
{
    RETURN_PARTS(ivec, vreinterpretq_u32_s32(vmovl_s16(signed_quarter(from, i))));
}

ALWAYS_INLINE void ivec_store_bytes(void *to, ivec a)
{
    uint16x8_t low = vmovn_high_u32(vmovn_u32(a.part[0]), a.part[1]),
               high = vmovn_high_u32(vmovn_u32(a.part[2]), a.part[3]);
    vst1q_u8(to, vmovn_high_u16(vmovn_u16(low), high));
}

ALWAYS_INLINE vec vec_load_float16(const void *from)
{
    RETURN_PARTS(vec, vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8((const uint8_t *)from + i * sizeof(float16x4_t)))));
}

ALWAYS_INLINE vec vec_load_short_e4m3(const void *from)
{
    int16x4_t mask = vdup_n_s16((int16_t)0xbf80);
    RETURN_PARTS(vec, vcvt_f32_f16(vreinterpret_f16_s16(vand_s16(vshl_n_s16(signed_quarter(from, i), 7), mask))));
}

ALWAYS_INLINE ivec ivec_look_up(const uint8_t table[16], ivec nibbles)
{
    RETURN_PARTS(ivec, vreinterpretq_u32_u8(vqtbl1q_u8(vld1q_u8(table), vreinterpretq_u8_u32(nibbles.part[i]))));
}

#else

ALWAYS_INLINE ivec ivec_load_bytes(const void *from)
{
    ivec out;
    for (int i = 0; i < LANES; i++)
        out.lane[i] = ((const uint8_t *)from)[i];
    return out;
}

ALWAYS_INLINE ivec ivec_load_signed_bytes(const void *from)
{
    return ivec_shift_right_signed(ivec_shift_left(ivec_load_bytes(from), 24), 24);
}

/* The low byte of each lane. */
ALWAYS_INLINE void ivec_store_bytes(void *to, ivec a)
{
    for (int i = 0; i < LANES; i++)
        ((uint8_t *)to)[i] = (uint8_t)a.lane[i];
}

ALWAYS_INLINE vec widen_finite_halves(ivec halves)
{
    ivec size = ivec_and(halves, ivec_set(0x7fff));
    vec normal = vec_from_bits(ivec_add(ivec_shift_left(size, 13), ivec_set((127 - 15) << 23)));
    vec subnormal = vec_mul(vec_from_signed(size), vec_set(0x1p-24f));
    vec value = vec_select(ivec_less_signed(size, ivec_set(0x400)), subnormal, normal);
    return vec_from_bits(ivec_or(vec_to_bits(value), ivec_shift_left(ivec_xor(halves, size), 16)));
}

/* They must be finite. */
ALWAYS_INLINE vec vec_load_float16(const void *from)
{
    return widen_finite_halves(ivec_load_halves(from));
}

/* FP8 numbers, divided by E4M3_SHORTFALL. */
ALWAYS_INLINE vec vec_load_short_e4m3(const void *from)
{
    return widen_finite_halves(ivec_and(ivec_shift_left(ivec_load_signed_bytes(from), 7), ivec_set(0xbf80)));
}

/* Replaces each of the 64 bytes, which are below 16. */
ALWAYS_INLINE ivec ivec_look_up(const uint8_t table[16], ivec nibbles)
{
    uint8_t bytes[sizeof nibbles];
    ivec_store(bytes, nibbles);
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = table[bytes[i]];
    return ivec_load(bytes);
}

#endif
