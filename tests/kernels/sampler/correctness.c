#include <float.h>
#include <math.h>

#include "kernels/sampler/generate.h"
#include "kernels/sampler/reference.h"
#include "kernels/sampler/suite.h"

static void test_mixed_batches(void **state)
{
    static const struct {
        int32_t n_vocab, n_batches, n_rows;
    } plans[] = {{1, 2, 64},   {2, 4, 64},     {33, 20, 64},  {255, 4, 64},   {256, 4, 64},
                 {257, 4, 64}, {1000, 12, 64}, {9001, 6, 32}, {50257, 2, 16}, {151936, 2, 6}};
    int32_t n_with_status[SAMPLE_HOOK_FAILED + 1] = {0};
    for (size_t plan = 0; plan < COUNT_OF(plans); plan++) {
        int32_t n_vocab = plans[plan].n_vocab, n_rows = plans[plan].n_rows;
        struct rig *rig = rig_open(*state, n_vocab, n_rows, n_vocab);
        uint64_t seed = n_vocab;
        for (int32_t batch = 0; batch < plans[plan].n_batches; batch++) {
            struct arena arena = {0};
            struct trial trials[RIG_MAX_ROWS];
            for (int32_t i = 0; i < n_rows; i++)
                trials[i] = generate_trial(&seed, n_vocab, &arena);
            run_against_reference(rig, trials, n_rows, &arena);
            for (int32_t i = 0; i < n_rows; i++)
                n_with_status[trials[i].result.status]++;
            arena_free(&arena);
        }
        rig_close(rig);
    }
    for (size_t status = 0; status < COUNT_OF(n_with_status); status++)
        assert_true(n_with_status[status] > (status == SAMPLE_OK ? 2000 : 10));
}

static void test_every_k(void **state)
{
    enum { N_VOCAB = 530 };
    static const enum logit_shape shapes[] = {SHAPE_BELL, SHAPE_TIED, SHAPE_FLAT, SHAPE_SPARSE, SHAPE_COMB};
    struct rig *rig = rig_open(*state, N_VOCAB, COUNT_OF(shapes), N_VOCAB);
    uint64_t seed = 3;
    for (int32_t k = 1; k < N_VOCAB; k++) {
        struct arena arena = {0};
        struct trial trials[COUNT_OF(shapes)];
        for (size_t i = 0; i < COUNT_OF(shapes); i++) {
            trials[i] = neutral_trial(generate_logits(&seed, shapes[i], N_VOCAB, &arena), N_VOCAB);
            trials[i].row.knobs.top_k = trials[i].row.n_top = k;
            trials[i].row.seed = random_next(&seed);
        }
        run_against_reference(rig, trials, COUNT_OF(shapes), &arena);
        arena_free(&arena);
    }
    rig_close(rig);
}

/* How many tokens the trial keeps, once it has passed the reference. */
static int32_t count_survivors(const struct target *target, struct trial trial)
{
    struct arena arena = {0};
    struct rig *rig = rig_open(target, trial.n_vocab, 1, trial.n_vocab);
    trial.row.processed = true;
    trial.row.n_top = trial.n_vocab;
    run_against_reference(rig, &trial, 1, &arena);
    rig_close(rig);
    arena_free(&arena);
    return trial.result.n_top;
}

static struct trial filtered(const float *logits, int32_t n_vocab, float temperature, int32_t top_k, float top_p,
                             float min_p)
{
    struct trial trial = neutral_trial(logits, n_vocab);
    trial.row.knobs.temperature = temperature;
    trial.row.knobs.top_k = top_k;
    trial.row.knobs.top_p = top_p;
    trial.row.knobs.min_p = min_p;
    return trial;
}

static void test_order_of_the_filters(void **state)
{
    const float logits[] = {logf(0.15f), logf(0.5f), logf(0.05f), logf(0.3f)};
    assert_int_equal(count_survivors(*state, filtered(logits, 4, 1, 2, 0.6f, 0)), 1);
    assert_int_equal(count_survivors(*state, filtered(logits, 4, 1, 0, 0.6f, 0.5f)), 2);
    assert_int_equal(count_survivors(*state, filtered(logits, 4, 2, 0, 0.7f, 0)), 3);
}

/* Where the reference allows either side. */
static void test_boundaries_are_exact(void **state)
{
    enum { N_FLAT = 1 << 15 };
    static const float flat[N_FLAT];
    for (int32_t top_k = 0; top_k <= N_FLAT / 2; top_k += N_FLAT / 2) {
        int32_t pool = top_k ? top_k : N_FLAT;
        assert_int_equal(count_survivors(*state, filtered(flat, N_FLAT, 1, top_k, 0.75f, 0)), pool / 4 * 3);
        assert_int_equal(count_survivors(*state, filtered(flat, N_FLAT, 1, top_k, nextafterf(0.75f, 1), 0)),
                         pool / 4 * 3 + 1);
        assert_int_equal(count_survivors(*state, filtered(flat, N_FLAT, 1, top_k, 0, 0)), 1);
        assert_int_equal(count_survivors(*state, filtered(flat, N_FLAT, 1, top_k, 1, 1)), pool);
    }
    const float halving[] = {0, logf(0.5f), logf(0.25f), logf(0.125f)};
    assert_int_equal(count_survivors(*state, filtered(halving, 4, 1, 0, 1, 0.25f)), 3);
    assert_int_equal(count_survivors(*state, filtered(halving, 4, 1, 0, 1, nextafterf(0.25f, 1))), 2);
}

