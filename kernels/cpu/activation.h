/* The nonlinear functions of portable_math.h, for each lane of a vector. */
#pragma once

#include "kernels/cpu/simd/vec.h"
#include "kernels/program.h"

ALWAYS_INLINE vec vec_times_sigmoid(vec x, vec gate)
{
    return vec_div(x, vec_add(vec_set(1.0f), vec_exp(vec_sub(vec_set(0.0f), gate))));
}

ALWAYS_INLINE vec vec_gelu(vec x)
{
    return vec_times_sigmoid(x, vec_mul(x, vec_fma(vec_mul(x, x), vec_set(GELU_CUBIC), vec_set(GELU_LINEAR))));
}

ALWAYS_INLINE vec vec_soft_cap(vec x, float limit)
{
    vec grown = vec_add(vec_set(1.0f), vec_exp(vec_mul(x, vec_set(2.0f / limit))));
    return vec_sub(vec_set(limit), vec_div(vec_set(limit + limit), grown));
}

/* These two keep a NaN, which the processors' minimum and maximum do not all do. */
ALWAYS_INLINE vec vec_at_most(vec x, float limit)
{
    return vec_select(vec_less(vec_set(limit), x), vec_set(limit), x);
}

ALWAYS_INLINE vec vec_at_least(vec x, float limit)
{
    return vec_select(vec_less(x, vec_set(limit)), vec_set(limit), x);
}

ALWAYS_INLINE vec vec_activate(enum activation activation, vec x)
{
    if (activation == ACTIVATION_NONE)
        return x;
    if (activation == ACTIVATION_GELU)
        return vec_gelu(x);
    return vec_times_sigmoid(activation == ACTIVATION_SILU ? x : vec_set(1.0f), x);
}
