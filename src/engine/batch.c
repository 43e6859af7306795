/* One step: the scheduler plans it, drafts fill its spare rows, `pack` lays it out, the back end runs it, and each
 * choice takes its results. The batch owns the choices in flight, and runs on the engine thread with no lock held.
 *
 * The sampler's rows follow the plan's order, and one piece of work has these:
 *
 *     | n_scored prompt tokens | the next draw | one more draw after each of n_drafted tokens |
 *                              '------------- only where the work completes ------------------'
 *
 * A draw after a draft token counts only if that token is what the draw before it gave. Each is sampled as it would be
 * in a step of its own, so drafts change how many steps a reply takes and none of its bits.
 *
 * Nothing is kept in a row from one step to the next. A bad row fails its own request, whose choices stay in the batch
 * until batch_drop_failed, so that the plan never points at a freed job. */
#include "engine/batch.h"

#include "base/clock.h"
#include "engine/schedule/pack.h"

bool batch_init(struct batch *batch, const struct scheduler_limits *limits, const struct step_limits *step_limits)
{
    *batch = (struct batch){.max_top = step_limits->max_top};
    return scheduler_init(&batch->scheduler, limits) && pack_init(&batch->step, step_limits, &batch->arena);
}

void batch_destroy(struct batch *batch)
{
    scheduler_destroy(&batch->scheduler);
    arena_free(&batch->arena);
}

void batch_start_choice(struct batch *batch, struct submission *submission)
{
    struct error error;
    bool speculates = batch->scheduler.limits.n_free_tokens > 0;
    struct choice *choice = choice_create(submission, submission->n_started++, speculates, &error);
    if (!choice) {
        request_fail(submission->request, &error);
        return;
    }
    submission->n_live++;
    histogram_add(&batch->totals.until_start, clock_seconds() - submission->request->arrived);
    scheduler_add(&batch->scheduler, &choice->job);
}

static void drop(struct batch *batch, struct choice *choice)
{
    scheduler_remove(&batch->scheduler, &choice->job);
    choice->submission->n_live--;
    choice_free(choice);
}

static void drop_failed_from(struct batch *batch, struct job_list *jobs)
{
    for (struct job *job = TAILQ_FIRST(jobs), *next; job; job = next) {
        next = TAILQ_NEXT(job, link);
        if (request_has_failed(choice_of(job)->submission->request))
            drop(batch, choice_of(job));
    }
}

void batch_drop_failed(struct batch *batch)
{
    drop_failed_from(batch, &batch->scheduler.running);
    drop_failed_from(batch, &batch->scheduler.waiting);
}

static bool draws(const struct work *work)
{
    return work->completes && choice_of(work->job)->max_new_tokens > 0;
}

static bool read_result(const struct batch *batch, int32_t row, struct token_score *score, struct error *error)
{
    const struct sample_result *result = &batch->step.result[row];
    switch (result->status) {
    case SAMPLE_OK:
        if (batch->step.row[row].n_top >= 0)
            *score = (struct token_score){
                .logprob = result->logprob,
                .rank = result->rank,
                .n_top = result->n_top,
                .top = batch->step.top + (int64_t)row * batch->max_top,
            };
        return true;
    case SAMPLE_NOTHING_LEFT:
        return fail_as(error, ERROR_INVALID, "these settings leave no token to draw");
    case SAMPLE_HOOK_FAILED:
        return fail_param(error, "logits_processors", "a logits processor failed");
    default:
        return fail_as(error, ERROR_INVALID, "the logits for this request are not numbers");
    }
}

static void count_event(struct engine_stats *totals, struct choice *choice, enum finish_reason finish)
{
    double now = clock_seconds();
    double age = now - choice->submission->request->arrived;
    if (choice->n_generated == 1)
        histogram_add(&totals->until_first_token, age);
    else if (choice->n_generated > 1)
        histogram_add(&totals->between_tokens, now - choice->last_drew);
    choice->last_drew = now;
    totals->n_generated_tokens += choice->n_generated > 0;
    totals->n_stopped += finish == FINISH_STOP;
    totals->n_cut_short += finish == FINISH_LENGTH;
    if (finish != FINISH_NONE)
        histogram_add(&totals->until_end, age);
}

