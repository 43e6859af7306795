#include "kernels/sample_math.h"

#include "base/util.h"
#include "support/unit.h"

/* The known answers that Random123 publishes for Philox4x32-10. */
static void test_philox_known_answers(void **state)
{
    (void)state;
    static const struct {
        philox4x32_ctr_t counter;
        philox4x32_key_t key;
        philox4x32_ctr_t expected;
    } answers[] = {
        {{{0, 0, 0, 0}}, {{0, 0}}, {{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}}},
        {{{~0u, ~0u, ~0u, ~0u}}, {{~0u, ~0u}}, {{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}}},
        {{{0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}},
         {{0xa4093822, 0x299f31d0}},
         {{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}}},
    };
    for (size_t i = 0; i < COUNT_OF(answers); i++) {
        philox4x32_ctr_t words = philox4x32_R(10, answers[i].counter, answers[i].key);
        assert_memory_equal(&words, &answers[i].expected, sizeof words);
    }
    assert_int_equal(sample_random_bits(0, 0, 0), 0xe169c58d6627e8d5u);
}

static void test_keys_order_as_logits(void **state)
{
    (void)state;
    const float ascending[] = {-INFINITY, -FLT_MAX, -1, -FLT_MIN, -FLT_TRUE_MIN, 0, FLT_TRUE_MIN, 1, FLT_MAX, INFINITY};
    for (size_t i = 0; i < COUNT_OF(ascending); i++) {
        assert_int_equal(float_to_bits(sample_key_logit(sample_key(ascending[i]))), float_to_bits(ascending[i]));
        assert_true(i == 0 || sample_key(ascending[i - 1]) < sample_key(ascending[i]));
    }
    assert_int_equal(sample_key(-0.0f), sample_key(0.0f));
    const uint32_t nans[] = {0x7f800001, 0x7fffffff, 0xff800001, 0xffffffff};
    for (size_t i = 0; i < COUNT_OF(nans); i++)
        assert_true(sample_key(float_from_bits(nans[i])) > sample_key(INFINITY));
}

/* Every float around log(1/2), where the polynomial first wraps, and a spread of the rest. */
static void test_weights_are_accurate_and_never_fall(void **state)
{
    (void)state;
    struct sample_curve curve = sample_curve_for(0, 1);
    uint64_t previous = 0;
    for (uint32_t key = 0; key <= SAMPLE_KEY_ZERO;) {
        float logit = sample_key_logit(key);
        uint64_t weight = sample_weight(logit, curve);
        double exact = ldexp(exp((double)logit), 40);
        if (weight < previous || fabs(weight - exact) > 1 + exact * 1e-7 * (1 - fmax(logit, -40)))
            fail_msg("%a weighs %.0f, not %.1f", logit, (double)weight, exact);
        previous = weight;
        key += logit > -0.75f && logit < -0.65f ? 1 : 1021;
    }
    assert_int_equal(sample_weight(-0.0f, curve), 1ull << 40);
    assert_int_equal(sample_weight(-INFINITY, curve), 0);
}

static void test_the_best_token_always_has_full_weight(void **state)
{
    (void)state;
    const float logits[] = {FLT_MAX, -FLT_MAX, FLT_TRUE_MIN, -3 * FLT_TRUE_MIN, 0x1.000002p-126f, 0, 17.3f};
    const float temperatures[] = {FLT_MIN, 1e-12f, 0.7f, FLT_MAX};
    for (size_t i = 0; i < COUNT_OF(logits); i++) {
        for (size_t j = 0; j < COUNT_OF(temperatures); j++) {
            struct sample_curve curve = sample_curve_for(logits[i], temperatures[j]);
            assert_int_equal(sample_weight(logits[i], curve), 1ull << 40);
            assert_in_range(sample_weight(nextafterf(logits[i], -INFINITY), curve), 0, 1ull << 40);
            assert_int_equal(sample_weight(-INFINITY, curve), 0);
        }
    }
}

static void test_thresholds_round_up(void **state)
{
    (void)state;
    const uint64_t largest_total = (uint64_t)SAMPLE_MAX_VOCAB << 40;
    assert_int_equal(sample_top_p_mass(0, largest_total), 1);
    assert_int_equal(sample_top_p_mass(0.5f, largest_total - 1), largest_total / 2);
    assert_int_equal(sample_top_p_mass(0.5f, largest_total), largest_total / 2);
    assert_int_equal(sample_top_p_mass(0x1.fffffep-1f, largest_total), largest_total - (largest_total >> 24));
    assert_int_equal(sample_min_p_weight(1), 1ull << 40);
    assert_int_equal(sample_min_p_weight(0x1.8p-40f), 2);
    assert_int_equal(sample_min_p_weight(FLT_TRUE_MIN), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_philox_known_answers),
        cmocka_unit_test(test_keys_order_as_logits),
        cmocka_unit_test(test_weights_are_accurate_and_never_fall),
        cmocka_unit_test(test_the_best_token_always_has_full_weight),
        cmocka_unit_test(test_thresholds_round_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
