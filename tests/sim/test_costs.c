/* When a draft model guesses, and how steps are paced, on the toy clock. test_scheduler.c has the random scripts. */
#include "sim/simulation.h"
#include "support/unit.h"

enum { N_OUTPUT = 200 };

static const struct scheduler_limits roomy = {
    .max_tracks = 16,
    .max_tokens = 256,
    .max_logits = 32,
    .n_free_tokens = 8,
    .pools.n_blocks = 400,
    .caches_prefixes = true,
};

/* Rows are free up to four, as on a CPU. */
static const struct toy_speed target_speed = {.least = 1, .per_token = 0.25};

static const struct toy_draft_setup good_draft = {
    .pools.n_blocks = 100,
    .max_tokens = 64,
    .most_guesses = MAX_DRAFT_TOKENS,
    .is_adaptive = true,
    .right_percent = 80,
    .speed = {.least = 0.05, .per_token = 0.02},
};

static void start(struct simulation *sim, struct toy_draft_setup draft)
{
    sim_init(sim, roomy);
    sim->speed = target_speed;
    sim->model.never_repeats = true;
    sim_add_draft(sim, draft);
}

static void submit(struct simulation *sim, int32_t n_prompt, int32_t n_output, int32_t n_choices)
{
    int32_t ids[TOY_MAX_CONTEXT];
    struct sim_order order = sim_order_of(ids, n_prompt, (uint64_t)sim->n_submitted);
    order.max_new_tokens = n_output;
    order.n = n_choices;
    sim_submit(sim, order);
}

/* Tokens a second, over ten replies one after another. */
static double rate_with(struct toy_draft_setup draft)
{
    struct simulation sim;
    start(&sim, draft);
    double before = toy_clock();
    for (int i = 0; i < 10; i++) {
        submit(&sim, 4, N_OUTPUT, 1);
        sim_drain(&sim);
    }
    sim_destroy(&sim);
    return 10 * N_OUTPUT / (toy_clock() - before);
}

/* Three guesses give 1 + 0.8 + 0.64 + 0.512 tokens in 1.15 s, which is 2.57 a second, and no other count does better.
 */
static void a_good_draft_comes_near_the_best_count_of_guesses(void **state)
{
    (void)state;
    assert_true(rate_with(good_draft) > 2.35);
    struct toy_draft_setup fixed = good_draft;
    fixed.is_adaptive = false;
    assert_true(rate_with(fixed) < 2.1);
}

static void a_draft_that_knows_when_it_is_wrong_does_better(void **state)
{
    (void)state;
    struct toy_draft_setup knowing = good_draft;
    knowing.knows_when_wrong = true;
    assert_true(rate_with(knowing) > 1.04 * rate_with(good_draft));
}

static void a_draft_that_is_wrong_or_slow_costs_little(void **state)
{
    (void)state;
    struct toy_draft_setup wrong = good_draft, slow = good_draft, unused = good_draft;
    wrong.right_percent = 0;
    wrong.speed.least = 0.2;
    slow.speed = target_speed;
    unused.most_guesses = 0;
    assert_true(rate_with(wrong) > 0.97 * rate_with(unused));
    assert_true(rate_with(slow) > 0.94 * rate_with(unused)); /* each new try has it catch up */
}

/* Three guesses are free, and give 4 tokens in 1.15 s. A fourth loses, but all seven give 8 in 1.85 s. */
static void a_draft_guesses_past_a_row_that_does_not_pay_alone(void **state)
{
    (void)state;
    struct toy_draft_setup perfect = good_draft;
    perfect.right_percent = 100;
    struct simulation sim;
    start(&sim, perfect);
    sim.speed = (struct toy_speed){.least = 1, .per_token = 1.5 / 8, .tile = 4};
    submit(&sim, 4, 300, 1);
    sim_drain(&sim);
    assert_true(sim.batch.totals.n_accepted_at[MAX_DRAFT_TOKENS - 1] > 25);
    sim_destroy(&sim);
}

static void a_full_batch_never_runs_the_draft(void **state)
{
    (void)state;
    struct simulation sim;
    start(&sim, good_draft);
    submit(&sim, 4, 30, 1);
    sim_drain(&sim);
    int64_t n_before = sim.draft.drafter.n_computed_tokens;
    assert_true(n_before > 0);
    for (int i = 0; i < roomy.n_free_tokens; i++)
        submit(&sim, 20, 30, 1);
    sim_drain(&sim);
    assert_int_equal(sim.draft.drafter.n_computed_tokens, n_before);
    sim_destroy(&sim);
}

static void a_prompt_is_computed_only_for_a_reply_that_repays_it(void **state)
{
    (void)state;
    struct simulation sim;
    start(&sim, good_draft);
    submit(&sim, 200, 100, 1);
    sim_drain(&sim);
    int64_t n_before = sim.draft.drafter.n_computed_tokens;
    assert_true(n_before > 200);
    submit(&sim, 300, 5, 1);
    sim_drain(&sim);
    assert_int_equal(sim.draft.drafter.n_computed_tokens, n_before);
    sim_destroy(&sim);
}

static void a_draft_computes_each_token_once_and_a_shared_prompt_once(void **state)
{
    (void)state;
    struct toy_draft_setup perfect = good_draft;
    perfect.right_percent = 100;
    perfect.is_adaptive = false;
    struct simulation sim;
    start(&sim, perfect);
    submit(&sim, 160, 60, 2);
    sim_drain(&sim);
    assert_true(sim.batch.totals.n_accepted_tokens > 70);
    assert_in_range(sim.draft.drafter.n_computed_tokens, 160, 160 + 2 * 60);
    sim_destroy(&sim);
}

/* A token at the prompt's end costs four times what the first does. */
static void a_long_prompt_beside_a_stream_takes_steps_of_even_length(void **state)
{
    (void)state;
    struct scheduler_limits limits = roomy;
    limits.n_free_tokens = 0;
    struct simulation sim;
    sim_init(&sim, limits);
    sim.speed = (struct toy_speed){.least = 1, .per_token = 0.3, .per_position = 0.01};
    sim.batch.scheduler.pace.cost_per_position = sim.speed.per_position;
    submit(&sim, 20, 100, 1);
    for (int i = 0; i < 5; i++)
        sim_step(&sim);
    submit(&sim, 300, 1, 1);
    int32_t n_steps = 0, n_short_steps = 0;
    for (; sim.n_live == 2; n_steps++) {
        double before = toy_clock();
        sim_step(&sim);
        assert_true(toy_clock() - before < 15);
        n_short_steps += toy_clock() - before < 10;
    }
    assert_int_equal(sim_count_output(&sim, 0), 5 + n_steps);
    assert_in_range(n_short_steps, 0, 2); /* one before prompts have been timed, and the last */
    sim_drain(&sim);
    sim_destroy(&sim);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_good_draft_comes_near_the_best_count_of_guesses),
        cmocka_unit_test(a_draft_that_knows_when_it_is_wrong_does_better),
        cmocka_unit_test(a_draft_that_is_wrong_or_slow_costs_little),
        cmocka_unit_test(a_draft_guesses_past_a_row_that_does_not_pay_alone),
        cmocka_unit_test(a_full_batch_never_runs_the_draft),
        cmocka_unit_test(a_prompt_is_computed_only_for_a_reply_that_repays_it),
        cmocka_unit_test(a_draft_computes_each_token_once_and_a_shared_prompt_once),
        cmocka_unit_test(a_long_prompt_beside_a_stream_takes_steps_of_even_length),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
