#include "sampling/history.h"
#include "support/unit.h"

enum { N_VOCAB = 40, N_PROMPT = 25, N_OUTPUT = 60 };

/* `expected` is dense, by token. */
static void assert_edits(const struct history *history, const struct token_edit *expected)
{
    int32_t n_edits = 0;
    for (int32_t token = 0; token < N_VOCAB; token++) {
        if (expected[token].bias == 0 && !expected[token].seen)
            continue;
        assert_true(n_edits < history->n_edits);
        const struct token_edit *edit = &history->edits[n_edits++];
        assert_int_equal(edit->token, token);
        assert_true(edit->bias == expected[token].bias);
        assert_int_equal(edit->output_count, expected[token].output_count);
        assert_int_equal(edit->seen, expected[token].seen);
    }
    assert_int_equal(n_edits, history->n_edits);
}

static void edits_match_dense_counts(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 50; seed++) {
        uint64_t random = seed;
        struct token_edit expected[N_VOCAB] = {0};
        struct token_bias biases[N_VOCAB];
        struct sampling_params params = {.knobs = {.repetition_penalty = 1.5f}, .biases = biases};
        for (int32_t token = 0; token < N_VOCAB; token++)
            if (random_below(&random, 4) == 0) {
                expected[token].bias = 2 + random_signed(&random);
                biases[params.n_biases++] = (struct token_bias){token, expected[token].bias};
            }
        int32_t prompt[N_PROMPT];
        for (int i = 0; i < N_PROMPT; i++) {
            prompt[i] = random_below(&random, N_VOCAB);
            expected[prompt[i]].seen = 1;
        }

        struct history history;
        assert_true(history_prepare(&history, &params, (struct token_list){prompt, N_PROMPT}, N_OUTPUT));
        for (int i = 0; i < N_OUTPUT; i++) {
            assert_edits(&history, expected);
            int32_t token = random_below(&random, N_VOCAB);
            history_record(&history, token);
            expected[token].seen = 1;
            expected[token].output_count++;
        }
        history_destroy(&history);
    }
}

static void a_row_without_penalties_has_no_edits(void **state)
{
    (void)state;
    int32_t prompt[] = {1, 2};
    struct sampling_params params = {.knobs = {.repetition_penalty = 1}};
    struct history history;
    assert_true(history_prepare(&history, &params, (struct token_list){prompt, 2}, 4));
    history_record(&history, 3);
    assert_int_equal(history.n_edits, 0);
    history_destroy(&history);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(edits_match_dense_counts),
        cmocka_unit_test(a_row_without_penalties_has_no_edits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
