/* Rounding to int8, as both weights (pack.c) and inputs (product_int8.c) do it. */
#pragma once

#include "kernels/cpu/simd/vec.h"

/* The integer nearest to x * factor, plus INTEGER_ROUNDER. Its low byte is that of the integer. */
#define INTEGER_ROUNDER 0x1.8p23f

ALWAYS_INLINE vec round_product(vec x, vec factor)
{
    return vec_fma(x, factor, vec_set(INTEGER_ROUNDER));
}

ALWAYS_INLINE ivec byte_at(vec rounded, int place)
{
    return ivec_shift_left(ivec_and(vec_to_bits(rounded), ivec_set(0xff)), 8 * place);
}

ALWAYS_INLINE vec vec_abs(vec x)
{
    return vec_from_bits(ivec_and(vec_to_bits(x), ivec_set(0x7fffffff)));
}

/* A group's largest value counts as at least this, so that its scale has a finite inverse. */
#define LEAST_GROUP_SIZE 0x1p-100f
