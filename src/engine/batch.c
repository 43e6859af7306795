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
 * until batch_sweep, so that the plan never points at a freed job. */
#include "engine/batch.h"

#include "base/clock.h"
#include "engine/schedule/pack.h"

bool batch_init(struct batch *batch, const struct scheduler_limits *limits, const struct step_limits *step_limits)
{
    *batch = (struct batch){.max_top = step_limits->max_top, .clock = clock_seconds};
    TAILQ_INIT(&batch->unmasked);
    return scheduler_init(&batch->scheduler, limits) &&
           pack_init(&batch->step, step_limits, limits->pools.n_window_blocks > 0, &batch->arena);
}

void batch_destroy(struct batch *batch)
{
    scheduler_destroy(&batch->scheduler);
    arena_free(&batch->arena);
}

struct engine_stats batch_stats(const struct batch *batch)
{
    const struct scheduler *scheduler = &batch->scheduler;
    struct engine_stats stats = batch->totals;
    stats.n_blocks = scheduler->limits.pools.n_blocks;
    stats.n_window_blocks = scheduler->limits.pools.n_window_blocks;
    stats.n_states = scheduler->limits.pools.n_states;
    stats.n_held_blocks = block_pool_held(&scheduler->store.pool);
    stats.n_held_window_blocks = block_pool_held(&scheduler->store.windows.annex.pool);
    stats.n_held_states = block_pool_held(&scheduler->store.states.pool);
    stats.n_snapshots = scheduler->store.states.n_attached;
    stats.n_preemptions = scheduler->n_preemptions;
    stats.n_draft_model_tokens = batch->drafter ? batch->drafter->n_computed_tokens : 0;
    return stats;
}

void batch_add(struct batch *batch, struct submission *submission)
{
    seating_add_group(&batch->scheduler.seating, &submission->group);
}

void batch_add_all(struct batch *batch, struct submission_list *submissions)
{
    for (struct submission *submission; (submission = TAILQ_FIRST(submissions));) {
        TAILQ_REMOVE(submissions, submission, link);
        batch_add(batch, submission);
    }
}

static void free_choice(struct choice *choice)
{
    choice->submission->n_live--;
    choice_free(choice);
}

static void drop(struct batch *batch, struct choice *choice)
{
    seating_remove_job(&batch->scheduler.seating, &choice->job);
    if (batch->drafter)
        drafter_dismiss(batch->drafter, &choice->guesser);
    if (choice->job.is_held)
        choice->is_dropped = true;
    else
        free_choice(choice);
}

bool batch_sweep(struct batch *batch)
{
    struct seating *seating = &batch->scheduler.seating;
    bool changed = false;
    for (struct job_group *group = TAILQ_FIRST(&seating->groups), *next; group; group = next) {
        next = TAILQ_NEXT(group, link);
        struct submission *submission = submission_of(group);
        if (request_has_failed(submission->request)) {
            group->n_unmade = 0;
            for (; !TAILQ_EMPTY(&group->jobs); changed = true)
                drop(batch, choice_of(TAILQ_FIRST(&group->jobs)));
        }
        if (group->n_unmade == 0 && submission->n_live == 0) {
            seating_remove_group(seating, group);
            submission_free(submission);
        }
    }
    return changed;
}

void batch_fail_all(struct batch *batch, const struct error *error)
{
    for (struct job_group *group = TAILQ_FIRST(&batch->scheduler.seating.groups); group;
         group = TAILQ_NEXT(group, link))
        request_fail(submission_of(group)->request, error);
}

static void ask_for_mask(struct batch *batch, struct choice *choice)
{
    choice->n_masks_ahead = MAX(batch->scheduler.limits.n_free_tokens / MAX(batch->scheduler.plan.n_work, 1) - 1, 0);
    TAILQ_INSERT_TAIL(&batch->unmasked, choice, link);
}

