/* Seeded scripts of submit, cancel and step on tiny pools, and the scheduler's promises one by one. */
#include "sim/simulation.h"
#include "support/unit.h"

enum { N_STEMS = 3, STEM_TOKENS = 100, MOST_NEW_TOKENS = 50 };

struct script {
    uint64_t random;
    int32_t stem[N_STEMS][STEM_TOKENS];
};

static void fill_tokens(uint64_t *random, int32_t *tokens, int32_t count)
{
    for (int32_t i = 0; i < count; i++)
        tokens[i] = random_below(random, TOY_VOCABULARY);
}

/* Part of a common stem, often ending on a block's edge, and sometimes altered at one place. */
static struct token_list random_prompt(struct script *script, int32_t *ids)
{
    uint64_t *random = &script->random;
    int32_t count = 1 + random_below(random, STEM_TOKENS);
    if (random_below(random, 3) == 0)
        count = KV_BLOCK_TOKENS * (1 + random_below(random, 5)) + random_below(random, 3) - 1;
    memcpy(ids, script->stem[random_below(random, N_STEMS)], sizeof script->stem[0]);
    if (random_below(random, 2) == 0)
        fill_tokens(random, ids + random_below(random, count), 1);
    return (struct token_list){ids, count};
}

static void submit_random(struct simulation *sim, struct script *script)
{
    uint64_t *random = &script->random;
    int32_t prompt[STEM_TOKENS], negative[STEM_TOKENS];
    struct sim_order order = {.prompt = random_prompt(script, prompt)};
    if (random_below(random, 4) == 0)
        order.negative = random_prompt(script, negative);
    order.max_new_tokens = random_below(random, 8) == 0 ? 0 : random_below(random, MOST_NEW_TOKENS);
    order.score_width = random_below(random, 3) == 0 ? random_below(random, TOY_MAX_TOP + 1) : -1;
    order.may_end_early = random_below(random, 4) == 0;
    order.is_salted = random_below(random, 5) == 0;
    order.n = random_below(random, 4) == 0 ? 3 : 1;
    order.is_constrained = random_below(random, 5) == 0;
    order.priority = random_below(random, 6) == 0 ? random_below(random, 3) - 1 : 0;

    if (order.negative.count > 0 && sim->batch.scheduler.limits.pools.n_states == 1)
        return;
    int32_t n_appended = MAX(order.max_new_tokens - 1, 0);
    int32_t n_blocks = blocks_for(order.prompt.count + n_appended) +
                       (order.negative.count > 0 ? blocks_for(order.negative.count + n_appended) : 0);
    if (n_blocks <= sim->batch.scheduler.limits.pools.n_blocks && sim->n_open_choices + order.n <= SIM_MAX_CHOICES)
        sim_submit(sim, order);
}

/* Windows and states get as little room as sizing would ever give them, or somewhat more. */
static struct scheduler_limits random_limits(uint64_t *random, bool has_windows, bool has_states)
{
    struct scheduler_limits limits = {.caches_prefixes = random_below(random, 8) != 0};
    limits.max_tracks = 1 + random_below(random, 12);
    limits.max_tokens = 2 + random_below(random, random_below(random, 2) ? 10 : 150);
    limits.max_logits = 2 + random_below(random, 24);
    limits.pools.n_blocks = 3 + random_below(random, has_windows ? 60 : 30);
    limits.n_free_tokens = random_below(random, 3) == 0 ? 12 : 0;
    if (has_windows) {
        limits.window = 1 + random_below(random, 50);
        int64_t n_least = window_most_blocks(limits.window, JOB_MAX_TRACKS, limits.max_tokens);
        limits.pools.n_window_blocks = (int32_t)MIN(n_least, limits.pools.n_blocks) + random_below(random, 2) * 10;
    }
    limits.pools.n_states = has_states ? 1 + random_below(random, 16) : 0;
    return limits;
}

/* Its kinds of cache are not the target's, and it is often short of room. */
static struct toy_draft_setup random_draft(uint64_t *random)
{
    struct scheduler_limits limits = random_limits(random, random_below(random, 2), random_below(random, 2));
    struct toy_draft_setup setup = {
        .pools = limits.pools,
        .window = limits.window,
        .max_tokens = limits.max_tokens,
        .speed = {.least = 0.05, .per_token = 0.01},
    };
    setup.most_guesses = 1 + random_below(random, MAX_DRAFT_TOKENS);
    setup.is_adaptive = random_below(random, 2);
    setup.right_percent = 50 + random_below(random, 51);
    return setup;
}