/* Takes the draw at `row`, and those after it for as long as the draft that they rest on comes true. */
static bool accept_draws(struct batch *batch, const struct work *work, int32_t row, struct error *error)
{
    struct choice *choice = choice_of(work->job);
    const struct track *track = &work->job->track[0];
    for (int32_t n_drafted = work->n_drafted;; n_drafted--, row++) {
        struct token_score score = {0};
        if (draws(work) && !read_result(batch, row, &score, error))
            return false;
        int32_t token = draws(work) ? batch->step.result[row].token : -1;
        /* Before the choice appends the token, which overwrites that of the draft. */
        bool was_drafted = n_drafted > 0 && track->tokens[track->n_known] == token;
        enum finish_reason finish;
        if (!choice_accept(choice, token, &score, &finish, error))
            return false;
        count_event(&batch->totals, choice, finish);
        if (finish != FINISH_NONE)
            drop(batch, choice);
        if (finish != FINISH_NONE || !was_drafted)
            return true;
        scheduler_accept_draft_token(&batch->scheduler, work->job);
        batch->totals.n_accepted_tokens++;
    }
}

/* The work's results start at `row`. After a failure the choice is dropped with its request. */
static bool finish_work(struct batch *batch, const struct work *work, int32_t row, struct error *error)
{
    struct choice *choice = choice_of(work->job);
    struct token_score score = {0};
    for (int32_t i = 0; i < work->n_scored; i++) {
        if (!read_result(batch, row++, &score, error))
            return false;
        score_sheet_record(work->job->track[0].sheet, work->first_scored + i, &score);
    }
    scheduler_commit(&batch->scheduler, work);
    if (!work->completes)
        return true;

    /* A prompt counts once, with its first choice. */
    if (choice->n_generated == 0 && choice->index % choice->submission->request->params.n == 0) {
        struct prompt *prompt = choice_prompt(choice);
        prompt->n_cached = work->job->track[0].n_skipped;
        batch->totals.n_prompt_tokens += prompt->tokens.count;
        batch->totals.n_cached_tokens += prompt->n_cached;
    }
    return accept_draws(batch, work, row, error);
}

/* Shares the step's spare rows among the choices that draw. What one leaves goes to those after it. */
static void add_drafts(struct batch *batch, const struct plan *plan)
{
    for (int32_t i = 0; i < plan->n_work && plan->n_spare > 0; i++) {
        if (!draws(&plan->work[i]))
            continue;
        int32_t share = (int32_t)divide_up(plan->n_spare, plan->n_work - i);
        int32_t count = choice_draft(choice_of(plan->work[i].job), share);
        if (count > 0)
            batch->totals.n_draft_tokens += scheduler_add_draft(&batch->scheduler, i, count);
    }
}

bool batch_step(struct batch *batch, struct backend *backend, const struct bound_program *program, struct error *error)
{
    const struct plan *plan = scheduler_plan(&batch->scheduler);
    if (plan->n_work == 0)
        return true;
    add_drafts(batch, plan);
    struct step *step = &batch->step;
    pack_begin(step);
    for (const struct work *work = plan->work; work < plan->work + plan->n_work; work++) {
        struct sample_row *row = pack_work(step, work, draws(work));
        for (int32_t i = 0; row && i <= work->n_drafted; i++)
            row_state_fill(&choice_of(work->job)->row[i], row + i);
    }
    if (!backend->ops->run(backend, program, step, error))
        return false;
    batch->totals.n_steps++;
    batch->totals.n_computed_tokens += step->n_tokens;

    int32_t next_row = 0;
    for (const struct work *work = plan->work; work < plan->work + plan->n_work; work++) {
        struct request *request = choice_of(work->job)->submission->request;
        int32_t row = next_row;
        next_row += work->n_scored + draws(work) + work->n_drafted;
        struct error failure;
        if (!finish_work(batch, work, row, &failure))
            request_fail(request, &failure);
    }
    return true;
}
