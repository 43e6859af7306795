/* The vector operations in plain C, which define their meaning. Include vec.h, not this. */
#pragma once

typedef struct {
    float lane[LANES];
} vec;

typedef struct {
    uint32_t lane[LANES];
} ivec;

typedef uint32_t vmask;

ALWAYS_INLINE vec vec_set(float value)
{
    vec out;
    for (int i = 0; i < LANES; i++)
        out.lane[i] = value;
    return out;
}

/* No load or store needs alignment. */
ALWAYS_INLINE vec vec_load(const float *from)
{
    vec out;
    memcpy(&out, from, sizeof out);
    return out;
}

ALWAYS_INLINE void vec_store(float *to, vec a)
{
    memcpy(to, &a, sizeof a);
}

ALWAYS_INLINE vec vec_add(vec a, vec b)
{
    vec out;
    for (int i = 0; i < LANES; i++)
        out.lane[i] = a.lane[i] + b.lane[i];
    return out;
}

ALWAYS_INLINE vec vec_sub(vec a, vec b)
{
    vec out;
    for (int i = 0; i < LANES; i++)
        out.lane[i] = a.lane[i] - b.lane[i];
    return out;
}

ALWAYS_INLINE vec vec_mul(vec a, vec b)
{
    vec out;
    for (int i = 0; i < LANES; i++)
        out.lane[i] = a.lane[i] * b.lane[i];
    return out;
}

ALWAYS_INLINE vec vec_div(vec a, vec b)
{
    vec out;
    for (int i = 0; i < LANES; i++)
        out.lane[i] = a.lane[i] / b.lane[i];
    return out;
}

/* a * b + c, rounded once. */
ALWAYS_INLINE vec vec_fma(vec a, vec b, vec c)
{
    vec out;
    for (int i = 0; i < LANES; i++)
        out.lane[i] = fmaf(a.lane[i], b.lane[i], c.lane[i]);
    return out;
}

/* `b` where they are equal or either is NaN. */
ALWAYS_INLINE vec vec_max(vec a, vec b)
{
    vec out;
    for (int i = 0; i < LANES; i++)
        out.lane[i] = a.lane[i] > b.lane[i] ? a.lane[i] : b.lane[i];
    return out;
}

/* `b` where they are equal or either is NaN. */
ALWAYS_INLINE vec vec_min(vec a, vec b)
{
    vec out;
    for (int i = 0; i < LANES; i++)
        out.lane[i] = a.lane[i] < b.lane[i] ? a.lane[i] : b.lane[i];
    return out;
}

/* Comparisons with NaN are false. */
ALWAYS_INLINE vmask vec_less(vec a, vec b)
{
    vmask out = 0;
    for (int i = 0; i < LANES; i++)
        out |= (uint32_t)(a.lane[i] < b.lane[i]) << i;
    return out;
}

ALWAYS_INLINE vmask vec_less_equal(vec a, vec b)
{
    vmask out = 0;
    for (int i = 0; i < LANES; i++)
        out |= (uint32_t)(a.lane[i] <= b.lane[i]) << i;
    return out;
}

ALWAYS_INLINE vmask vec_equal(vec a, vec b)
{
    vmask out = 0;
    for (int i = 0; i < LANES; i++)
        out |= (uint32_t)(a.lane[i] == b.lane[i]) << i;
    return out;
}

ALWAYS_INLINE vmask vec_is_nan(vec a)
{
    vmask out = 0;
    for (int i = 0; i < LANES; i++)
        out |= (uint32_t)(isnan(a.lane[i]) != 0) << i;
    return out;
}

ALWAYS_INLINE vec vec_select(vmask mask, vec yes, vec no)
{
    vec out;
    for (int i = 0; i < LANES; i++)
        out.lane[i] = mask >> i & 1 ? yes.lane[i] : no.lane[i];
    return out;
}

/* Bit i is lane i. */
ALWAYS_INLINE uint32_t vmask_to_bits(vmask mask)
{
    return mask;
}

/* Bits from 16 up are ignored. */
ALWAYS_INLINE vmask vmask_from_bits(uint32_t bits)
{
    return bits & 0xffff;
}

ALWAYS_INLINE vmask vmask_and(vmask a, vmask b)
{
    return a & b;
}

ALWAYS_INLINE vmask vmask_or(vmask a, vmask b)
{
    return a | b;
}

/* The other lanes are 0, and their memory is not touched. */
ALWAYS_INLINE vec vec_load_masked(const float *from, vmask mask)
{
    vec out;
    for (int i = 0; i < LANES; i++)
        out.lane[i] = mask >> i & 1 ? from[i] : 0.0f;
    return out;
}

ALWAYS_INLINE void vec_store_masked(float *to, vmask mask, vec a)
{
    for (int i = 0; i < LANES; i++)
        if (mask >> i & 1)
            to[i] = a.lane[i];
}

/* Reductions use one tree: lane i meets lane i + 8, then i + 4, i + 2 and i + 1. */
ALWAYS_INLINE float vec_sum(vec a)
{
    for (int half = LANES / 2; half > 0; half /= 2)
        for (int i = 0; i < half; i++)
            a.lane[i] += a.lane[i + half];
    return a.lane[0];
}

