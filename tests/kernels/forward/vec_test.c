/* Each instruction set's vectors against scalar code, bit for bit. */
#include <stdio.h>

#include "kernels/cpu/runtime/instruction_set.h"
#include "kernels/portable_math.h"
#include "support/unit.h"
#include "tests/kernels/forward/vec_probe.h"

static float random_argument(uint64_t *random)
{
    static const float edges[] = {0.0f,       -0.0f,       INFINITY,   -INFINITY, NAN,
                                  EXP_LOWEST, EXP_HIGHEST, -87.00001f, 88.00001f};
    switch (random_below(random, 4)) {
    case 0:
        return edges[random_below(random, COUNT_OF(edges))];
    case 1:
        return float_from_bits((uint32_t)random_next(random));
    default:
        return 100 * random_signed(random);
    }
}

static void check_lane(const struct vec_results *results, int lane, float a, float b)
{
    if (isnan(a))
        assert_true(isnan(results->exp[lane]));
    else
        assert_int_equal(float_to_bits(results->exp[lane]), float_to_bits(portable_exp(a)));
    assert_int_equal(results->bfloat16[lane], bfloat16_from_float(a));
    bool masks[] = {a <= b, a == b, !(a < b), !(a <= b), a < b && lane < 11, float_to_bits(a) == float_to_bits(b)};
    for (size_t i = 0; i < COUNT_OF(masks); i++)
        assert_int_equal(results->masks[i] >> lane & 1, masks[i]);
    assert_true((int32_t)results->integers[lane] == (int32_t)floorf(truncf(b) / 2) - 3);
}

/* Of the even lanes. */
static float tree_sum(const float *lanes)
{
    float low = lanes[0] + lanes[8], high = lanes[4] + lanes[12];
    float next_low = lanes[2] + lanes[10], next_high = lanes[6] + lanes[14];
    return (low + high) + (next_low + next_high);
}

static void check_probe(vec_probe_fn *probe)
{
    uint64_t random = 1;
    for (int round = 0; round < 10000; round++) {
        float a[16], b[16], largest = -INFINITY;
        for (int i = 0; i < 16; i++) {
            b[i] = 100 * random_signed(&random);
            a[i] = random_below(&random, 8) ? random_argument(&random) : b[i];
            largest = fmaxf(largest, b[i]);
        }
        struct vec_results results;
        probe(a, b, &results);
        for (int i = 0; i < 16; i++)
            check_lane(&results, i, a[i], b[i]);
        assert_true(results.largest == largest);
        assert_true(results.sum == tree_sum(b) + tree_sum(b + 1));
    }
}

static void every_set_gives_the_scalar_bits(void **state)
{
    (void)state;
    vec_probe_fn *probes[] = {
        [INSTRUCTION_SET_C] = vec_probe_c,
#ifdef __x86_64__
        [INSTRUCTION_SET_AVX2] = vec_probe_avx2,
        [INSTRUCTION_SET_AVX512] = vec_probe_avx512,
#elif defined(__aarch64__)
        [INSTRUCTION_SET_NEON] = vec_probe_neon,
#endif
    };
    for (enum instruction_set set = 0; set < COUNT_OF(probes); set++) {
        if (instruction_set_supported(set))
            check_probe(probes[set]);
        else
            printf("SKIPPED: this machine cannot run %s\n", instruction_set_name(set));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_set_gives_the_scalar_bits)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
