/* There is no prefill phase and no decode phase. Each track's computed count chases its known count, and a job draws in
 * the step in which all of its tracks arrive. Planning a step goes:
 *
 *  1. Running jobs skip over whatever the prefix cache has gained since the last step.
 *  2. Waiting jobs are admitted, oldest first, for as long as all that is known of them fits the pool.
 *  3. The step's budgets of tokens and of logit rows are shared out. A track gets none while an older one is about to
 *     compute the very block that it needs next.
 *  4. Jobs take blocks for their shares, oldest first. When there are none, the newest job is preempted: it gives all
 *     of its own back, and is computed again later.
 *
 * Every running job is older than every waiting one, a waiting job holds no block, and the oldest job fits the pool
 * alone. So it is never preempted, and every job finishes. The scheduler owns the blocks and borrows the jobs. It is
 * for one thread, and the same calls always give the same plans. */
#include "engine/schedule/scheduler.h"

#include <assert.h>
#include <stdlib.h>

bool scheduler_init(struct scheduler *scheduler, const struct scheduler_limits *limits)
{
    *scheduler = (struct scheduler){.limits = *limits};
    TAILQ_INIT(&scheduler->running);
    TAILQ_INIT(&scheduler->waiting);
    scheduler->plan.work = calloc((size_t)limits->max_tracks, sizeof *scheduler->plan.work);
    return scheduler->plan.work && kv_store_init(&scheduler->store, limits->n_blocks, limits->caches_prefixes);
}

void scheduler_destroy(struct scheduler *scheduler)
{
    kv_store_destroy(&scheduler->store);
    free(scheduler->plan.work);
}

void scheduler_add(struct scheduler *scheduler, struct job *job)
{
    TAILQ_INSERT_TAIL(&scheduler->waiting, job, link);
    scheduler->n_waiting++;
}

static void release_blocks(struct scheduler *scheduler, struct job *job)
{
    for (int32_t t = 0; t < job->n_tracks; t++)
        kv_store_release(&scheduler->store, &job->track[t]);
}

void scheduler_remove(struct scheduler *scheduler, struct job *job)
{
    if (!job->is_running) {
        TAILQ_REMOVE(&scheduler->waiting, job, link);
        scheduler->n_waiting--;
        return;
    }
    release_blocks(scheduler, job);
    TAILQ_REMOVE(&scheduler->running, job, link);
    job->is_running = false;
    scheduler->n_running--;
    scheduler->n_running_tracks -= job->n_tracks;
}

static void preempt(struct scheduler *scheduler, struct job *job)
{
    scheduler_remove(scheduler, job);
    TAILQ_INSERT_HEAD(&scheduler->waiting, job, link);
    scheduler->n_waiting++;
    scheduler->n_preemptions++;
}

/* Takes what the prefix cache has for the job. Returns the blocks that its known tokens need beyond that. */
static int32_t catch_up(struct scheduler *scheduler, struct job *job)
{
    int32_t n_missing = 0;
    for (int32_t t = 0; t < job->n_tracks; t++) {
        kv_store_catch_up(&scheduler->store, &job->track[t]);
        n_missing += MAX(blocks_for(job->track[t].n_known) - job->track[t].n_blocks, 0);
    }
    return n_missing;
}

/* A job starts only when all that is known of it fits, with a block to spare for each running track: otherwise it
 * would be preempted at once. `n_promised` counts the blocks that running jobs are sure to take. */
static void admit(struct scheduler *scheduler, int64_t n_promised)
{
    for (struct job *job; (job = TAILQ_FIRST(&scheduler->waiting));) {
        bool alone = scheduler->n_running == 0;
        if (!alone && scheduler->n_running_tracks + job->n_tracks > scheduler->limits.max_tracks)
            return;
        n_promised += catch_up(scheduler, job);
        if (!alone && n_promised + scheduler->n_running_tracks > block_pool_available(&scheduler->store.pool)) {
            release_blocks(scheduler, job);
            return;
        }
        scheduler_remove(scheduler, job);
        TAILQ_INSERT_TAIL(&scheduler->running, job, link);
        job->is_running = true;
        scheduler->n_running++;
        scheduler->n_running_tracks += job->n_tracks;
    }
}

