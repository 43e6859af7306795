#include "tests/kernels/forward/vec_probe.h"

#include "kernels/cpu/simd/vec.h"

void VARIANT(vec_probe)(const float a[16], const float b[16], struct vec_results *results)
{
    vec x = vec_load(a), y = vec_load(b);
    vec_store(results->exp, vec_exp(x));
    ivec_store(results->bfloat16, vec_to_bfloat16(x));
    results->sum = vec_sum(y);
    results->largest = vec_largest(y);

    vmask masks[] = {
        vec_less_equal(x, y),
        vec_equal(x, y),
        vec_equal(vec_min(x, y), y),
        vmask_or(vec_is_nan(x), vec_less(y, x)),
        vmask_and(vec_less(x, y), vmask_first(11)),
        ivec_equal(vec_to_bits(x), vec_to_bits(y)),
    };
    for (size_t i = 0; i < COUNT_OF(masks); i++)
        results->masks[i] = vmask_to_bits(masks[i]);
    ivec_store(results->integers, ivec_sub(ivec_shift_right_signed(vec_truncate(y), 1), ivec_set(3)));
}