ALWAYS_INLINE float vec_largest(vec a)
{
    for (int half = LANES / 2; half > 0; half /= 2)
        for (int i = 0; i < half; i++)
            a.lane[i] = a.lane[i] > a.lane[i + half] ? a.lane[i] : a.lane[i + half];
    return a.lane[0];
}

ALWAYS_INLINE ivec vec_to_bits(vec a)
{
    ivec out;
    for (int i = 0; i < LANES; i++)
        out.lane[i] = float_to_bits(a.lane[i]);
    return out;
}

ALWAYS_INLINE vec vec_from_bits(ivec a)
{
    vec out;
    for (int i = 0; i < LANES; i++)
        out.lane[i] = float_from_bits(a.lane[i]);
    return out;
}

/* Toward zero. Every lane must fit int32_t. */
ALWAYS_INLINE ivec vec_truncate(vec a)
{
    ivec out;
    for (int i = 0; i < LANES; i++)
        out.lane[i] = (uint32_t)(int32_t)a.lane[i];
    return out;
}

ALWAYS_INLINE vec vec_from_signed(ivec a)
{
    vec out;
    for (int i = 0; i < LANES; i++)
        out.lane[i] = (float)(int32_t)a.lane[i];
    return out;
}

ALWAYS_INLINE ivec ivec_set(uint32_t value)
{
    ivec out;
    for (int i = 0; i < LANES; i++)
        out.lane[i] = value;
    return out;
}

ALWAYS_INLINE ivec ivec_load(const void *from)
{
    ivec out;
    memcpy(&out, from, sizeof out);
    return out;
}

ALWAYS_INLINE void ivec_store(void *to, ivec a)
{
    memcpy(to, &a, sizeof a);
}

ALWAYS_INLINE ivec ivec_add(ivec a, ivec b)
{
    ivec out;
    for (int i = 0; i < LANES; i++)
        out.lane[i] = a.lane[i] + b.lane[i];
    return out;
}

ALWAYS_INLINE ivec ivec_sub(ivec a, ivec b)
{
    ivec out;
    for (int i = 0; i < LANES; i++)
        out.lane[i] = a.lane[i] - b.lane[i];
    return out;
}

ALWAYS_INLINE ivec ivec_and(ivec a, ivec b)
{
    ivec out;
    for (int i = 0; i < LANES; i++)
        out.lane[i] = a.lane[i] & b.lane[i];
    return out;
}

ALWAYS_INLINE ivec ivec_or(ivec a, ivec b)
{
    ivec out;
    for (int i = 0; i < LANES; i++)
        out.lane[i] = a.lane[i] | b.lane[i];
    return out;
}

ALWAYS_INLINE ivec ivec_xor(ivec a, ivec b)
{
    ivec out;
    for (int i = 0; i < LANES; i++)
        out.lane[i] = a.lane[i] ^ b.lane[i];
    return out;
}

ALWAYS_INLINE ivec ivec_shift_left(ivec a, int count)
{
    ivec out;
    for (int i = 0; i < LANES; i++)
        out.lane[i] = a.lane[i] << count;
    return out;
}

ALWAYS_INLINE ivec ivec_shift_right(ivec a, int count)
{
    ivec out;
    for (int i = 0; i < LANES; i++)
        out.lane[i] = a.lane[i] >> count;
    return out;
}

ALWAYS_INLINE ivec ivec_shift_right_signed(ivec a, int count)
{
    ivec out;
    for (int i = 0; i < LANES; i++)
        out.lane[i] = (uint32_t)((int32_t)a.lane[i] >> count);
    return out;
}

ALWAYS_INLINE vmask ivec_equal(ivec a, ivec b)
{
    vmask out = 0;
    for (int i = 0; i < LANES; i++)
        out |= (uint32_t)(a.lane[i] == b.lane[i]) << i;
    return out;
}

ALWAYS_INLINE vmask ivec_less_signed(ivec a, ivec b)
{
    vmask out = 0;
    for (int i = 0; i < LANES; i++)
        out |= (uint32_t)((int32_t)a.lane[i] < (int32_t)b.lane[i]) << i;
    return out;
}

/* Sixteen 16-bit values, each in the low half of its lane. */
ALWAYS_INLINE ivec ivec_load_halves(const void *from)
{
    uint16_t half[LANES];
    memcpy(half, from, sizeof half);
    ivec out;
    for (int i = 0; i < LANES; i++)
        out.lane[i] = half[i];
    return out;
}

/* Every lane must fit 16 bits. */
ALWAYS_INLINE void ivec_store_halves(void *to, ivec a)
{
    uint16_t half[LANES];
    for (int i = 0; i < LANES; i++)
        half[i] = (uint16_t)a.lane[i];
    memcpy(to, half, sizeof half);
}

ALWAYS_INLINE void vec_transpose(vec row[LANES])
{
    for (int i = 0; i < LANES; i++)
        for (int j = 0; j < i; j++) {
            float below = row[i].lane[j];
            row[i].lane[j] = row[j].lane[i];
            row[j].lane[i] = below;
        }
}

/* vec_fma(a, b, sum), in the register that holds `sum`. Left to choose, compilers shuffle a large tile's registers. */
ALWAYS_INLINE vec vec_accumulate(vec sum, vec a, vec b)
{
    return vec_fma(a, b, sum);
}