/* The scripts must reach the paths that they are here for. */
struct coverage {
    int64_t finished, preemptions, evictions, skipped, skipped_scoring, follows;
    int64_t accepted_tokens, wrong_drafts, constrained_drafts, late_masks;
    int64_t guesses, constrained_guesses, draft_prefix_hits;
    int64_t windows_hit, windows_evicted, snapshots_taken, snapshots_hit, snapshots_evicted, recomputed;
};

static void add_coverage(struct coverage *sum, const struct simulation *sim)
{
    const struct scheduler *scheduler = &sim->batch.scheduler;
    sum->finished += sim->n_finished;
    sum->preemptions += scheduler->n_preemptions;
    sum->evictions += sim->n_evictions;
    sum->skipped += sim->n_skipped;
    sum->skipped_scoring += sim->n_skipped_scoring;
    sum->follows += sim->n_follows;
    sum->accepted_tokens += sim->batch.totals.n_accepted_tokens;
    sum->wrong_drafts += sim->n_wrong_drafts;
    sum->constrained_drafts += sim->n_constrained_drafts;
    sum->guesses += sim->draft.n_guesses;
    sum->constrained_guesses += sim->n_constrained_guesses;
    sum->draft_prefix_hits += sim->draft.n_prefix_hits;
    sum->late_masks += sim->n_late_masks;
    sum->windows_hit += sim->n_windows_hit;
    sum->windows_evicted += scheduler->store.windows.annex.n_evictions;
    sum->snapshots_taken += sim->n_snapshots_taken;
    sum->snapshots_hit += sim->n_snapshots_hit;
    sum->snapshots_evicted += scheduler->store.states.n_evictions;
    sum->recomputed += sim->n_recomputed;
}

static void run_scripts(bool has_windows, bool has_states)
{
    struct coverage sum = {0};
    for (uint64_t seed = 0; seed < 200; seed++) {
        struct script script = {.random = seed};
        uint64_t *random = &script.random;
        for (int i = 0; i < N_STEMS; i++)
            fill_tokens(random, script.stem[i], STEM_TOKENS);
        struct simulation sim;
        sim_init(&sim, random_limits(random, has_windows, has_states));
        sim.late_percent = random_below(random, 70);
        sim.speed = (struct toy_speed){.least = (double)(seed % 4), .per_token = 0.5};
        if (sim.batch.scheduler.limits.n_free_tokens > 0 && seed % 3 > 0)
            sim_add_draft(&sim, random_draft(&(uint64_t){seed + 1000}));
        for (int event = 0; event < 400; event++) {
            int32_t kind = random_below(random, 100);
            sim.pauses = event / 20 == 10;
            if (kind < 8)
                submit_random(&sim, &script);
            else if (kind < 11 && sim.n_live > 0)
                sim_cancel(&sim, random_below(random, sim.n_live));
            else
                sim_step(&sim);
        }
        sim_drain(&sim);
        add_coverage(&sum, &sim);
        sim_destroy(&sim);
    }
    assert_true(sum.finished > 2000 && sum.preemptions > 150 && sum.evictions > 2000);
    assert_true(sum.skipped > 10000 && sum.skipped_scoring > 10000 && sum.follows > 10);
    assert_true(sum.accepted_tokens > 1000 && sum.wrong_drafts > 1000);
    assert_true(sum.constrained_drafts > 100 && sum.late_masks > 1000);
    assert_true(sum.guesses > 2000 && sum.constrained_guesses > 50 && sum.draft_prefix_hits > 20);
    assert_true(!has_windows || (sum.windows_hit > 300 && sum.windows_evicted > 3000));
    assert_true(!has_states ||
                (sum.snapshots_taken > 3000 && sum.snapshots_hit > 1000 && sum.snapshots_evicted > 1000));
    assert_true(!(has_windows || has_states) || sum.recomputed > 300);
}

static void scripts_match_the_oracle_with_full_attention(void **state)
{
    (void)state;
    run_scripts(false, false);
}

static void scripts_match_the_oracle_with_windows(void **state)
{
    (void)state;
    run_scripts(true, false);
}

static void scripts_match_the_oracle_with_states(void **state)
{
    (void)state;
    run_scripts(false, true);
}

static void scripts_match_the_oracle_with_all_three(void **state)
{
    (void)state;
    run_scripts(true, true);
}