static struct job *make_choice(void *context, struct job_group *group)
{
    struct batch *batch = context;
    struct submission *submission = submission_of(group);
    if (request_has_failed(submission->request))
        return NULL;
    struct error error;
    bool speculates = batch->scheduler.limits.n_free_tokens > 0;
    struct choice *choice = choice_create(submission, submission->n_choices - group->n_unmade, speculates, &error);
    if (!choice) {
        request_fail(submission->request, &error);
        return NULL;
    }
    submission->n_live++;
    if (choice->job.is_held)
        ask_for_mask(batch, choice);
    return &choice->job;
}

void batch_seat(struct batch *batch, bool holds_new, const char fingerprint[FINGERPRINT_SIZE])
{
    struct seating *seating = &batch->scheduler.seating;
    for (struct job_group *group = TAILQ_FIRST(&seating->groups); group; group = TAILQ_NEXT(group, link))
        if (group->awaits_adapter)
            submission_poll_adapter(submission_of(group));
    seating_deal(seating, (struct job_maker){.make = make_choice, .context = batch}, holds_new);
    for (struct job *job = TAILQ_FIRST(&seating->running); job; job = TAILQ_NEXT(job, link)) {
        struct choice *choice = choice_of(job);
        struct submission *submission = choice->submission;
        submission_take_fingerprint(submission, fingerprint);
        if (!choice->has_started)
            histogram_add(&batch->totals.until_start, clock_seconds() - submission->request->arrived);
        choice->has_started = true;
    }
}

void batch_forget_cache(struct batch *batch)
{
    while (!TAILQ_EMPTY(&batch->scheduler.seating.running))
        seating_preempt_last(&batch->scheduler.seating);
    kv_store_forget_all(&batch->scheduler.store);
    if (batch->drafter)
        drafter_forget_cache(batch->drafter);
}

void batch_change_weights(struct batch *batch)
{
    batch_forget_cache(batch);
    for (struct job_group *group = TAILQ_FIRST(&batch->scheduler.seating.groups); group;
         group = TAILQ_NEXT(group, link))
        submission_change_weights(submission_of(group));
}

static void abort_choice(struct batch *batch, struct choice *choice)
{
    struct error error;
    if (!choice_abort(choice, &error))
        request_fail(choice->submission->request, &error);
    drop(batch, choice);
}

static void abort_unmade(struct submission *submission)
{
    for (struct job_group *group = &submission->group; group->n_unmade > 0; group->n_unmade--) {
        struct output_event event = {
            .choice = submission->n_choices - group->n_unmade,
            .token = -1,
            .finish = FINISH_ABORT,
            .stop_string = -1,
        };
        if (request_append(submission->request, &event))
            continue;
        struct error error;
        fail_no_memory(&error);
        request_fail(submission->request, &error);
    }
}

void batch_abort_all(struct batch *batch, const char fingerprint[FINGERPRINT_SIZE])
{
    for (struct job_group *group = TAILQ_FIRST(&batch->scheduler.seating.groups); group;
         group = TAILQ_NEXT(group, link)) {
        struct submission *submission = submission_of(group);
        submission_take_fingerprint(submission, fingerprint);
        submission->is_aborted = submission->has_output = true;
        for (struct job *job = TAILQ_FIRST(&group->jobs), *next; job; job = next) {
            next = TAILQ_NEXT(job, sibling);
            if (!job->is_held)
                abort_choice(batch, choice_of(job));
        }
        abort_unmade(submission);
    }
}

static bool draws(const struct work *work)
{
    return work->completes && choice_of(work->job)->max_new_tokens > 0;
}