static bool has_leader(const struct scheduler *scheduler, const struct job *job, const struct track *track)
{
    if (track->n_known - track->n_computed < KV_BLOCK_TOKENS)
        return false;
    for (struct job *older = TAILQ_FIRST(&scheduler->running); older != job; older = TAILQ_NEXT(older, link))
        for (int32_t t = 0; t < older->n_tracks; t++)
            if (kv_store_can_follow(&scheduler->store, track, &older->track[t]))
                return true;
    return false;
}

struct budget {
    int32_t tokens, logits;
};

static int32_t work_tokens(const struct work *work)
{
    return work->n_tokens[0] + work->n_tokens[1];
}

static int32_t work_logits(const struct work *work)
{
    return work->n_scored + (work->completes ? work->job->n_tracks : 0);
}

/* Position p scores token p + 1. Shortens the first track's share if it would score more than `max_scored` tokens. */
static void plan_scores(struct work *work, int32_t max_scored)
{
    const struct track *track = &work->job->track[0];
    int32_t end = track->n_computed + work->n_tokens[0] + 1;
    if (work->n_tokens[0] == 0 || !score_sheet_lacks(track->sheet, end))
        return;
    work->first_scored = track->sheet->n_scored;
    work->n_scored = MIN(end, track->sheet->n_tokens) - work->first_scored;
    if (work->n_scored > max_scored) {
        work->n_scored = max_scored;
        work->n_tokens[0] = work->first_scored + max_scored - 1 - track->n_computed;
    }
}

static void spend(struct budget *budget, const struct work *work)
{
    budget->tokens -= work_tokens(work);
    budget->logits -= work_logits(work);
}

/* Lets the job reach its next draw, if that takes at most `max_tokens` and the budget allows it. */
static void grant_whole(struct work *work, int32_t max_tokens, struct budget *budget)
{
    if (work->completes || work->follows[0] || work->follows[1])
        return;
    struct work whole = {.job = work->job, .completes = true};
    for (int32_t t = 0; t < work->job->n_tracks; t++)
        whole.n_tokens[t] = work->job->track[t].n_known - work->job->track[t].n_computed;
    plan_scores(&whole, INT32_MAX);
    if (work_tokens(&whole) <= MIN(max_tokens, budget->tokens) && work_logits(&whole) <= budget->logits) {
        *work = whole;
        spend(budget, work);
    }
}

/* Holds every track a token short, so that a guided job's two rows of logits come from one step. */
static void grant_part(struct work *work, struct budget *budget)
{
    for (int32_t t = 0; t < work->job->n_tracks; t++) {
        const struct track *track = &work->job->track[t];
        if (!work->follows[t])
            work->n_tokens[t] = MIN(track->n_known - 1 - track->n_computed, budget->tokens - work_tokens(work));
    }
    plan_scores(work, budget->logits);
    spend(budget, work);
}

/* Jobs that are a token from their next draw go first. Prompts that can finish then get up to half of what is left, so
 * that a long one does not hold them up, and the rest goes by age. */
static void share_budget(struct plan *plan, struct budget budget)
{
    for (int32_t i = 0; i < plan->n_work; i++)
        grant_whole(&plan->work[i], plan->work[i].job->n_tracks, &budget);

    struct budget half = {.tokens = budget.tokens / 2, .logits = budget.logits / 2};
    budget.tokens -= half.tokens;
    budget.logits -= half.logits;
    for (int32_t i = 0; i < plan->n_work; i++)
        grant_whole(&plan->work[i], INT32_MAX, &half);
    budget.tokens += half.tokens;
    budget.logits += half.logits;

    for (int32_t i = 0; i < plan->n_work; i++) {
        grant_whole(&plan->work[i], INT32_MAX, &budget);
        if (!plan->work[i].completes)
            grant_part(&plan->work[i], &budget);
    }
}