static const struct scheduler_limits roomy = {
    .max_tracks = 16, .max_tokens = 64, .max_logits = 32, .pools.n_blocks = 200, .caches_prefixes = true};

static void siblings_pay_for_their_prompt_once(void **state)
{
    (void)state;
    struct simulation sim;
    sim_init(&sim, roomy);
    int32_t ids[128];
    struct sim_order order = sim_order_of(ids, 128, 1);
    order.n = 8;
    sim_submit(&sim, order);
    sim_drain(&sim);
    assert_int_equal(sim.batch.totals.n_computed_tokens, 128 + 7);
    sim_destroy(&sim);
}

static void scored_answers_share_their_context(void **state)
{
    (void)state;
    for (int together = 0; together < 2; together++) {
        struct simulation sim;
        sim_init(&sim, roomy);
        for (int32_t answer = 0; answer < 3; answer++) {
            int32_t ids[132];
            struct sim_order order = sim_order_of(ids, 132, 1);
            ids[128] = answer;
            order.score_width = 1;
            sim_submit(&sim, order);
            if (!together)
                sim_drain(&sim);
        }
        sim_drain(&sim);
        /* A later answer computes its own four tokens, and the position that predicts the first of them. */
        assert_int_equal(sim.batch.totals.n_computed_tokens, 132 + 2 * 5);
        sim_destroy(&sim);
    }
}

static void a_long_prompt_does_not_hold_up_a_shorter_one(void **state)
{
    (void)state;
    struct simulation sim;
    sim_init(&sim, roomy);
    int32_t ids[150];
    sim_submit(&sim, sim_order_of(ids, 150, 1));
    struct sim_order shorter = sim_order_of(ids, 50, 2);
    shorter.max_new_tokens = 5;
    sim_submit(&sim, shorter);
    for (int32_t i = 0; i < shorter.max_new_tokens; i++)
        assert_in_range(sim_step(&sim)->work[0].n_tokens[0], roomy.max_tokens / 16, roomy.max_tokens / 16 + 1);
    assert_int_equal(sim.n_finished, 1);
    assert_int_equal(sim_step(&sim)->work[0].n_tokens[0], roomy.max_tokens);
    sim_drain(&sim);
    sim_destroy(&sim);
}

/* The bound in docs/architecture.md, as a client sees it, beside any others that are fewer than the seats. */
static void a_request_waits_no_longer_than_the_bound(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 150; seed++) {
        uint64_t random = seed;
        struct scheduler_limits limits = {.max_logits = 32, .pools.n_blocks = 400, .caches_prefixes = seed % 2};
        limits.max_tracks = 2 + random_below(&random, 12);
        limits.max_tokens = 16 + random_below(&random, 100);
        struct simulation sim;
        sim_init(&sim, limits);
        int32_t ids[100];
        int32_t n_others = 1 + random_below(&random, MIN(limits.max_tracks - 1, 4));
        for (int32_t i = 0; i < n_others; i++) {
            struct sim_order other = sim_order_of(ids, 1 + random_below(&random, 100), random_next(&random));
            other.n = 1 + random_below(&random, 15);
            other.max_new_tokens = 60;
            sim_submit(&sim, other);
            for (int32_t n_steps = random_below(&random, 10); n_steps > 0; n_steps--)
                sim_step(&sim);
        }
        struct sim_order order = sim_order_of(ids, 1 + random_below(&random, 100), random_next(&random));
        order.max_new_tokens = 10;
        sim_submit(&sim, order);

        int32_t slice = MAX(MIN(limits.max_tokens / 16, (limits.max_tokens - limits.max_tracks) / (n_others + 1)), 1);
        for (int64_t n_steps = 0; sim_count_output(&sim, sim.n_live - 1) == 0; n_steps++) {
            assert_true(n_steps < divide_up(order.prompt.count, slice));
            sim_step(&sim);
        }
        for (int32_t n_output = 2; n_output < order.max_new_tokens; n_output++) {
            sim_step(&sim);
            assert_int_equal(sim_count_output(&sim, sim.n_live - 1), n_output);
        }
        while (sim.n_live > 0)
            sim_cancel(&sim, 0);
        sim_destroy(&sim);
    }
}