static void test_weightless_tokens_are_listed_until_top_p_or_min_p_is_on(void **state)
{
    const float logits[] = {-60, 0, -INFINITY, -1, -70};
    assert_int_equal(count_survivors(*state, filtered(logits, 5, 1, 0, 1, 0)), 4);
    assert_int_equal(count_survivors(*state, filtered(logits, 5, 1, 3, 1, 0)), 3);
    assert_int_equal(count_survivors(*state, filtered(logits, 5, 1, 0, nextafterf(1, 0), 0)), 2);
    assert_int_equal(count_survivors(*state, filtered(logits, 5, 1, 0, 1, FLT_TRUE_MIN)), 2);
}

static void test_the_widest_gap_does_not_overflow(void **state)
{
    const float logits[] = {-FLT_MAX, FLT_MAX}; /* at this temperature the odds are e^-2, or 0.135 */
    assert_int_equal(count_survivors(*state, filtered(logits, 2, FLT_MAX, 0, 1, 0.13f)), 2);
    assert_int_equal(count_survivors(*state, filtered(logits, 2, FLT_MAX, 0, 1, 0.14f)), 1);
    assert_int_equal(count_survivors(*state, filtered(logits, 2, FLT_MIN, 0, 1, 0)), 2);
}

enum { N_SPREAD = 700, N_LIKELY = 12, LIKELY_STRIDE = 59, N_DRAWS = 200 * RIG_MAX_ROWS };
enum counter { VARY_SEED, VARY_POSITION, VARY_CHOICE };

/* Likely token j, at id j × LIKELY_STRIDE, has odds of j + 1, and the best `n_kept` of them should be drawn. */
static double chi_square(struct rig *rig, struct trial trial, int32_t n_kept, enum counter counter)
{
    int32_t n_drawn[N_LIKELY] = {0};
    for (int32_t first = 0; first < N_DRAWS; first += RIG_MAX_ROWS) {
        struct arena arena = {0};
        struct trial trials[RIG_MAX_ROWS];
        for (int32_t i = 0; i < RIG_MAX_ROWS; i++) {
            trials[i] = trial;
            trials[i].row.seed = counter == VARY_SEED ? first + i : 5;
            trials[i].row.position = counter == VARY_POSITION ? first + i : 0;
            trials[i].row.choice = counter == VARY_CHOICE ? first + i : 0;
        }
        rig_run(rig, trials, RIG_MAX_ROWS, &arena);
        for (int32_t i = 0; i < RIG_MAX_ROWS; i++) {
            assert_int_equal(trials[i].result.token % LIKELY_STRIDE, 0);
            assert_in_range(trials[i].result.token / LIKELY_STRIDE, N_LIKELY - n_kept, N_LIKELY - 1);
            n_drawn[trials[i].result.token / LIKELY_STRIDE]++;
        }
        arena_free(&arena);
    }
    double total = 0, statistic = 0, power = 1.0 / trial.row.knobs.temperature;
    for (int32_t j = N_LIKELY - n_kept; j < N_LIKELY; j++)
        total += pow(j + 1, power);
    for (int32_t j = N_LIKELY - n_kept; j < N_LIKELY; j++) {
        double expected = N_DRAWS * pow(j + 1, power) / total;
        statistic += pow(n_drawn[j] - expected, 2) / expected;
    }
    return statistic;
}

static void test_draws_pass_chi_square(void **state)
{
    /* Each limit is the 99.9th percentile for n_kept − 1 degrees of freedom. The odds total 78. */
    static const struct {
        float temperature, top_p, min_p;
        int32_t top_k, n_kept;
        double limit;
    } plans[] = {
        {1, 1, 0, 0, 12, 31.26},   {0.7f, 1, 0, 0, 12, 31.26}, {2, 1, 0, 5, 5, 18.47},
        {1, 0.8f, 0, 0, 7, 22.46}, {1, 1, 0.3f, 0, 9, 26.12},  {1, 0.7f, 0.1f, 8, 5, 18.47},
    };
    float logits[N_SPREAD];
    for (int32_t token = 0; token < N_SPREAD; token++) {
        int32_t likely = token / LIKELY_STRIDE;
        logits[token] = token % LIKELY_STRIDE == 0 ? logf(likely + 1.0f) : -90.0f;
    }
    struct rig *rig = rig_open(*state, N_SPREAD, RIG_MAX_ROWS, 1);
    for (size_t i = 0; i < COUNT_OF(plans); i++) {
        struct trial trial =
            filtered(logits, N_SPREAD, plans[i].temperature, plans[i].top_k, plans[i].top_p, plans[i].min_p);
        double statistic = chi_square(rig, trial, plans[i].n_kept, i % 3);
        if (statistic > plans[i].limit)
            fail_msg("plan %zu has a chi-square of %.1f", i, statistic);
    }
    rig_close(rig);
}

int run_sampler_correctness_tests(const struct target *target)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(test_mixed_batches, (void *)target),
        cmocka_unit_test_prestate(test_every_k, (void *)target),
        cmocka_unit_test_prestate(test_order_of_the_filters, (void *)target),
        cmocka_unit_test_prestate(test_boundaries_are_exact, (void *)target),
        cmocka_unit_test_prestate(test_weightless_tokens_are_listed_until_top_p_or_min_p_is_on, (void *)target),
        cmocka_unit_test_prestate(test_the_widest_gap_does_not_overflow, (void *)target),
        cmocka_unit_test_prestate(test_draws_pass_chi_square, (void *)target),
    };
    return cmocka_run_group_tests_name("sampler correctness", tests, NULL, NULL);
}
