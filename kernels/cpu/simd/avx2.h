/* The vector operations on AVX2 with FMA: two registers for each vector. Include vec.h, not this. */
#pragma once

#include <immintrin.h>

typedef struct {
    __m256 low, high;
} vec;

typedef struct {
    __m256i low, high;
} ivec;

typedef struct {
    __m256 low, high; /* each lane is all ones or all zeros */
} vmask;

ALWAYS_INLINE vec vec_set(float value)
{
    return (vec){_mm256_set1_ps(value), _mm256_set1_ps(value)};
}

ALWAYS_INLINE vec vec_load(const float *from)
{
    return (vec){_mm256_loadu_ps(from), _mm256_loadu_ps(from + 8)};
}

ALWAYS_INLINE void vec_store(float *to, vec a)
{
    _mm256_storeu_ps(to, a.low);
    _mm256_storeu_ps(to + 8, a.high);
}

ALWAYS_INLINE vec vec_add(vec a, vec b)
{
    return (vec){_mm256_add_ps(a.low, b.low), _mm256_add_ps(a.high, b.high)};
}

ALWAYS_INLINE vec vec_sub(vec a, vec b)
{
    return (vec){_mm256_sub_ps(a.low, b.low), _mm256_sub_ps(a.high, b.high)};
}

ALWAYS_INLINE vec vec_mul(vec a, vec b)
{
    return (vec){_mm256_mul_ps(a.low, b.low), _mm256_mul_ps(a.high, b.high)};
}

ALWAYS_INLINE vec vec_div(vec a, vec b)
{
    return (vec){_mm256_div_ps(a.low, b.low), _mm256_div_ps(a.high, b.high)};
}

ALWAYS_INLINE vec vec_fma(vec a, vec b, vec c)
{
    return (vec){_mm256_fmadd_ps(a.low, b.low, c.low), _mm256_fmadd_ps(a.high, b.high, c.high)};
}

ALWAYS_INLINE vec vec_max(vec a, vec b)
{
    return (vec){_mm256_max_ps(a.low, b.low), _mm256_max_ps(a.high, b.high)};
}

ALWAYS_INLINE vec vec_min(vec a, vec b)
{
    return (vec){_mm256_min_ps(a.low, b.low), _mm256_min_ps(a.high, b.high)};
}

ALWAYS_INLINE vmask vec_less(vec a, vec b)
{
    return (vmask){_mm256_cmp_ps(a.low, b.low, _CMP_LT_OQ), _mm256_cmp_ps(a.high, b.high, _CMP_LT_OQ)};
}

ALWAYS_INLINE vmask vec_less_equal(vec a, vec b)
{
    return (vmask){_mm256_cmp_ps(a.low, b.low, _CMP_LE_OQ), _mm256_cmp_ps(a.high, b.high, _CMP_LE_OQ)};
}

ALWAYS_INLINE vmask vec_equal(vec a, vec b)
{
    return (vmask){_mm256_cmp_ps(a.low, b.low, _CMP_EQ_OQ), _mm256_cmp_ps(a.high, b.high, _CMP_EQ_OQ)};
}

ALWAYS_INLINE vmask vec_is_nan(vec a)
{
    return (vmask){_mm256_cmp_ps(a.low, a.low, _CMP_UNORD_Q), _mm256_cmp_ps(a.high, a.high, _CMP_UNORD_Q)};
}

ALWAYS_INLINE vec vec_select(vmask mask, vec yes, vec no)
{
    return (vec){_mm256_blendv_ps(no.low, yes.low, mask.low), _mm256_blendv_ps(no.high, yes.high, mask.high)};
}

ALWAYS_INLINE uint32_t vmask_to_bits(vmask mask)
{
    return (uint32_t)(_mm256_movemask_ps(mask.low) | _mm256_movemask_ps(mask.high) << 8);
}