static bool read_result(const struct batch *batch, const struct choice *choice, int32_t row, struct token_score *score,
                        struct error *error)
{
    const struct sample_result *result = &batch->step.result[row];
    const struct sample_row *asked = &batch->step.row[row];
    switch (result->status) {
    case SAMPLE_OK:
        if (asked->n_top >= 0)
            *score = (struct token_score){
                .logprob = result->logprob,
                .rank = result->rank,
                .n_top = result->n_top,
                .top = batch->step.top + (int64_t)row * batch->max_top,
            };
        if (asked->n_named > 0 && asked->scored_token < 0) {
            score->n_top = asked->n_named;
            score->top = asked->named;
        }
        return true;
    case SAMPLE_NOTHING_LEFT:
        return fail_as(error, ERROR_INVALID, "these settings leave no token to draw");
    case SAMPLE_HOOK_FAILED:
        return fail_param(error, "logits_processors", "a logits processor failed");
    default:
        /* The sampler checks the model's logits before any plug-in sees them. */
        if (asked->hook && choice->row->was_processed)
            return fail_param(error, "logits_processors", "a logits processor wrote logits that are not numbers");
        return fail_as(error, ERROR_SYSTEM, "the model gave logits that are not numbers");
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

/* Logs the token that the choice has accepted. A choice that it ends is freed. */
static bool report(struct batch *batch, struct choice *choice, enum finish_reason *finish, struct error *error)
{
    if (!choice_report(choice, finish, error))
        return false;
    count_event(&batch->totals, choice, *finish);
    if (*finish != FINISH_NONE)
        drop(batch, choice);
    return true;
}

void batch_hand_back(struct batch *batch, struct choice *choice)
{
    struct request *request = choice->submission->request;
    struct error error;
    enum finish_reason finish = FINISH_NONE;
    choice->job.is_held = false;
    if (choice->is_dropped) {
        free_choice(choice);
    } else if (choice->mask_error.kind != ERROR_NONE || request_has_failed(request)) {
        request_fail(request, &choice->mask_error);
        drop(batch, choice);
    } else if (choice->n_generated > 0 && !report(batch, choice, &finish, &error)) {
        request_fail(request, &error);
        drop(batch, choice);
    } else if (finish == FINISH_NONE && choice->submission->is_aborted) {
        abort_choice(batch, choice);
    }
}

void batch_hand_all_back(struct batch *batch, struct choice_list *choices)
{
    for (struct choice *choice; (choice = TAILQ_FIRST(choices));) {
        TAILQ_REMOVE(choices, choice, link);
        batch_hand_back(batch, choice);
    }
}

static bool has_draft_model(const struct batch *batch, const struct choice *choice)
{
    return batch->drafter && choice->guesser.row;
}

/* For a choice that has made its last draw of the step. */
static void invite(struct batch *batch, struct choice *choice)
{
    if (has_draft_model(batch, choice) && !ngram_drafter_is_sure(&choice->lookup))
        drafter_invite(batch->drafter, &choice->guesser);
}

/* Takes the draw at `row`, and those after it for as long as the draft that they rest on comes true. */
static bool accept_draws(struct batch *batch, const struct work *work, int32_t row, struct error *error)
{
    struct choice *choice = choice_of(work->job);
    const struct track *track = &work->job->track[0];
    for (int32_t i = 0;; i++, row++) {
        struct token_score score = {0};
        if (draws(work) && !read_result(batch, choice, row, &score, error))
            return false;
        int32_t token = draws(work) ? batch->step.result[row].token : -1;
        /* Before the choice appends the token, which overwrites that of the draft. */
        bool was_drafted = i < work->n_drafted && track->tokens[track->n_known] == token;
        choice_accept(choice, token, &score, was_drafted ? &choice->row[i + 1] : NULL);
        if (has_draft_model(batch, choice))
            drafter_observe(batch->drafter, &choice->guesser);
        if (draws(work) && !reports_take_draw(&batch->reports, &batch->step, &batch->step.row[row], choice, error)) {
            choice->job.is_held = false; /* no mask is asked for, so it is freed when it is dropped */
            return false;
        }
        if (choice->job.is_held) {
            ask_for_mask(batch, choice);
            invite(batch, choice);
            return true;
        }
        enum finish_reason finish;
        if (!report(batch, choice, &finish, error))
            return false;
        if (finish != FINISH_NONE)
            return true;
        if (!was_drafted) {
            invite(batch, choice);
            return true;
        }
        scheduler_accept_draft_token(&batch->scheduler, work->job);
        batch->totals.n_accepted_tokens++;
        batch->totals.n_accepted_at[i]++;
    }
}

/* The work's results start at `row`. After a failure the choice is dropped with its request. */
static bool finish_work(struct batch *batch, const struct work *work, int32_t row, struct error *error)
{
    struct choice *choice = choice_of(work->job);
    struct token_score score = {0};
    for (int32_t i = 0; i < work->n_scored; i++) {
        if (!read_result(batch, choice, row, &score, error))
            return false;
        reports_take_named(&batch->step.row[row++], choice, work->first_scored + i);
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
    submission_publish_prompt(choice->submission, choice->index / choice->submission->request->params.n);
    return choice_note_weights(choice, error) && accept_draws(batch, work, row, error);
}

/* Shares the step's spare rows among the choices that draw. What one leaves goes to those after it. A draft
 * model has shared its guesses out already. */
static void add_drafts(struct batch *batch, const struct plan *plan)
{
    for (int32_t i = 0; i < plan->n_work && plan->n_spare > 0; i++) {
        if (!draws(&plan->work[i]))
            continue;
        struct choice *choice = choice_of(plan->work[i].job);
        int32_t n_sharing = choice->guesser.n_offered > 0 ? 1 : plan->n_work - i;
        int32_t count = choice_draft(choice, (int32_t)divide_up(plan->n_spare, n_sharing));
        if (count > 0)
            count = scheduler_add_draft(&batch->scheduler, i, count);
        batch->totals.n_drafts += count > 0;
        batch->totals.n_draft_tokens += count;
    }
}

/* As far as the jobs that now run show it. */
static struct coming_step foresee_step(const struct scheduler *scheduler)
{
    const struct scheduler_limits *limits = &scheduler->limits;
    int32_t n_free = MIN(limits->n_free_tokens, MIN(limits->max_tokens, limits->max_logits));
    struct coming_step coming = {0};
    const struct job *job = TAILQ_FIRST(&scheduler->seating.running);
    for (; job && coming.n_tokens < n_free; job = TAILQ_NEXT(job, link)) {
        coming.n_drawing++;
        for (int32_t t = 0; t < job->n_tracks; t++)
            coming.n_tokens += job->track[t].n_known - job->track[t].n_computed;
    }
    coming.n_spare = n_free - coming.n_tokens;
    return coming;
}

static bool run_timed(struct batch *batch, struct backend *backend, const struct bound_program *program,
                      struct error *error)
{
    double start = batch->clock();
    if (!backend->ops->run(backend, program, &batch->step, error))
        return false;
    double seconds = batch->clock() - start;
    pace_record(&batch->scheduler.pace, &batch->step, seconds);
    if (batch->drafter)
        payoff_time_target(&batch->drafter->payoff, batch->step.n_tokens, seconds);
    return true;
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
        int32_t first_row = step->n_rows;
        struct sample_row *row = pack_work(step, work, draws(work));
        for (int32_t i = 0; row && i <= work->n_drafted; i++)
            row_state_fill(&choice_of(work->job)->row[i], row + i);
        reports_ask(&batch->reports, step, work, first_row);
    }
    if (!run_timed(batch, backend, program, error))
        return false;
    batch->totals.n_steps++;
    batch->totals.n_computed_tokens += step->n_tokens;

    int32_t next_row = 0, next_token = 0;
    for (const struct work *work = plan->work; work < plan->work + plan->n_work; work++) {
        struct request *request = choice_of(work->job)->submission->request;
        int32_t row = next_row;
        next_row += work->n_scored + draws(work) + work->n_drafted;
        reports_take_experts(step, work, next_token);
        next_token += work_tokens(work) + work->n_drafted;
        struct error failure;
        if (!finish_work(batch, work, row, &failure))
            request_fail(request, &failure);
    }
    return !batch->drafter || drafter_guess(batch->drafter, foresee_step(&batch->scheduler), error);
}