static bool take_blocks(struct scheduler *scheduler, const struct work *work)
{
    for (int32_t t = 0; t < work->job->n_tracks; t++) {
        struct track *track = &work->job->track[t];
        if (!kv_store_grow(&scheduler->store, track, track->n_computed + work->n_tokens[t]))
            return false;
    }
    return true;
}

static void plan_running(struct scheduler *scheduler)
{
    struct plan *plan = &scheduler->plan;
    plan->n_work = 0;
    for (struct job *job = TAILQ_FIRST(&scheduler->running); job; job = TAILQ_NEXT(job, link)) {
        struct work *work = &plan->work[plan->n_work++];
        *work = (struct work){.job = job};
        for (int32_t t = 0; t < job->n_tracks; t++)
            work->follows[t] = has_leader(scheduler, job, &job->track[t]);
    }
    share_budget(plan, (struct budget){.tokens = scheduler->limits.max_tokens, .logits = scheduler->limits.max_logits});

    /* Preemption shortens the plan from its end. Jobs with no share drop out of it. */
    int32_t n_kept = 0;
    for (int32_t i = 0; i < plan->n_work; i++) {
        while (i < plan->n_work && !take_blocks(scheduler, &plan->work[i]))
            preempt(scheduler, plan->work[--plan->n_work].job);
        if (i < plan->n_work && work_tokens(&plan->work[i]) > 0)
            plan->work[n_kept++] = plan->work[i];
    }
    plan->n_work = n_kept;
}

/* Rows that drafts may fill at little cost. */
static int32_t count_spare(const struct plan *plan, const struct scheduler_limits *limits)
{
    struct budget left = {.tokens = MIN(limits->n_free_tokens, limits->max_tokens), .logits = limits->max_logits};
    for (int32_t i = 0; i < plan->n_work; i++)
        spend(&left, &plan->work[i]);
    return MAX(MIN(left.tokens, left.logits), 0);
}

const struct plan *scheduler_plan(struct scheduler *scheduler)
{
    int64_t n_promised = 0;
    for (struct job *job = TAILQ_FIRST(&scheduler->running); job; job = TAILQ_NEXT(job, link))
        n_promised += catch_up(scheduler, job);
    admit(scheduler, n_promised);

    /* Preemption may take away every job that had a share of the budget. */
    do
        plan_running(scheduler);
    while (scheduler->plan.n_work == 0 && scheduler->n_running > 0);
    scheduler->plan.n_spare = count_spare(&scheduler->plan, &scheduler->limits);
    return &scheduler->plan;
}

int32_t scheduler_add_draft(struct scheduler *scheduler, int32_t work_index, int32_t count)
{
    struct work *work = &scheduler->plan.work[work_index];
    struct track *track = &work->job->track[0];
    assert(work->completes && work->job->n_tracks == 1 && work->n_drafted == 0);
    count = MIN(count, scheduler->plan.n_spare);
    kv_store_grow(&scheduler->store, track, track->n_known + count);
    work->n_drafted = MIN(count, track->n_blocks * KV_BLOCK_TOKENS - track->n_known);
    scheduler->plan.n_spare -= work->n_drafted;
    return work->n_drafted;
}

void scheduler_commit(struct scheduler *scheduler, const struct work *work)
{
    for (int32_t t = 0; t < work->job->n_tracks; t++) {
        work->job->track[t].n_computed += work->n_tokens[t];
        kv_store_publish(&scheduler->store, &work->job->track[t]);
    }
}

void scheduler_accept_draft_token(struct scheduler *scheduler, struct job *job)
{
    job->track[0].n_computed++;
    kv_store_publish(&scheduler->store, &job->track[0]);
}
