/* What the prefix cache saves where a model has windows or states. Each test runs for each of the mixes. */
#include "sim/simulation.h"
#include "support/unit.h"

enum { TWO_BLOCKS = 2 * KV_BLOCK_TOKENS, WINDOW = 40 };

static const struct pools mixes[] = {
    {.n_blocks = 200, .n_window_blocks = 24},
    {.n_blocks = 200, .n_states = 16},
    {.n_blocks = 200, .n_window_blocks = 24, .n_states = 16},
};

static struct scheduler_limits limits_for(struct pools pools)
{
    return (struct scheduler_limits){
        .max_tracks = 16,
        .max_tokens = 48,
        .max_logits = 32,
        .n_free_tokens = 8,
        .pools = pools,
        .window = WINDOW,
        .caches_prefixes = true,
    };
}

/* Returns the tokens that were computed. */
static int64_t run(struct simulation *sim, struct sim_order order)
{
    int64_t before = sim->batch.totals.n_computed_tokens;
    sim_submit(sim, order);
    sim_drain(sim);
    return sim->batch.totals.n_computed_tokens - before;
}

static void a_repeated_prompt_is_cached_to_within_two_blocks(void **state)
{
    struct simulation sim;
    sim_init(&sim, limits_for(*(const struct pools *)*state));
    for (int32_t length = 150; length < 150 + TWO_BLOCKS; length++) {
        int32_t ids[TOY_MAX_CONTEXT];
        struct sim_order order = sim_order_of(ids, length, (uint64_t)length);
        order.max_new_tokens = 100;
        order.score_width = length / KV_BLOCK_TOKENS % 2 - 1;
        run(&sim, order);
        run(&sim, order);
        assert_in_range(length - sim.last_cached, 1, TWO_BLOCKS);
    }
    sim_destroy(&sim);
}

/* With `keeps_reply` false, the next turn drops the reply and the last tokens before it, as templates drop reasoning.
 */
static void converse(struct pools pools, bool keeps_reply)
{
    struct simulation sim;
    sim_init(&sim, limits_for(pools));
    for (uint64_t seed = 0; seed < 40; seed++) {
        uint64_t random = seed;
        int32_t ids[TOY_MAX_CONTEXT];
        struct sim_order order = sim_order_of(ids, TOY_MAX_CONTEXT, seed);
        int32_t n_said = 0;
        for (int turn = 0; turn < 3; turn++) {
            order.prompt.count = n_said + 20 + random_below(&random, 30);
            order.max_new_tokens = 1 + random_below(&random, 50);
            run(&sim, order);
            assert_in_range(n_said - sim.last_cached + KV_BLOCK_TOKENS, 0, TWO_BLOCKS + KV_BLOCK_TOKENS);
            n_said = order.prompt.count + (keeps_reply ? sim.last_output.count : -4);
            if (keeps_reply)
                memcpy(ids + order.prompt.count, sim.last_output.ids, (size_t)sim.last_output.count * sizeof *ids);
            else
                ids[n_said] = (ids[n_said] + 1) % TOY_VOCABULARY;
        }
    }
    sim_destroy(&sim);
}

static void the_next_turn_is_cached_to_within_two_blocks(void **state)
{
    converse(*(const struct pools *)*state, true);
    converse(*(const struct pools *)*state, false);
}

static void siblings_fork_near_the_end_of_their_prompt(void **state)
{
    struct simulation sim;
    sim_init(&sim, limits_for(*(const struct pools *)*state));
    int32_t ids[250], negative[250];
    struct sim_order order = sim_order_of(ids, 250, 1);
    order.n = 5;
    assert_in_range(run(&sim, order), 250, 250 + 4 * TWO_BLOCKS);

    order = sim_order_of(ids, 250, 2);
    order.negative = sim_order_of(negative, 250, 3).prompt;
    order.n = 3;
    assert_in_range(run(&sim, order), 2 * 250, 2 * (250 + 2 * TWO_BLOCKS));
    sim_destroy(&sim);
}

static void answers_reuse_their_question(void **state)
{
    for (int32_t n_question = 200; n_question < 200 + TWO_BLOCKS; n_question++) {
        struct simulation sim;
        sim_init(&sim, limits_for(*(const struct pools *)*state));
        bool together = n_question >= 200 + KV_BLOCK_TOKENS;
        int32_t n_answer = together ? 40 : 8;
        for (uint64_t answer = 0; answer < 4; answer++) {
            int32_t ids[TOY_MAX_CONTEXT];
            struct sim_order order = sim_order_of(ids, n_question + n_answer, 1);
            sim_order_of(ids + n_question, n_answer, 2 + answer);
            order.score_width = 1;
            sim_submit(&sim, order);
            if (!together)
                sim_drain(&sim);
        }
        sim_drain(&sim);
        assert_in_range(sim.batch.totals.n_computed_tokens, n_question, n_question + 4 * n_answer + 3 * TWO_BLOCKS);
        sim_destroy(&sim);
    }
}

/* The first leaves nothing where the others part from it. Those that come together then compute the stretch once. */
static void a_shared_start_is_computed_twice_at_most(void **state)
{
    struct simulation sim;
    sim_init(&sim, limits_for(*(const struct pools *)*state));
    enum { N_START = 150, N_OWN = 120 };
    for (uint64_t i = 0; i < 6; i++) {
        int32_t ids[N_START + N_OWN];
        struct sim_order order = sim_order_of(ids, N_START + N_OWN, 1);
        sim_order_of(ids + N_START, N_OWN, 2 + i);
        sim_submit(&sim, order);
        if (i == 0 || i >= 3)
            sim_drain(&sim);
    }
    assert_in_range(sim.batch.totals.n_computed_tokens, 0, 2 * N_START + 6 * (N_OWN + KV_BLOCK_TOKENS));
    sim_destroy(&sim);
}

static void a_long_sequence_evicts_no_other_prompts_end(void **state)
{
    struct simulation sim;
    sim_init(&sim, limits_for(*(const struct pools *)*state));
    int32_t ids[100], other[200];
    struct sim_order order = sim_order_of(ids, 100, 1);
    run(&sim, order);
    struct sim_order long_one = sim_order_of(other, 200, 2);
    long_one.max_new_tokens = 120;
    run(&sim, long_one);
    run(&sim, order);
    assert_in_range(100 - sim.last_cached, 1, TWO_BLOCKS);
    sim_destroy(&sim);
}

int main(void)
{
    int n_failed = 0;
    for (size_t i = 0; i < COUNT_OF(mixes); i++) {
        struct pools pools = mixes[i];
        const struct CMUnitTest tests[] = {
            cmocka_unit_test_prestate(a_repeated_prompt_is_cached_to_within_two_blocks, &pools),
            cmocka_unit_test_prestate(the_next_turn_is_cached_to_within_two_blocks, &pools),
            cmocka_unit_test_prestate(siblings_fork_near_the_end_of_their_prompt, &pools),
            cmocka_unit_test_prestate(answers_reuse_their_question, &pools),
            cmocka_unit_test_prestate(a_shared_start_is_computed_twice_at_most, &pools),
            cmocka_unit_test_prestate(a_long_sequence_evicts_no_other_prompts_end, &pools),
        };
        n_failed += cmocka_run_group_tests(tests, NULL, NULL);
    }
    return n_failed;
}
