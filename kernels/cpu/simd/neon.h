/* The vector operations on NEON: four registers for each vector. Include vec.h, not this. */
#pragma once

#include <arm_neon.h>

enum { PARTS = 4, PART_LANES = LANES / PARTS };

typedef struct {
    float32x4_t part[PARTS];
} vec;

typedef struct {
    uint32x4_t part[PARTS];
} ivec;

typedef ivec vmask; /* each lane is all ones or all zeros */

/* Returns the vector whose part `i` is the expression. */
#define RETURN_PARTS(type, expression)                                                                                 \
    type out;                                                                                                          \
    _Pragma("GCC unroll 4") for (int i = 0; i < PARTS; i++) out.part[i] = (expression);                                \
    return out

ALWAYS_INLINE vec vec_set(float value)
{
    RETURN_PARTS(vec, vdupq_n_f32(value));
}

ALWAYS_INLINE vec vec_load(const float *from)
{
    RETURN_PARTS(vec, vld1q_f32(from + i * PART_LANES));
}

ALWAYS_INLINE void vec_store(float *to, vec a)
{
#pragma GCC unroll 4
    for (int i = 0; i < PARTS; i++)
        vst1q_f32(to + i * PART_LANES, a.part[i]);
}

ALWAYS_INLINE vec vec_add(vec a, vec b)
{
    RETURN_PARTS(vec, vaddq_f32(a.part[i], b.part[i]));
}

ALWAYS_INLINE vec vec_sub(vec a, vec b)
{
    RETURN_PARTS(vec, vsubq_f32(a.part[i], b.part[i]));
}

ALWAYS_INLINE vec vec_mul(vec a, vec b)
{
    RETURN_PARTS(vec, vmulq_f32(a.part[i], b.part[i]));
}

ALWAYS_INLINE vec vec_div(vec a, vec b)
{
    RETURN_PARTS(vec, vdivq_f32(a.part[i], b.part[i]));
}

ALWAYS_INLINE vec vec_fma(vec a, vec b, vec c)
{
    RETURN_PARTS(vec, vfmaq_f32(c.part[i], a.part[i], b.part[i]));
}

ALWAYS_INLINE vmask vec_less(vec a, vec b)
{
    RETURN_PARTS(vmask, vcltq_f32(a.part[i], b.part[i]));
}

ALWAYS_INLINE vmask vec_less_equal(vec a, vec b)
{
    RETURN_PARTS(vmask, vcleq_f32(a.part[i], b.part[i]));
}

ALWAYS_INLINE vmask vec_equal(vec a, vec b)
{
    RETURN_PARTS(vmask, vceqq_f32(a.part[i], b.part[i]));
}

ALWAYS_INLINE vmask vec_is_nan(vec a)
{
    RETURN_PARTS(vmask, vmvnq_u32(vceqq_f32(a.part[i], a.part[i])));
}

ALWAYS_INLINE vec vec_select(vmask mask, vec yes, vec no)
{
    RETURN_PARTS(vec, vbslq_f32(mask.part[i], yes.part[i], no.part[i]));
}

/* Arm's own maximum and minimum treat NaN and the two zeros differently. */
ALWAYS_INLINE vec vec_max(vec a, vec b)
{
    return vec_select(vec_less(b, a), a, b);
}

ALWAYS_INLINE vec vec_min(vec a, vec b)
{
    return vec_select(vec_less(a, b), a, b);
}

ALWAYS_INLINE uint32x4_t lane_bits(int part)
{
    return (uint32x4_t){1, 2, 4, 8} << part * PART_LANES;
}

ALWAYS_INLINE uint32_t vmask_to_bits(vmask mask)
{
    return vaddvq_u32((mask.part[0] & lane_bits(0)) | (mask.part[1] & lane_bits(1)) | (mask.part[2] & lane_bits(2)) |
                      (mask.part[3] & lane_bits(3)));
}

