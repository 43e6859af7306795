#include "kernels/sampler/generate.h"
#include "kernels/sampler/suite.h"
#include "kernels/sampler/trial_json.h"

static void test_stored_vectors(void **state)
{
    json_t *vectors = json_load_file(SAMPLER_VECTORS, 0, NULL);
    assert_true(json_array_size(vectors) > 0);
    for (size_t i = 0; i < json_array_size(vectors); i++) {
        const json_t *vector = json_array_get(vectors, i);
        json_t *outcome = run_json_trial(*state, vector);
        if (!json_equal(outcome, json_object_get(vector, "expected")))
            fail_msg("vector %zu gave %s", i, json_dumps(outcome, 0));
        json_decref(outcome);
    }
    json_decref(vectors);
}

enum { N_NAMED = 40 };

/* Some neighbours of the first id, where the likely tokens often are, others from anywhere, and padding. */
static struct trial with_reports(struct trial trial, uint64_t seed, struct arena *arena)
{
    struct sample_row *row = &trial.row;
    if (row->scored_token < 0)
        row->kept = must_alloc(arena, mask_words(trial.n_vocab), sizeof *row->kept);
    row->n_named = row->n_top >= 0 ? N_NAMED : 0;
    row->named = must_alloc(arena, N_NAMED, sizeof *row->named);
    for (int32_t i = 0; i < N_NAMED; i++)
        row->named[i].token = i < N_NAMED / 2 ? i - 1 : random_below(&seed, trial.n_vocab);
    return trial;
}

static void assert_same_reports(const struct trial *a, const struct trial *b)
{
    if (a->result.status != SAMPLE_OK)
        return;
    assert_memory_equal(a->row.named, b->row.named, a->row.n_named * sizeof *a->row.named);
    if (a->row.kept)
        assert_memory_equal(a->row.kept, b->row.kept, mask_words(a->n_vocab) * sizeof *a->row.kept);
}

/* The baseline gets each row alone, so this also shows that batch mates change nothing. */
static void compare_mixed_batches(const struct target *target, int32_t n_vocab, int32_t n_batches, int32_t n_rows)
{
    static const struct target baseline = {cpu_backend_open, "c", 1};
    struct rig *rig = rig_open(target, n_vocab, n_rows, n_vocab), *solo = rig_open(&baseline, n_vocab, 1, n_vocab);
    uint64_t seed = 1000 + n_vocab;
    for (int32_t batch = 0; batch < n_batches; batch++) {
        struct arena arena = {0};
        struct trial trials[RIG_MAX_ROWS];
        for (int32_t i = 0; i < n_rows; i++) {
            trials[i] = generate_trial(&seed, n_vocab, &arena);
            if (i % 3 > 0)
                trials[i] = with_reports(trials[i], i, &arena);
        }
        rig_run(rig, trials, n_rows, &arena);
        for (int32_t i = 0; i < n_rows; i++) {
            struct trial alone = with_reports(trials[i], i, &arena);
            rig_run(solo, &alone, 1, &arena);
            assert_same_outcome(&trials[i], &alone);
            assert_same_reports(&trials[i], &alone);
        }
        arena_free(&arena);
    }
    rig_close(rig);
    rig_close(solo);
}

static void test_mixed_batches_equal_plain_c(void **state)
{
    compare_mixed_batches(*state, 77, 8, RIG_MAX_ROWS);
    compare_mixed_batches(*state, 2049, 6, RIG_MAX_ROWS);
    compare_mixed_batches(*state, 50257, 2, 16);
    compare_mixed_batches(*state, 151936, 1, 12);
}

static void test_scoring_gives_the_bits_of_drawing(void **state)
{
    enum { N_VOCAB = 1500, N_TRIALS = 200 };
    struct rig *rig = rig_open(*state, N_VOCAB, 1, N_VOCAB);
    uint64_t seed = 8;
    int32_t n_compared = 0;
    for (int32_t i = 0; i < N_TRIALS; i++) {
        struct arena arena = {0};
        struct trial drawn = generate_trial(&seed, N_VOCAB, &arena);
        drawn.row.scored_token = -1;
        drawn.row.processed = false;
        drawn.row.n_top = MAX(drawn.row.n_top, 0);
        rig_run(rig, &drawn, 1, &arena);
        if (drawn.result.status == SAMPLE_OK) {
            struct trial scored = neutral_trial(drawn.logits, N_VOCAB);
            scored.row.scored_token = drawn.result.token;
            scored.row.n_top = drawn.row.n_top;
            rig_run(rig, &scored, 1, &arena);
            assert_same_outcome(&drawn, &scored);
            n_compared++;
        }
        arena_free(&arena);
    }
    assert_true(n_compared > N_TRIALS / 2);
    rig_close(rig);
}

int run_sampler_agreement_tests(const struct target *target)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(test_stored_vectors, (void *)target),
        cmocka_unit_test_prestate(test_mixed_batches_equal_plain_c, (void *)target),
        cmocka_unit_test_prestate(test_scoring_gives_the_bits_of_drawing, (void *)target),
    };
    return cmocka_run_group_tests_name("sampler agreement", tests, NULL, NULL);
}