static void a_job_that_waits_for_blocks_bars_nobody_and_is_not_starved(void **state)
{
    (void)state;
    struct scheduler_limits limits = roomy;
    limits.pools.n_blocks = 11;
    limits.max_tokens = 256;
    struct simulation sim;
    sim_init(&sim, limits);
    int32_t ids[150];
    struct sim_order first = sim_order_of(ids, 50, 1);
    first.max_new_tokens = 20;
    sim_submit(&sim, first);
    struct sim_order large = sim_order_of(ids, 150, 2);
    large.max_new_tokens = 2;
    sim_submit(&sim, large);

    /* Small ones keep coming, and never leave the large one room of their own accord. */
    for (int32_t step = 0; step < first.max_new_tokens; step++) {
        struct sim_order small = sim_order_of(ids, 5, 3 + (uint64_t)step);
        small.max_new_tokens = 3;
        sim_submit(&sim, small);
        sim_step(&sim);
        assert_true(sim_count_output(&sim, sim.n_live - 1) == 1);
    }
    assert_int_equal(sim_count_output(&sim, 0), 0);
    sim_step(&sim);
    assert_int_equal(sim_count_output(&sim, 0), 1);
    assert_true(sim.batch.scheduler.n_preemptions > 0);
    sim_drain(&sim);
    sim_destroy(&sim);
}

static void a_lower_priority_number_takes_the_only_seat(void **state)
{
    (void)state;
    struct scheduler_limits limits = roomy;
    limits.max_tracks = 1;
    struct simulation sim;
    sim_init(&sim, limits);
    const int64_t priorities[] = {0, 1, -1, 0};
    const int32_t outputs[] = {2, 0, 2, 0};
    for (size_t i = 0; i < COUNT_OF(priorities); i++) {
        int32_t ids[5];
        struct sim_order order = sim_order_of(ids, 5, i);
        order.max_new_tokens = 10;
        order.priority = priorities[i];
        sim_submit(&sim, order);
        sim_step(&sim);
    }
    for (int32_t i = 0; i < sim.n_live; i++)
        assert_int_equal(sim_count_output(&sim, i), outputs[i]);
    sim_drain(&sim);
    sim_destroy(&sim);
}

/* With one choice of each running, the pool would have room for five choices in all. */
static void groups_of_siblings_stay_together_in_a_small_pool(void **state)
{
    (void)state;
    struct scheduler_limits limits = roomy;
    limits.pools.n_blocks = 54;
    struct simulation sim;
    sim_init(&sim, limits);
    for (uint64_t seed = 0; seed < 8; seed++) {
        int32_t ids[129];
        struct sim_order order = sim_order_of(ids, 129, seed);
        order.n = 8;
        order.max_new_tokens = 15;
        sim_submit(&sim, order);
    }
    sim_step(&sim);
    assert_true(seating_count(&sim.batch.scheduler.seating).n_running >= 14);
    sim_drain(&sim);
    sim_destroy(&sim);
}

static void jobs_that_outgrow_the_pool_together_all_finish(void **state)
{
    (void)state;
    struct scheduler_limits limits = roomy;
    limits.pools.n_blocks = 15;
    struct simulation sim;
    sim_init(&sim, limits);
    for (uint64_t seed = 0; seed < 4; seed++) {
        int32_t ids[8];
        struct sim_order order = sim_order_of(ids, 8, seed);
        order.max_new_tokens = 9 * KV_BLOCK_TOKENS - 8;
        sim_submit(&sim, order);
    }
    sim_drain(&sim);
    assert_int_equal(sim.n_finished, 4);
    assert_true(sim.batch.scheduler.n_preemptions > 0);
    sim_destroy(&sim);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(scripts_match_the_oracle_with_full_attention),
        cmocka_unit_test(scripts_match_the_oracle_with_windows),
        cmocka_unit_test(scripts_match_the_oracle_with_states),
        cmocka_unit_test(scripts_match_the_oracle_with_all_three),
        cmocka_unit_test(siblings_pay_for_their_prompt_once),
        cmocka_unit_test(scored_answers_share_their_context),
        cmocka_unit_test(a_long_prompt_does_not_hold_up_a_shorter_one),
        cmocka_unit_test(a_request_waits_no_longer_than_the_bound),
        cmocka_unit_test(a_job_that_waits_for_blocks_bars_nobody_and_is_not_starved),
        cmocka_unit_test(a_lower_priority_number_takes_the_only_seat),
        cmocka_unit_test(groups_of_siblings_stay_together_in_a_small_pool),
        cmocka_unit_test(jobs_that_outgrow_the_pool_together_all_finish),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
