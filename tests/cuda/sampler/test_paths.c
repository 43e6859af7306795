/* What only the CUDA sampler has: rows split among blocks, bands from the tally, waves and the cache of biases. The
 * expected bits are the plain C sampler's. An argument multiplies the number of seeds. */
#include <math.h>
#include <stdlib.h>

#include "cuda/sampler/bare_backend.h"
#include "kernels/cuda/sampler/workspace.h"
#include "kernels/sampler/generate.h"

enum { H100_MULTIPROCESSORS = 132 };

static void compare_with_cpu(struct trial *trials, int32_t count, int32_t n_multiprocessors, struct arena *arena)
{
    int32_t n_vocab = trials[0].n_vocab;
    struct rig *gpu = rig_open(&(struct target){bare_backend_open, NULL, n_multiprocessors}, n_vocab, count, n_vocab);
    struct rig *cpu = rig_open(&(struct target){cpu_backend_open, "c", 1}, n_vocab, 1, n_vocab);
    rig_run(gpu, trials, count, arena);
    for (int32_t i = 0; i < count; i++) {
        struct trial expected = trials[i];
        rig_run(cpu, &expected, 1, arena);
        assert_same_outcome(&trials[i], &expected);
        assert_int_equal(trials[i].script.n_calls, expected.script.n_calls);
    }
    rig_close(gpu);
    rig_close(cpu);
}

static const struct sample_knobs filters[] = {
    {.temperature = 0, .top_p = 1},
    {.temperature = 1, .top_p = 1},
    {.temperature = 0.8f, .top_p = 0.95f},
    {.temperature = 4, .top_p = 0.9f},
    {.temperature = 1, .top_p = 1, .top_k = 40},
    {.temperature = 1, .top_p = 1, .min_p = 0.05f},
    {.temperature = 0.7f, .top_p = 0.8f, .top_k = 20, .min_p = 0.01f},
    {.temperature = 2, .top_p = 0.7f, .top_k = 5000},
    {.temperature = 0.05f, .top_p = 1, .top_k = 1000}, /* the k-th token weighs nothing */
    {.temperature = 300, .top_p = 0.5f},               /* a bin of the tally outgrows the shortlist */
    {.temperature = 3, .top_p = 0x1.fffffep-1f},
    {.temperature = 3, .top_p = 0.99f, .min_p = 0.2f},
};

static struct trial filtered_trial(uint64_t *seed, const float *logits, int32_t n_vocab, size_t filter)
{
    struct trial trial = neutral_trial(logits, n_vocab);
    trial.row.knobs = filters[filter];
    trial.row.seed = random_next(seed);
    return trial;
}

static void test_real_vocabularies_split_as_on_an_h100(void **state)
{
    static const int32_t vocabularies[] = {50257, 151936};
    for (int32_t round = 0; round < 2 * *(int32_t *)*state; round++) {
        struct arena arena = {0};
        uint64_t seed = round;
        int32_t n_vocab = vocabularies[round % 2];
        const float *logits =
            generate_logits(&seed, round / 2 % 2 == round % 2 ? SHAPE_ZIPF : SHAPE_BELL, n_vocab, &arena);
        struct trial trials[COUNT_OF(filters)];
        for (size_t i = 0; i < COUNT_OF(filters); i++) {
            trials[i] = filtered_trial(&seed, logits, n_vocab, i);
            trials[i].row.n_top = i % 4 == 1 ? 20 : 0;
            trials[i].row.processed = i > 1;
        }
        compare_with_cpu(trials, COUNT_OF(filters), H100_MULTIPROCESSORS, &arena);
        arena_free(&arena);
    }
}

