/* portable_math.h against libm's double-precision functions. */
#include "kernels/portable_math.h"
#include "support/unit.h"

enum { STRIDE = 4099 }; /* through the floats' bit patterns */

static void assert_within_ulps(float actual, double expected, double most, float argument)
{
    int exponent;
    frexp(expected, &exponent);
    if (!(fabs(actual - expected) <= most * ldexp(1, exponent - 24)))
        fail_msg("at %a: got %a, expected %a", argument, actual, expected);
}

static void exp_is_within_an_ulp(void **state)
{
    (void)state;
    for (uint32_t bits = 0; bits <= float_to_bits(EXP_HIGHEST); bits += STRIDE) {
        float x = float_from_bits(bits);
        assert_within_ulps(portable_exp(x), exp((double)x), 1, x);
        assert_true(portable_exp(-x) <= 1.0f);
        if (-x >= EXP_LOWEST)
            assert_within_ulps(portable_exp(-x), exp((double)-x), 1, -x);
    }
}

static void exp_at_the_edges(void **state)
{
    (void)state;
    assert_true(portable_exp(0.0f) == 1.0f && portable_exp(-0.0f) == 1.0f);
    assert_true(portable_exp(-INFINITY) == 0.0f && portable_exp(-1e30f) == 0.0f && portable_exp(-87.01f) == 0.0f);
    assert_true(isnormal(portable_exp(EXP_LOWEST)) && isnormal(portable_exp(EXP_HIGHEST)));
    assert_true(portable_exp(88.01f) == INFINITY && portable_exp(INFINITY) == INFINITY);
    assert_true(isnan(portable_exp(NAN)));
}

static void log_is_within_an_ulp(void **state)
{
    (void)state;
    for (uint32_t bits = 1; bits < float_to_bits(INFINITY); bits += STRIDE) {
        float x = float_from_bits(bits);
        double wide = x * (1 + 0x1p-30);
        assert_within_ulps(portable_log(x), log((double)x), 1, x);
        assert_true(fabs(portable_log_double(wide) - log(wide)) <= 1e-15 * fabs(log(wide)));
    }
    assert_true(portable_log(1.0f) == 0.0f && portable_log(0.0f) == -INFINITY && portable_log(INFINITY) == INFINITY);
    assert_true(isnan(portable_log(-1.0f)) && isnan(portable_log(NAN)));
}

static void sincos_is_within_an_ulp(void **state)
{
    (void)state;
    for (uint32_t bits = 0; bits <= float_to_bits(1e9f); bits += STRIDE) {
        float angle = bits % 2 ? -float_from_bits(bits) : float_from_bits(bits), sine, cosine;
        portable_sincos(angle, &sine, &cosine);
        assert_within_ulps(sine, sin((double)angle), 1, angle);
        assert_within_ulps(cosine, cos((double)angle), 1, angle);
    }
}

static void activations_match_their_definitions(void **state)
{
    (void)state;
    for (int i = -20000; i <= 20000; i++) {
        double x = (float)i / 200.0f, gelu = 0.5 * x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
        assert_true(fabs(portable_silu((float)x) - x / (1 + exp(-x))) <= 2e-7 * fabs(x));
        assert_true(fabs(portable_gelu((float)x) - gelu) <= 2e-7 * fabs(x));
    }
}

static void bfloat16_rounds_to_nearest_even(void **state)
{
    (void)state;
    assert_true(bfloat16_to_float(bfloat16_from_float(257.0f)) == 256.0f);
    assert_true(bfloat16_to_float(bfloat16_from_float(257.01f)) == 258.0f);
    assert_true(bfloat16_to_float(bfloat16_from_float(-259.0f)) == -260.0f);
    assert_true(bfloat16_to_float(bfloat16_from_float(INFINITY)) == INFINITY);
    assert_true(isnan(bfloat16_to_float(bfloat16_from_float(float_from_bits(0x7f800001)))));
    assert_true(isnan(bfloat16_to_float(bfloat16_from_float(float_from_bits(0xffffffff)))));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(exp_is_within_an_ulp),
        cmocka_unit_test(exp_at_the_edges),
        cmocka_unit_test(log_is_within_an_ulp),
        cmocka_unit_test(sincos_is_within_an_ulp),
        cmocka_unit_test(activations_match_their_definitions),
        cmocka_unit_test(bfloat16_rounds_to_nearest_even),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
