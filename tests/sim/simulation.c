#include "sim/simulation.h"

#include <stdlib.h>

#include "engine/schedule/pack.h"
#include "support/unit.h"

void sim_init(struct simulation *sim, struct scheduler_limits limits)
{
    *sim = (struct simulation){
        .step_limits = {limits.max_tokens, MIN(MAX(limits.max_tracks, JOB_MAX_TRACKS), limits.max_tokens),
                        limits.max_logits, TOY_MAX_TOP, TOY_MAX_CONTEXT},
    };
    assert_true(scheduler_init(&sim->scheduler, &limits));
    assert_true(pack_init(&sim->step, &sim->step_limits, &sim->arena));
    sim->kv = arena_alloc(&sim->arena, (size_t)limits.n_blocks * KV_BLOCK_TOKENS, sizeof *sim->kv);
}

void sim_destroy(struct simulation *sim)
{
    assert_int_equal(sim->n_live, 0);
    assert_int_equal(block_pool_available(&sim->scheduler.store.pool), sim->scheduler.limits.n_blocks);
    scheduler_destroy(&sim->scheduler);
    arena_free(&sim->arena);
}

/* free + cached + held = total, with the references counted afresh from the tracks. */
static void check_books(const struct simulation *sim)
{
    const struct kv_store *store = &sim->scheduler.store;
    int32_t *references = calloc((size_t)store->pool.n_blocks, sizeof *references);
    for (int32_t j = 0; j < sim->n_live; j++)
        for (int32_t t = 0; t < sim->live[j]->job.n_tracks; t++)
            for (int32_t b = 0; b < sim->live[j]->job.track[t].n_blocks; b++)
                references[sim->live[j]->job.track[t].blocks[b]]++;
    int32_t n_held = 0, n_cached = 0;
    for (block_id id = 0; id < store->pool.n_blocks; id++) {
        assert_int_equal(block_pool_references(&store->pool, id), references[id]);
        assert_true(references[id] <= 1 || prefix_cache_holds(&store->prefixes, id));
        n_held += references[id] > 0;
        n_cached += references[id] == 0 && prefix_cache_holds(&store->prefixes, id);
    }
    free(references);
    assert_int_equal(store->pool.n_cached, n_cached);
    assert_int_equal(store->pool.n_free + n_cached + n_held, store->pool.n_blocks);
    assert_int_equal(sim->scheduler.n_running + sim->scheduler.n_waiting, sim->n_live);
}

void sim_submit(struct simulation *sim, struct sim_order order)
{
    struct score_sheet *sheet = NULL;
    if (order.score_width >= 0) {
        sheet = arena_alloc(&sim->arena, 1, sizeof *sheet);
        assert_true(score_sheet_init(sheet, order.prompt.count, order.score_width, &sim->arena));
    }
    struct cache_scope scope = {{order.salt}};
    for (int32_t i = 0; i < order.n; i++) {
        struct sim_job *job = arena_alloc(&sim->arena, 1, sizeof *job);
        *job = (struct sim_job){.n_left = order.max_new_tokens, .seed = (uint64_t)sim->n_submitted++ % 4};
        assert_true(job_add_track(&job->job, order.prompt, order.max_new_tokens, &scope, sheet));
        if (order.negative.count > 0)
            assert_true(job_add_track(&job->job, order.negative, order.max_new_tokens, &scope, NULL));
        assert_true(sim->n_live < SIM_MAX_JOBS);
        sim->live[sim->n_live++] = job;
        scheduler_add(&sim->scheduler, &job->job);
    }
    check_books(sim);
}

void sim_cancel(struct simulation *sim, int32_t index)
{
    scheduler_remove(&sim->scheduler, &sim->live[index]->job);
    job_destroy(&sim->live[index]->job);
    memmove(sim->live + index, sim->live + index + 1, (size_t)(--sim->n_live - index) * sizeof *sim->live);
    check_books(sim);
}

static void check_sheet(const struct track *track, const uint64_t *logits)
{
    const struct score_sheet *sheet = track->sheet;
    assert_int_equal(sheet->n_scored, sheet->n_tokens);
    for (int32_t i = 1; i < sheet->n_tokens; i++) {
        assert_true(sheet->score[i].logprob == toy_logprob(logits[i - 1], track->tokens[i]));
        assert_int_equal(sheet->score[i].n_top, sheet->width);
        for (int32_t k = 0; k < sheet->width; k++)
            assert_true(sheet->score[i].top[k].logprob == toy_logprob(logits[i - 1], k));
    }
}

static void check_completed(const struct sim_job *job, const struct sample_result *drawn)
{
    uint64_t last[JOB_MAX_TRACKS] = {0}, logits[TOY_MAX_CONTEXT];
    for (int32_t t = 0; t < job->job.n_tracks; t++) {
        const struct track *track = &job->job.track[t];
        assert_int_equal(track->n_computed, track->n_known);
        toy_logits(track->tokens, track->n_known, track->scope.digest[0], logits);
        last[t] = logits[track->n_known - 1];
        if (track->sheet)
            check_sheet(track, logits);
    }
    if (job->n_left > 0) {
        assert_int_equal(drawn->token, toy_draw(last[0], last[1], job->seed));
        assert_true(drawn->logprob == toy_logprob(last[0], drawn->token));
    }
}