/* Listing every kept token shows a cut that is off by one, which a draw would hardly ever. */
static void test_cuts_keep_the_same_tokens(void **state)
{
    enum { N_VOCAB = 2 * SHORTLIST_TOKENS + 1001 };
    static const enum logit_shape shapes[] = {SHAPE_BELL, SHAPE_TIED, SHAPE_ZIPF, SHAPE_NEARLY_FLAT, SHAPE_SPARSE};
    for (size_t round = 0; round < COUNT_OF(shapes) * *(int32_t *)*state; round++) {
        struct arena arena = {0};
        uint64_t seed = round;
        const float *logits = generate_logits(&seed, shapes[round % COUNT_OF(shapes)], N_VOCAB, &arena);
        struct trial trials[COUNT_OF(filters)];
        for (size_t i = 0; i < COUNT_OF(filters); i++) {
            trials[i] = filtered_trial(&seed, logits, N_VOCAB, i);
            trials[i].row.n_top = i > 1 ? N_VOCAB : SHORTLIST_TOKENS + (int32_t)i;
            trials[i].row.processed = true;
        }
        compare_with_cpu(trials, COUNT_OF(filters), 1, &arena);
        arena_free(&arena);
    }
}

/* Equal weights at a bin's very edge, and at its other edge, make one of the tally's two bounds exact. */
static void test_top_p_where_the_tally_has_no_slack(void **state)
{
    (void)state;
    enum { N_VOCAB = SHORTLIST_TOKENS + 500, N_ROWS = 16 };
    struct arena arena = {0};
    struct trial trials[N_ROWS];
    for (int32_t i = 0; i < N_ROWS; i++) {
        float *logits = must_alloc(&arena, N_VOCAB, sizeof *logits);
        for (int32_t token = 1; token < N_VOCAB; token++)
            logits[token] = logf(token % 2 ? 0.5f : 0.25f) + (i % 2 ? 1e-5f : -1e-5f);
        trials[i] = neutral_trial(logits, N_VOCAB);
        int32_t tokens_from_the_step = i / 2 - N_ROWS / 4;
        trials[i].row.knobs.top_p = 2.0f / 3 + (float)tokens_from_the_step / N_VOCAB;
        trials[i].row.n_top = N_VOCAB;
        trials[i].row.processed = true;
    }
    compare_with_cpu(trials, N_ROWS, 1, &arena);
    arena_free(&arena);
}

static void test_mixed_batches_split_as_on_an_h100(void **state)
{
    for (int32_t round = 0; round < *(int32_t *)*state; round++) {
        struct arena arena = {0};
        uint64_t seed = 77 + round;
        struct trial trials[8];
        int32_t n_vocab = round % 4 == 3 ? 151936 : 16384 + random_below(&seed, 20000);
        for (size_t i = 0; i < COUNT_OF(trials); i++)
            trials[i] = generate_trial(&seed, n_vocab, &arena);
        compare_with_cpu(trials, COUNT_OF(trials), H100_MULTIPROCESSORS, &arena);
        arena_free(&arena);
    }
}

static float *random_bias(uint64_t *seed, int32_t n_vocab, struct arena *arena)
{
    return generate_logits(seed, SHAPE_BELL, n_vocab, arena);
}