ALWAYS_INLINE vmask vmask_from_bits(uint32_t bits)
{
    __m256i all = _mm256_set1_epi32((int32_t)bits);
    __m256i low = _mm256_setr_epi32(1, 2, 4, 8, 16, 32, 64, 128), high = _mm256_slli_epi32(low, 8);
    return (vmask){_mm256_castsi256_ps(_mm256_cmpeq_epi32(_mm256_and_si256(all, low), low)),
                   _mm256_castsi256_ps(_mm256_cmpeq_epi32(_mm256_and_si256(all, high), high))};
}

ALWAYS_INLINE vmask vmask_and(vmask a, vmask b)
{
    return (vmask){_mm256_and_ps(a.low, b.low), _mm256_and_ps(a.high, b.high)};
}

ALWAYS_INLINE vmask vmask_or(vmask a, vmask b)
{
    return (vmask){_mm256_or_ps(a.low, b.low), _mm256_or_ps(a.high, b.high)};
}

ALWAYS_INLINE vec vec_load_masked(const float *from, vmask mask)
{
    return (vec){_mm256_maskload_ps(from, _mm256_castps_si256(mask.low)),
                 _mm256_maskload_ps(from + 8, _mm256_castps_si256(mask.high))};
}

ALWAYS_INLINE void vec_store_masked(float *to, vmask mask, vec a)
{
    _mm256_maskstore_ps(to, _mm256_castps_si256(mask.low), a.low);
    _mm256_maskstore_ps(to + 8, _mm256_castps_si256(mask.high), a.high);
}

ALWAYS_INLINE float vec_sum(vec a)
{
    __m256 eight = _mm256_add_ps(a.low, a.high);
    __m128 four = _mm_add_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps(eight, 1));
    __m128 two = _mm_add_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)));
}

ALWAYS_INLINE float vec_largest(vec a)
{
    __m256 eight = _mm256_max_ps(a.low, a.high);
    __m128 four = _mm_max_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps(eight, 1));
    __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)));
}

ALWAYS_INLINE ivec vec_to_bits(vec a)
{
    return (ivec){_mm256_castps_si256(a.low), _mm256_castps_si256(a.high)};
}

ALWAYS_INLINE vec vec_from_bits(ivec a)
{
    return (vec){_mm256_castsi256_ps(a.low), _mm256_castsi256_ps(a.high)};
}

ALWAYS_INLINE ivec vec_truncate(vec a)
{
    return (ivec){_mm256_cvttps_epi32(a.low), _mm256_cvttps_epi32(a.high)};
}

ALWAYS_INLINE vec vec_from_signed(ivec a)
{
    return (vec){_mm256_cvtepi32_ps(a.low), _mm256_cvtepi32_ps(a.high)};
}

ALWAYS_INLINE ivec ivec_set(uint32_t value)
{
    return (ivec){_mm256_set1_epi32((int32_t)value), _mm256_set1_epi32((int32_t)value)};
}

ALWAYS_INLINE ivec ivec_load(const void *from)
{
    return (ivec){_mm256_loadu_si256((const __m256i_u *)((const uint32_t *)from)),
                  _mm256_loadu_si256((const __m256i_u *)((const uint32_t *)from + 8))};
}

ALWAYS_INLINE void ivec_store(void *to, ivec a)
{
    _mm256_storeu_si256(to, a.low);
    _mm256_storeu_si256((__m256i_u *)to + 1, a.high);
}

ALWAYS_INLINE ivec ivec_add(ivec a, ivec b)
{
    return (ivec){_mm256_add_epi32(a.low, b.low), _mm256_add_epi32(a.high, b.high)};
}

ALWAYS_INLINE ivec ivec_sub(ivec a, ivec b)
{
    return (ivec){_mm256_sub_epi32(a.low, b.low), _mm256_sub_epi32(a.high, b.high)};
}

ALWAYS_INLINE ivec ivec_and(ivec a, ivec b)
{
    return (ivec){_mm256_and_si256(a.low, b.low), _mm256_and_si256(a.high, b.high)};
}

