/* There is no prefill phase and no decode phase. Each track's computed count chases its known count, and a job draws in
 * the step in which all of its tracks arrive. Planning a step goes:
 *
 *  1. seating.c decides which jobs run, and puts them in order of precedence.
 *  2. A track sits the step out while an earlier one is about to compute the very block that it needs next.
 *  3. shares.c shares out the step's budgets of tokens and of logit rows.
 *  4. Jobs take blocks and states for their shares, in order. When there are none, the last job is preempted: it gives
 * all of its own back, and is computed again later.
 *
 * A waiting job holds no block. The scheduler owns the blocks and borrows the jobs. It is for one thread, and the same
 * calls always give the same plans. */
#include "engine/schedule/scheduler.h"

#include <assert.h>
#include <stdlib.h>

bool scheduler_init(struct scheduler *scheduler, const struct scheduler_limits *limits)
{
    *scheduler = (struct scheduler){.limits = *limits};
    scheduler->plan.work = calloc((size_t)limits->max_tracks, sizeof *scheduler->plan.work);
    scheduler->backlogs = calloc((size_t)limits->max_tracks, sizeof *scheduler->backlogs);
    return scheduler->plan.work && scheduler->backlogs &&
           kv_store_init(&scheduler->store, limits->pools, limits->window, limits->caches_prefixes) &&
           seating_init(&scheduler->seating, &scheduler->store, limits);
}

void scheduler_destroy(struct scheduler *scheduler)
{
    seating_destroy(&scheduler->seating);
    kv_store_destroy(&scheduler->store);
    free(scheduler->backlogs);
    free(scheduler->plan.work);
}

static bool has_leader(const struct scheduler *scheduler, const struct job *job, const struct track *track)
{
    if (track->n_known - track->n_computed < KV_BLOCK_TOKENS)
        return false;
    for (struct job *other = TAILQ_FIRST(&scheduler->seating.running); other != job; other = TAILQ_NEXT(other, link))
        for (int32_t t = 0; t < other->n_tracks; t++)
            if (kv_store_follow(&scheduler->store, track, &other->track[t]))
                return true;
    return false;
}

static bool take_blocks(struct scheduler *scheduler, const struct work *work)
{
    for (int32_t t = 0; t < work->job->n_tracks; t++) {
        struct track *track = &work->job->track[t];
        int32_t end = track->n_computed + work->n_tokens[t];
        if (work->n_tokens[t] > 0 && kv_store_grow(&scheduler->store, track, end) < end)
            return false;
    }
    return true;
}

static void plan_running(struct scheduler *scheduler)
{
    struct plan *plan = &scheduler->plan;
    plan->n_work = 0;
    for (struct job *job = TAILQ_FIRST(&scheduler->seating.running); job; job = TAILQ_NEXT(job, link)) {
        struct work *work = &plan->work[plan->n_work++];
        *work = (struct work){.job = job};
        for (int32_t t = 0; t < job->n_tracks; t++)
            work->n_allowed[t] = !has_leader(scheduler, job, &job->track[t]);
    }
    /* Only now, since followers leave landmarks on their leaders. */
    for (struct work *work = plan->work; work < plan->work + plan->n_work; work++)
        for (int32_t t = 0; t < work->job->n_tracks; t++)
            if (work->n_allowed[t] > 0)
                work->n_allowed[t] = kv_store_set_out(&scheduler->store, &work->job->track[t]);
    shares_grant(plan, &scheduler->limits, &scheduler->pace, scheduler->backlogs);

    /* Preemption shortens the plan from its end. Jobs with no share drop out of it. */
    int32_t n_kept = 0;
    for (int32_t i = 0; i < plan->n_work; i++) {
        while (i < plan->n_work && !take_blocks(scheduler, &plan->work[i])) {
            seating_preempt_last(&scheduler->seating);
            scheduler->n_preemptions++;
            plan->n_work--;
        }
        if (i < plan->n_work && work_tokens(&plan->work[i]) > 0)
            plan->work[n_kept++] = plan->work[i];
    }
    plan->n_work = n_kept;
}

/* Rows that drafts may fill at little cost. */
static int32_t count_spare(const struct plan *plan, const struct scheduler_limits *limits)
{
    int32_t n_tokens = MIN(limits->n_free_tokens, limits->max_tokens), n_logits = limits->max_logits;
    for (int32_t i = 0; i < plan->n_work; i++) {
        n_tokens -= work_tokens(&plan->work[i]);
        n_logits -= work_logits(&plan->work[i]);
    }
    return MAX(MIN(n_tokens, n_logits), 0);
}

static void plan_snapshots(struct scheduler *scheduler)
{
    const struct plan *plan = &scheduler->plan;
    for (const struct work *work = plan->work; work < plan->work + plan->n_work; work++)
        for (int32_t t = 0; t < work->job->n_tracks; t++) {
            struct track *track = &work->job->track[t];
            kv_store_plan_snapshot(&scheduler->store, track, track->n_computed + work->n_tokens[t]);
        }
}

const struct plan *scheduler_plan(struct scheduler *scheduler)
{
    /* Preemption may take away every job that had a share of the budget. */
    for (int64_t n_preemptions = -1; n_preemptions < scheduler->n_preemptions;) {
        n_preemptions = scheduler->n_preemptions;
        plan_running(scheduler);
        if (scheduler->plan.n_work > 0)
            break;
    }
    plan_snapshots(scheduler);
    scheduler->plan.n_spare = count_spare(&scheduler->plan, &scheduler->limits);
    return &scheduler->plan;
}

int32_t scheduler_add_draft(struct scheduler *scheduler, int32_t work_index, int32_t count)
{
    struct work *work = &scheduler->plan.work[work_index];
    struct track *track = &work->job->track[0];
    assert(work->completes && work->job->n_tracks == 1 && work->n_drafted == 0);
    count = MIN(count, scheduler->plan.n_spare);
    work->n_drafted = MIN(count, kv_store_grow(&scheduler->store, track, track->n_known + count) - track->n_known);
    scheduler->plan.n_spare -= work->n_drafted;
    return work->n_drafted;
}

void scheduler_commit(struct scheduler *scheduler, const struct work *work)
{
    for (int32_t t = 0; t < work->job->n_tracks; t++) {
        if (work->n_tokens[t] == 0)
            continue;
        work->job->track[t].n_computed += work->n_tokens[t];
        kv_store_publish(&scheduler->store, &work->job->track[t]);
    }
}

void scheduler_accept_draft_token(struct scheduler *scheduler, struct job *job)
{
    /* A state is saved before the draft, since it could not be wound back. So the token is fed again. */
    if (scheduler->limits.pools.n_states > 0)
        return;
    job->track[0].n_computed++;
    kv_store_publish(&scheduler->store, &job->track[0]);
}