static void test_steps_that_outgrow_staging(void **state)
{
    (void)state;
    enum { N_VOCAB = 600, N_ROWS = RIG_MAX_ROWS, N_MASKS = 11 };
    enum { MANY_EDITS = 1, MANY_BIASES = 2, MANY_HOOKS = 4 };
    _Static_assert(N_ROWS > MOST_CACHED_BIASES + 0 && N_ROWS > MOST_HOOKED_ROWS + 0 && N_ROWS > 2 * STAGED_FULL_ROWS,
                   "each limit is passed");
    static const int32_t loads[] = {MANY_EDITS, MANY_BIASES, MANY_HOOKS, MANY_EDITS | MANY_BIASES | MANY_HOOKS};
    uint64_t seed = 5;
    for (size_t load = 0; load < COUNT_OF(loads); load++) {
        struct arena arena = {0};
        uint32_t *masks = must_alloc(&arena, N_MASKS * mask_words(N_VOCAB), sizeof *masks);
        for (int32_t word = 0; word < N_MASKS * mask_words(N_VOCAB); word++)
            masks[word] = (uint32_t)random_next(&seed);
        struct trial trials[N_ROWS];
        for (int32_t i = 0; i < N_ROWS; i++) {
            trials[i] = neutral_trial(generate_logits(&seed, SHAPE_BELL, N_VOCAB, &arena), N_VOCAB);
            struct sample_row *row = &trials[i].row;
            struct token_edit *edits = must_alloc(&arena, N_VOCAB, sizeof *edits);
            for (int32_t token = 0; token < N_VOCAB; token++)
                edits[token] = (struct token_edit){token, 0, random_below(&seed, 3), 1};
            row->edits = edits;
            row->n_edits = loads[load] & MANY_EDITS ? N_VOCAB : 0;
            row->knobs.frequency_penalty = 1;
            row->dense_bias = loads[load] & MANY_BIASES ? random_bias(&seed, N_VOCAB, &arena) : NULL;
            row->mask = masks + random_below(&seed, N_MASKS) * mask_words(N_VOCAB);
            row->n_top = 0;
            row->processed = true;
            trials[i].hooked = loads[load] & MANY_HOOKS;
            trials[i].script = (struct hook_script){.write = {{i, 9.0f}}, .n_writes = 1, .fails = i == 40};
        }
        compare_with_cpu(trials, N_ROWS, 0, &arena);
        arena_free(&arena);
    }
}

/* Bias b favours token b + 1, over logits that are all zero. */
static void test_biases_stay_on_the_device_by_id(void **state)
{
    (void)state;
    enum { N_VOCAB = 300, N_ROWS = 3, N_BIASES = 5 };
    static const int32_t steps[][N_ROWS] = {{0, 1, 2}, {2, 3, 1}, {4, 4, 3}, {0, 1, 2}, {2, 0, 4}, {3, 3, 3}};
    struct error error = {0};
    struct backend *backend = bare_backend_for(N_VOCAB, &error);
    if (!backend) {
        fail_msg("%s", error.message);
        return;
    }
    assert_true(backend->ops->reserve(backend, &(struct step_limits){.max_logits = N_ROWS},
                                      (struct pools){.n_blocks = 0}, &error));
    assert_true(cuda_sampler_self_check(bare_backend_sampler(backend), &error));
    static const float zeros[N_VOCAB];
    assert_true(backend->ops->write_value(backend, 1, zeros, 1, &error));
    float biases[N_BIASES][N_VOCAB] = {0};
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        for (int32_t b = 0; b < N_BIASES; b++)
            biases[b][b + 1] = i == 1 && b < 3 ? 0 : 1; /* the second step must not read 1 or 2 again */
        struct sample_row rows[N_ROWS];
        struct sample_result results[N_ROWS];
        for (int32_t row = 0; row < N_ROWS; row++)
            rows[row] = (struct sample_row){.negative_logits = -1,
                                            .scored_token = -1,
                                            .n_top = -1,
                                            .dense_bias = biases[steps[i][row]],
                                            .dense_bias_id = steps[i][row]};
        struct step step = {.n_rows = N_ROWS, .row = rows, .result = results};
        assert_true(backend->ops->run(backend, NULL, &step, &error));
        for (int32_t row = 0; row < N_ROWS; row++)
            assert_int_equal(results[row].token, steps[i][row] + 1);
    }
    backend->ops->close(backend);
}

int main(int argc, char **argv)
{
    int32_t n_seeds = argc > 1 ? (int32_t)strtol(argv[1], NULL, 10) : 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(test_real_vocabularies_split_as_on_an_h100, &n_seeds),
        cmocka_unit_test_prestate(test_cuts_keep_the_same_tokens, &n_seeds),
        cmocka_unit_test(test_top_p_where_the_tally_has_no_slack),
        cmocka_unit_test_prestate(test_mixed_batches_split_as_on_an_h100, &n_seeds),
        cmocka_unit_test(test_steps_that_outgrow_staging),
        cmocka_unit_test(test_biases_stay_on_the_device_by_id),
    };
    return cmocka_run_group_tests_name("CUDA sampler paths", tests, NULL, NULL);
}