ALWAYS_INLINE vmask vmask_from_bits(uint32_t bits)
{
    RETURN_PARTS(vmask, vtstq_u32(vdupq_n_u32(bits), lane_bits(i)));
}

ALWAYS_INLINE vmask vmask_and(vmask a, vmask b)
{
    RETURN_PARTS(vmask, vandq_u32(a.part[i], b.part[i]));
}

ALWAYS_INLINE vmask vmask_or(vmask a, vmask b)
{
    RETURN_PARTS(vmask, vorrq_u32(a.part[i], b.part[i]));
}

ALWAYS_INLINE vec vec_load_masked(const float *from, vmask mask)
{
    uint32_t bits = vmask_to_bits(mask);
    if (bits == 0xffff)
        return vec_load(from);
    float lane[LANES] = {0};
    for (; bits; bits &= bits - 1)
        lane[__builtin_ctz(bits)] = from[__builtin_ctz(bits)];
    return vec_load(lane);
}

ALWAYS_INLINE void vec_store_masked(float *to, vmask mask, vec a)
{
    float lane[LANES];
    vec_store(lane, a);
    for (uint32_t bits = vmask_to_bits(mask); bits; bits &= bits - 1)
        to[__builtin_ctz(bits)] = lane[__builtin_ctz(bits)];
}

ALWAYS_INLINE float vec_sum(vec a)
{
    float32x4_t four = vaddq_f32(vaddq_f32(a.part[0], a.part[2]), vaddq_f32(a.part[1], a.part[3]));
    return vpadds_f32(vadd_f32(vget_low_f32(four), vget_high_f32(four)));
}

ALWAYS_INLINE float32x4_t part_max(float32x4_t a, float32x4_t b)
{
    return vbslq_f32(vcgtq_f32(a, b), a, b);
}

ALWAYS_INLINE float vec_largest(vec a)
{
    float32x4_t four = part_max(part_max(a.part[0], a.part[2]), part_max(a.part[1], a.part[3]));
    float32x4_t two = part_max(four, vextq_f32(four, four, 2));
    return vgetq_lane_f32(part_max(two, vextq_f32(two, two, 1)), 0);
}

ALWAYS_INLINE ivec vec_to_bits(vec a)
{
    RETURN_PARTS(ivec, vreinterpretq_u32_f32(a.part[i]));
}

ALWAYS_INLINE vec vec_from_bits(ivec a)
{
    RETURN_PARTS(vec, vreinterpretq_f32_u32(a.part[i]));
}

ALWAYS_INLINE ivec vec_truncate(vec a)
{
    RETURN_PARTS(ivec, vreinterpretq_u32_s32(vcvtq_s32_f32(a.part[i])));
}

ALWAYS_INLINE vec vec_from_signed(ivec a)
{
    RETURN_PARTS(vec, vcvtq_f32_s32(vreinterpretq_s32_u32(a.part[i])));
}

ALWAYS_INLINE ivec ivec_set(uint32_t value)
{
    RETURN_PARTS(ivec, vdupq_n_u32(value));
}

ALWAYS_INLINE ivec ivec_load(const void *from)
{
    RETURN_PARTS(ivec, vreinterpretq_u32_u8(vld1q_u8((const uint8_t *)from + i * sizeof(uint32x4_t))));
}

ALWAYS_INLINE void ivec_store(void *to, ivec a)
{
#pragma GCC unroll 4
    for (int i = 0; i < PARTS; i++)
        vst1q_u8((uint8_t *)to + i * sizeof(uint32x4_t), vreinterpretq_u8_u32(a.part[i]));
}

ALWAYS_INLINE ivec ivec_add(ivec a, ivec b)
{
    RETURN_PARTS(ivec, vaddq_u32(a.part[i], b.part[i]));
}

ALWAYS_INLINE ivec ivec_sub(ivec a, ivec b)
{
    RETURN_PARTS(ivec, vsubq_u32(a.part[i], b.part[i]));
}

