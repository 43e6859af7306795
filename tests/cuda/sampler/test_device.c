/* What the sampler asks of the device, and what it does when the device fails. Needs the doubles. */
#include "cuda/doubles.h"
#include "cuda/sampler/bare_backend.h"
#include "kernels/sampler/generate.h"

static struct backend *open_sampler(int32_t n_vocab, int32_t max_logits, int32_t max_top, struct error *error)
{
    struct backend *backend = bare_backend_for(n_vocab, error);
    struct step_limits limits = {.max_logits = max_logits, .max_top = max_top};
    if (!backend || backend->ops->reserve(backend, &limits, (struct pools){.n_blocks = 0}, error))
        return backend;
    backend->ops->close(backend);
    return NULL;
}

static bool passes_self_check(int32_t n_vocab, int32_t max_logits, int32_t max_top, struct error *error)
{
    struct backend *backend = open_sampler(n_vocab, max_logits, max_top, error);
    if (!backend)
        return false;
    bool passed = cuda_sampler_self_check(bare_backend_sampler(backend), error);
    backend->ops->close(backend);
    return passed;
}

static void test_self_check_passes_at_any_limits(void **state)
{
    (void)state;
    static const int32_t sizes[][3] = {{1, 1, 1}, {2, 2, 0}, {300, 1, 20}, {300, 3, 2}, {12001, 16, 20}};
    doubles_reset(NULL);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        struct error error = {0};
        if (!passes_self_check(sizes[i][0], sizes[i][1], sizes[i][2], &error))
            fail_msg("size %zu: %s", i, error.message);
    }
    assert_int_equal(doubles_count().complaints, 0);
}

static void test_self_check_notices_a_kernel_that_does_nothing(void **state)
{
    (void)state;
    static const char *const kernels[] = {"sampler_scan", "sampler_weigh", "sampler_draw", "sampler_report"};
    for (size_t i = 0; i < COUNT_OF(kernels); i++) {
        doubles_reset(&(struct doubles_setup){.skipped_kernel = kernels[i]});
        struct error error = {0};
        assert_false(passes_self_check(300, 1, 5, &error));
        assert_non_null(strstr(error.message, "self-check"));
    }
}

/* The self-check has a hook, a bias and every kernel, so it makes each call that a step can. */
static void test_every_failure_is_reported_and_leaks_nothing(void **state)
{
    (void)state;
    struct error error = {0};
    doubles_reset(NULL);
    assert_true(passes_self_check(40, 8, 2, &error));
    struct doubles_counts healthy = doubles_count();
    struct doubles_setup setup;
    const struct {
        int64_t *failing, count;
    } faults[] = {{&setup.failing_allocation, healthy.allocations},
                  {&setup.failing_launch, healthy.launches},
                  {&setup.failing_sync, 3}};
    for (size_t kind = 0; kind < COUNT_OF(faults); kind++) {
        assert_true(faults[kind].count > 0);
        for (int64_t n = 1; n <= faults[kind].count; n++) {
            setup = (struct doubles_setup){0};
            *faults[kind].failing = n;
            doubles_reset(&setup);
            error = (struct error){0};
            assert_false(passes_self_check(40, 8, 2, &error));
            assert_non_null(strstr(error.message, "CUDA failed while"));
            assert_int_equal(doubles_count().live_objects, 0);
        }
    }
}

static void test_too_large_a_vocabulary_is_refused(void **state)
{
    (void)state;
    struct error error = {0};
    assert_null(cuda_sampler_create(&(struct cuda_sampler_config){.n_vocab = (1 << 23) + 1}, &error));
    assert_int_equal(error.kind, ERROR_INVALID);
}

static void test_what_a_step_costs(void **state)
{
    (void)state;
    enum { N_VOCAB = 3000, N_ROWS = 5, RIG_SYNCS = 2 };
    static const struct {
        float temperature, top_p, min_p;
        int32_t top_k, n_top;
        bool hooked;
        int32_t launches, syncs;
    } plans[] = {
        {0, 1, 0, 0, -1, false, 2, 1},    {1, 0.9f, 0, 10, -1, false, 2, 1}, {1, 1, 0.1f, 0, -1, false, 2, 1},
        {1, 0.9f, 0, 0, -1, false, 3, 1}, {1, 1, 0, 0, 5, false, 4, 1},      {0, 1, 0, 0, -1, true, 4, 2},
    };
    doubles_reset(NULL);
    struct arena arena = {0};
    uint64_t seed = 1;
    struct rig *rig = rig_open(&(struct target){bare_backend_open, NULL, 0}, N_VOCAB, N_ROWS, 5);
    for (size_t plan = 0; plan < COUNT_OF(plans); plan++) {
        struct trial trials[N_ROWS];
        for (int32_t i = 0; i < N_ROWS; i++) {
            trials[i] = neutral_trial(generate_logits(&seed, SHAPE_BELL, N_VOCAB, &arena), N_VOCAB);
            trials[i].row.knobs = (struct sample_knobs){.temperature = plans[plan].temperature,
                                                        .top_p = plans[plan].top_p,
                                                        .min_p = plans[plan].min_p,
                                                        .top_k = plans[plan].top_k};
            trials[i].row.n_top = plans[plan].n_top;
            trials[i].hooked = plans[plan].hooked && i % 2;
        }
        struct doubles_counts before = doubles_count();
        rig_run(rig, trials, N_ROWS, &arena);
        struct doubles_counts after = doubles_count();
        assert_int_equal(after.launches - before.launches, plans[plan].launches);
        assert_int_equal(after.syncs - before.syncs - RIG_SYNCS, plans[plan].syncs);
        assert_int_equal(after.allocations, before.allocations);
    }
    rig_close(rig);
    arena_free(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_self_check_passes_at_any_limits),
        cmocka_unit_test(test_self_check_notices_a_kernel_that_does_nothing),
        cmocka_unit_test(test_every_failure_is_reported_and_leaks_nothing),
        cmocka_unit_test(test_too_large_a_vocabulary_is_refused),
        cmocka_unit_test(test_what_a_step_costs),
    };
    return cmocka_run_group_tests_name("CUDA sampler and its device", tests, NULL, NULL);
}