ALWAYS_INLINE ivec ivec_or(ivec a, ivec b)
{
    return (ivec){_mm256_or_si256(a.low, b.low), _mm256_or_si256(a.high, b.high)};
}

ALWAYS_INLINE ivec ivec_xor(ivec a, ivec b)
{
    return (ivec){_mm256_xor_si256(a.low, b.low), _mm256_xor_si256(a.high, b.high)};
}

ALWAYS_INLINE ivec ivec_shift_left(ivec a, int count)
{
    return (ivec){_mm256_slli_epi32(a.low, count), _mm256_slli_epi32(a.high, count)};
}

ALWAYS_INLINE ivec ivec_shift_right(ivec a, int count)
{
    return (ivec){_mm256_srli_epi32(a.low, count), _mm256_srli_epi32(a.high, count)};
}

ALWAYS_INLINE ivec ivec_shift_right_signed(ivec a, int count)
{
    return (ivec){_mm256_srai_epi32(a.low, count), _mm256_srai_epi32(a.high, count)};
}

ALWAYS_INLINE vmask ivec_equal(ivec a, ivec b)
{
    return (vmask){_mm256_castsi256_ps(_mm256_cmpeq_epi32(a.low, b.low)),
                   _mm256_castsi256_ps(_mm256_cmpeq_epi32(a.high, b.high))};
}

ALWAYS_INLINE vmask ivec_less_signed(ivec a, ivec b)
{
    return (vmask){_mm256_castsi256_ps(_mm256_cmpgt_epi32(b.low, a.low)),
                   _mm256_castsi256_ps(_mm256_cmpgt_epi32(b.high, a.high))};
}

ALWAYS_INLINE ivec ivec_load_halves(const void *from)
{
    const __m128i_u *eights = from;
    return (ivec){_mm256_cvtepu16_epi32(_mm_loadu_si128(eights)), _mm256_cvtepu16_epi32(_mm_loadu_si128(eights + 1))};
}

ALWAYS_INLINE void ivec_store_halves(void *to, ivec a)
{
    _mm256_storeu_si256(to, _mm256_permute4x64_epi64(_mm256_packus_epi32(a.low, a.high), 0xd8));
}

/* Of four rows, in each half of the registers by itself. */
ALWAYS_INLINE void transpose_fours(__m256 row[4])
{
    __m256 low[] = {_mm256_unpacklo_ps(row[0], row[2]), _mm256_unpacklo_ps(row[1], row[3])};
    __m256 high[] = {_mm256_unpackhi_ps(row[0], row[2]), _mm256_unpackhi_ps(row[1], row[3])};
    row[0] = _mm256_unpacklo_ps(low[0], low[1]);
    row[1] = _mm256_unpackhi_ps(low[0], low[1]);
    row[2] = _mm256_unpacklo_ps(high[0], high[1]);
    row[3] = _mm256_unpackhi_ps(high[0], high[1]);
}

/* Each square of eight is transposed, and changes places with its mirror image. */
ALWAYS_INLINE void vec_transpose(vec row[LANES])
{
    vec old[LANES];
    memcpy(old, row, sizeof old);
    for (int square = 0; square < 4; square++) {
        __m256 part[8];
        for (int i = 0; i < 8; i++)
            part[i] = square % 2 ? old[square / 2 * 8 + i].high : old[square / 2 * 8 + i].low;
        transpose_fours(part);
        transpose_fours(part + 4);
        for (int i = 0; i < 8; i++) {
            vec *to = &row[square % 2 * 8 + i];
            *(square / 2 ? &to->high : &to->low) = i < 4 ? _mm256_permute2f128_ps(part[i], part[i + 4], 0x20)
                                                         : _mm256_permute2f128_ps(part[i - 4], part[i], 0x31);
        }
    }
}

ALWAYS_INLINE vec vec_accumulate(vec sum, vec a, vec b)
{
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+x"(sum.low) : "x"(a.low), "x"(b.low));
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+x"(sum.high) : "x"(a.high), "x"(b.high));
    return sum;
}