static void check_step(const struct simulation *sim)
{
    const struct step *step = &sim->step;
    assert_in_range(step->n_tokens, 1, sim->step_limits.max_tokens);
    assert_in_range(step->n_spans, 1, sim->step_limits.max_spans);
    assert_in_range(step->n_logits, step->n_rows, sim->step_limits.max_logits);
    for (int32_t i = 1; i < step->n_logits; i++)
        assert_true(step->logit_token[i - 1] < step->logit_token[i]);
    for (int32_t i = 0; i < step->n_tokens; i++)
        if (step->kv_slot[i] >= 0)
            assert_false(prefix_cache_holds(&sim->scheduler.store.prefixes, step->kv_slot[i] / KV_BLOCK_TOKENS));
}

static int32_t count_cached(const struct simulation *sim)
{
    int32_t count = 0;
    for (block_id id = 0; id < sim->scheduler.limits.n_blocks; id++)
        count += prefix_cache_holds(&sim->scheduler.store.prefixes, id);
    return count;
}

/* Mostly right, by asking the oracle. */
static void add_drafts(struct simulation *sim, const struct plan *plan)
{
    for (int32_t w = 0; w < plan->n_work && plan->n_spare > 0; w++) {
        struct sim_job *job = (struct sim_job *)plan->work[w].job;
        if (!plan->work[w].completes || job->job.n_tracks > 1 || job->n_left < 2)
            continue;
        struct track *track = &job->job.track[0];
        int32_t count = random_below(&sim->random, MIN(job->n_left, 8));
        for (int32_t at = track->n_known; at < track->n_known + count; at++) {
            uint64_t logits[TOY_MAX_CONTEXT];
            toy_logits(track->tokens, at, track->scope.digest[0], logits);
            bool wrong = random_below(&sim->random, 5) == 0;
            track->tokens[at] = (toy_draw(logits[at - 1], 0, job->seed) + wrong) % TOY_VOCABULARY;
        }
        assert_in_range(scheduler_add_draft(&sim->scheduler, w, count), 0, count);
    }
}

static void run_plan(struct simulation *sim, const struct plan *plan)
{
    uint64_t span_salt[SIM_MAX_JOBS * JOB_MAX_TRACKS];
    pack_begin(&sim->step);
    for (const struct work *work = plan->work; work < plan->work + plan->n_work; work++) {
        const struct sim_job *job = (struct sim_job *)work->job;
        int32_t span = sim->step.n_spans;
        struct sample_row *row = pack_work(&sim->step, work, job->n_left > 0);
        for (int32_t i = 0; row && i <= work->n_drafted; i++)
            row[i].seed = job->seed;
        for (; span < sim->step.n_spans; span++)
            span_salt[span] = job->job.track[0].scope.digest[0];
        sim->n_follows += work->follows[0] || work->follows[1];
    }
    check_step(sim);
    toy_run(&sim->step, span_salt, sim->kv);
    sim->n_steps++;
    sim->n_computed += sim->step.n_tokens;
}

static void finish(struct simulation *sim, struct sim_job *job)
{
    *(job->job.track[0].sheet ? &sim->n_skipped_scoring : &sim->n_skipped) += job->job.track[0].n_skipped;
    sim->n_finished++;
    int32_t index = 0;
    while (sim->live[index] != job)
        index++;
    sim_cancel(sim, index);
}

static void take_draws(struct simulation *sim, const struct work *work, const struct sample_result *result)
{
    struct sim_job *job = (struct sim_job *)work->job;
    const struct track *track = &job->job.track[0];
    for (int32_t i = 0;; i++) {
        check_completed(job, &result[i]);
        bool was_drafted = i < work->n_drafted && track->tokens[track->n_known] == result[i].token;
        if (job->n_left > 0)
            job_append(&job->job, result[i].token);
        if (--job->n_left <= 0)
            finish(sim, job);
        if (!was_drafted) {
            sim->n_wrong_guesses += i < work->n_drafted;
            return;
        }
        scheduler_accept_draft_token(&sim->scheduler, &job->job);
        sim->n_right_guesses++;
    }
}

const struct plan *sim_step(struct simulation *sim)
{
    int32_t n_cached_before = count_cached(sim);
    const struct plan *plan = scheduler_plan(&sim->scheduler);
    add_drafts(sim, plan);
    sim->n_evictions += n_cached_before - count_cached(sim);
    check_books(sim);
    assert_int_equal(plan->n_work > 0, sim->n_live > 0);
    if (plan->n_work == 0)
        return plan;
    run_plan(sim, plan);

    const struct sample_result *result = sim->step.result;
    for (const struct work *work = plan->work; work < plan->work + plan->n_work; work++) {
        struct sim_job *job = (struct sim_job *)work->job;
        for (int32_t i = 0; i < work->n_scored; i++, result++) {
            struct token_logprob *top = sim->step.top + (result - sim->step.result) * TOY_MAX_TOP;
            score_sheet_record(job->job.track[0].sheet, work->first_scored + i,
                               &(struct token_score){.logprob = result->logprob, .n_top = result->n_top, .top = top});
        }
        scheduler_commit(&sim->scheduler, work);
        if (!work->completes)
            continue;
        int32_t n_draws = (job->n_left > 0) + work->n_drafted;
        take_draws(sim, work, result);
        result += n_draws;
    }
    assert_int_equal(result - sim->step.result, sim->step.n_rows);
    check_books(sim);
    return plan;
}

void sim_drain(struct simulation *sim)
{
    for (int32_t n_steps = 0; sim->n_live > 0; n_steps++) {
        assert_true(n_steps < 100000);
        sim_step(sim);
    }
}
