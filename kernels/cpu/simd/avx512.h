/* The vector operations on AVX-512 (F, BW, DQ and VL). Include vec.h, not this. */
#pragma once

#include <immintrin.h>

typedef __m512 vec;
typedef __m512i ivec;
typedef __mmask16 vmask;

ALWAYS_INLINE vec vec_set(float value)
{
    return _mm512_set1_ps(value);
}

ALWAYS_INLINE vec vec_load(const float *from)
{
    return _mm512_loadu_ps(from);
}

ALWAYS_INLINE void vec_store(float *to, vec a)
{
    _mm512_storeu_ps(to, a);
}

ALWAYS_INLINE vec vec_add(vec a, vec b)
{
    return _mm512_add_ps(a, b);
}

ALWAYS_INLINE vec vec_sub(vec a, vec b)
{
    return _mm512_sub_ps(a, b);
}

ALWAYS_INLINE vec vec_mul(vec a, vec b)
{
    return _mm512_mul_ps(a, b);
}

ALWAYS_INLINE vec vec_div(vec a, vec b)
{
    return _mm512_div_ps(a, b);
}

ALWAYS_INLINE vec vec_fma(vec a, vec b, vec c)
{
    return _mm512_fmadd_ps(a, b, c);
}

ALWAYS_INLINE vec vec_max(vec a, vec b)
{
    return _mm512_max_ps(a, b);
}

ALWAYS_INLINE vec vec_min(vec a, vec b)
{
    return _mm512_min_ps(a, b);
}

ALWAYS_INLINE vmask vec_less(vec a, vec b)
{
    return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ);
}

ALWAYS_INLINE vmask vec_less_equal(vec a, vec b)
{
    return _mm512_cmp_ps_mask(a, b, _CMP_LE_OQ);
}

ALWAYS_INLINE vmask vec_equal(vec a, vec b)
{
    return _mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ);
}

ALWAYS_INLINE vmask vec_is_nan(vec a)
{
    return _mm512_cmp_ps_mask(a, a, _CMP_UNORD_Q);
}

ALWAYS_INLINE vec vec_select(vmask mask, vec yes, vec no)
{
    return _mm512_mask_blend_ps(mask, no, yes);
}

ALWAYS_INLINE uint32_t vmask_to_bits(vmask mask)
{
    return mask;
}

ALWAYS_INLINE vmask vmask_from_bits(uint32_t bits)
{
    return (vmask)bits;
}

ALWAYS_INLINE vmask vmask_and(vmask a, vmask b)
{
    return a & b;
}

ALWAYS_INLINE vmask vmask_or(vmask a, vmask b)
{
    return a | b;
}

ALWAYS_INLINE vec vec_load_masked(const float *from, vmask mask)
{
    return _mm512_maskz_loadu_ps(mask, from);
}

ALWAYS_INLINE void vec_store_masked(float *to, vmask mask, vec a)
{
    _mm512_mask_storeu_ps(to, mask, a);
}

ALWAYS_INLINE float vec_sum(vec a)
{
    __m256 eight = _mm256_add_ps(_mm512_castps512_ps256(a), _mm512_extractf32x8_ps(a, 1));
    __m128 four = _mm_add_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps(eight, 1));
    __m128 two = _mm_add_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)));
}

ALWAYS_INLINE float vec_largest(vec a)
{
    __m256 eight = _mm256_max_ps(_mm512_castps512_ps256(a), _mm512_extractf32x8_ps(a, 1));
    __m128 four = _mm_max_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps(eight, 1));
    __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)));
}

ALWAYS_INLINE ivec vec_to_bits(vec a)
{
    return _mm512_castps_si512(a);
}

ALWAYS_INLINE vec vec_from_bits(ivec a)
{
    return _mm512_castsi512_ps(a);
}

ALWAYS_INLINE ivec vec_truncate(vec a)
{
    return _mm512_cvttps_epi32(a);
}

ALWAYS_INLINE vec vec_from_signed(ivec a)
{
    return _mm512_cvtepi32_ps(a);
}

ALWAYS_INLINE ivec ivec_set(uint32_t value)
{
    return _mm512_set1_epi32((int32_t)value);
}

ALWAYS_INLINE ivec ivec_load(const void *from)
{
    return _mm512_loadu_si512(from);
}

ALWAYS_INLINE void ivec_store(void *to, ivec a)
{
    _mm512_storeu_si512(to, a);
}

ALWAYS_INLINE ivec ivec_add(ivec a, ivec b)
{
    return _mm512_add_epi32(a, b);
}

ALWAYS_INLINE ivec ivec_sub(ivec a, ivec b)
{
    return _mm512_sub_epi32(a, b);
}

ALWAYS_INLINE ivec ivec_and(ivec a, ivec b)
{
    return _mm512_and_si512(a, b);
}

ALWAYS_INLINE ivec ivec_or(ivec a, ivec b)
{
    return _mm512_or_si512(a, b);
}

ALWAYS_INLINE ivec ivec_xor(ivec a, ivec b)
{
    return _mm512_xor_si512(a, b);
}

ALWAYS_INLINE ivec ivec_shift_left(ivec a, int count)
{
    return _mm512_slli_epi32(a, (unsigned)count);
}

ALWAYS_INLINE ivec ivec_shift_right(ivec a, int count)
{
    return _mm512_srli_epi32(a, (unsigned)count);
}

ALWAYS_INLINE ivec ivec_shift_right_signed(ivec a, int count)
{
    return _mm512_srai_epi32(a, (unsigned)count);
}

ALWAYS_INLINE vmask ivec_equal(ivec a, ivec b)
{
    return _mm512_cmpeq_epi32_mask(a, b);
}

ALWAYS_INLINE vmask ivec_less_signed(ivec a, ivec b)
{
    return _mm512_cmplt_epi32_mask(a, b);
}

ALWAYS_INLINE ivec ivec_load_halves(const void *from)
{
    return _mm512_cvtepu16_epi32(_mm256_loadu_si256(from));
}

ALWAYS_INLINE void ivec_store_halves(void *to, ivec a)
{
    _mm256_storeu_si256(to, _mm512_cvtepi32_epi16(a));
}

/* Interleaving row i with row i + 8 rotates the bits of (row, lane) by one place, so four rounds swap the two. */
ALWAYS_INLINE void vec_transpose(vec row[LANES])
{
    __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
#pragma GCC unroll 16
    for (int round = 0; round < 4; round++) {
        vec next[LANES];
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++)
            next[i] = _mm512_permutex2var_ps(row[i / 2], i % 2 ? high : low, row[i / 2 + 8]);
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++)
            row[i] = next[i];
    }
}

ALWAYS_INLINE vec vec_accumulate(vec sum, vec a, vec b)
{
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}