ALWAYS_INLINE ivec ivec_and(ivec a, ivec b)
{
    RETURN_PARTS(ivec, vandq_u32(a.part[i], b.part[i]));
}

ALWAYS_INLINE ivec ivec_or(ivec a, ivec b)
{
    RETURN_PARTS(ivec, vorrq_u32(a.part[i], b.part[i]));
}

ALWAYS_INLINE ivec ivec_xor(ivec a, ivec b)
{
    RETURN_PARTS(ivec, veorq_u32(a.part[i], b.part[i]));
}

ALWAYS_INLINE ivec ivec_shift_left(ivec a, int count)
{
    RETURN_PARTS(ivec, a.part[i] << count);
}

ALWAYS_INLINE ivec ivec_shift_right(ivec a, int count)
{
    RETURN_PARTS(ivec, a.part[i] >> count);
}

ALWAYS_INLINE ivec ivec_shift_right_signed(ivec a, int count)
{
    RETURN_PARTS(ivec, vreinterpretq_u32_s32(vreinterpretq_s32_u32(a.part[i]) >> count));
}

ALWAYS_INLINE vmask ivec_equal(ivec a, ivec b)
{
    RETURN_PARTS(vmask, vceqq_u32(a.part[i], b.part[i]));
}

ALWAYS_INLINE vmask ivec_less_signed(ivec a, ivec b)
{
    RETURN_PARTS(vmask, vcltq_s32(vreinterpretq_s32_u32(a.part[i]), vreinterpretq_s32_u32(b.part[i])));
}

ALWAYS_INLINE ivec ivec_load_halves(const void *from)
{
    RETURN_PARTS(ivec, vmovl_u16(vreinterpret_u16_u8(vld1_u8((const uint8_t *)from + i * sizeof(uint16x4_t)))));
}

ALWAYS_INLINE void ivec_store_halves(void *to, ivec a)
{
#pragma GCC unroll 4
    for (int i = 0; i < PARTS; i++)
        vst1_u8((uint8_t *)to + i * sizeof(uint16x4_t), vreinterpret_u8_u16(vmovn_u32(a.part[i])));
}

/* Each square of four rows and one part is transposed, and changes places with its mirror image. */
ALWAYS_INLINE void vec_transpose(vec row[LANES])
{
    vec old[LANES];
    memcpy(old, row, sizeof old);
    for (int i = 0; i < PARTS; i++)
        for (int j = 0; j < PARTS; j++) {
            const vec *from = old + i * PART_LANES;
            float32x4x2_t even = vzipq_f32(from[0].part[j], from[2].part[j]);
            float32x4x2_t odd = vzipq_f32(from[1].part[j], from[3].part[j]);
            for (int k = 0; k < 2; k++) {
                row[j * PART_LANES + 2 * k].part[i] = vzip1q_f32(even.val[k], odd.val[k]);
                row[j * PART_LANES + 2 * k + 1].part[i] = vzip2q_f32(even.val[k], odd.val[k]);
            }
        }
}

ALWAYS_INLINE vec vec_accumulate(vec sum, vec a, vec b)
{
    return vec_fma(a, b, sum);
}

/* Adds to each lane the dot product of its four signed bytes with those of `word`. */
ALWAYS_INLINE uint32x4_t four_dots(uint32x4_t sum, uint32x4_t columns, uint32_t word)
{
    int8x16_t a = vreinterpretq_s8_u32(columns), b = vreinterpretq_s8_u32(vdupq_n_u32(word));
#ifdef __ARM_FEATURE_DOTPROD
    return vreinterpretq_u32_s32(vdotq_s32(vreinterpretq_s32_u32(sum), a, b));
#else
    int16x8_t pairs = vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b));
    return vreinterpretq_u32_s32(vpadalq_s16(vreinterpretq_s32_u32(sum), pairs));
#endif
}
