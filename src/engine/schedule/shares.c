/* The budget goes out in three turns:
 *
 *  1. Every job that is one token from a draw gets that token.
 *  2. Every request with prompt left gets a slice, so that none stands still.
 *  3. The rest goes by priority, and then to the request with the least left, so equal prompts end one after another
 *     and not all at the last.
 *
 * A step takes as long as its tokens do, and whoever draws waits for all of it. So a request is *long* while it is
 * computing more than one step holds, and beside a short one it does not fill the step: after its slice it gets only as
 * many tokens again as are drawn. While others draw, and once steps have been timed, the long ones have a quarter of a
 * slice each, and share the cost that pace.c allows in place of the rest. */
#include "engine/schedule/shares.h"

#include <stdlib.h>

enum { SLICES_PER_STEP = 16, PACED_SLICES_PER_STEP = 64 };

struct budget {
    int32_t tokens, logits;
};

static int32_t tokens_left(const struct track *track)
{
    return track->n_known - track->n_computed;
}

/* Position p scores token p + 1. Shortens the first track's share if it would score more than `max_scored` tokens. */
static void plan_scores(struct work *work, int32_t max_scored)
{
    const struct track *track = &work->job->track[0];
    int32_t end = track->n_computed + work->n_tokens[0] + 1;
    work->n_scored = 0;
    if (work->n_tokens[0] == 0 || !score_sheet_lacks(track->sheet, end))
        return;
    work->first_scored = track->sheet->n_scored;
    work->n_scored = MIN(end, track->sheet->n_tokens) - work->first_scored;
    if (work->n_scored > max_scored) {
        work->n_scored = max_scored;
        work->n_tokens[0] = work->first_scored + max_scored - 1 - track->n_computed;
    }
}

static bool may_complete(const struct work *work)
{
    for (int32_t t = 0; t < work->job->n_tracks; t++)
        if (work->n_allowed[t] < tokens_left(&work->job->track[t]))
            return false;
    return !work->job->is_held;
}

/* Lets the job reach its next draw, if the budget allows it. */
static bool plan_whole(struct work *work, struct budget budget)
{
    struct work whole = *work;
    whole.completes = true;
    for (int32_t t = 0; t < work->job->n_tracks; t++)
        whole.n_tokens[t] = tokens_left(&work->job->track[t]);
    plan_scores(&whole, INT32_MAX);
    bool fits = work_tokens(&whole) <= budget.tokens && work_logits(&whole) <= budget.logits;
    if (fits)
        *work = whole;
    return fits;
}

/* Holds every track a token short, so that a guided job's two rows of logits come from one step. */
static void plan_part(struct work *work, struct budget budget)
{
    for (int32_t t = 0; t < work->job->n_tracks; t++) {
        work->n_tokens[t] = MIN(tokens_left(&work->job->track[t]) - 1, MIN(work->n_allowed[t], budget.tokens));
        if (t == 0)
            plan_scores(work, budget.logits);
        budget.tokens -= work->n_tokens[t];
    }
}

/* Adds to the work whatever it can use of the budget. */
static void extend(struct work *work, struct budget *budget)
{
    if (work->completes)
        return;
    struct budget all = {.tokens = budget->tokens + work_tokens(work), .logits = budget->logits + work_logits(work)};
    if (!may_complete(work) || !plan_whole(work, all))
        plan_part(work, all);
    *budget = (struct budget){.tokens = all.tokens - work_tokens(work), .logits = all.logits - work_logits(work)};
}

/* Gives the group's jobs, oldest first, up to `most` of the budget. Returns the tokens that they took. */
static int32_t give(const struct job_group *group, struct budget most, struct budget *budget)
{
    struct budget offered = {.tokens = MIN(most.tokens, budget->tokens), .logits = MIN(most.logits, budget->logits)};
    struct budget left = offered;
    for (struct job *job = TAILQ_FIRST(&group->jobs); job && job->is_running; job = TAILQ_NEXT(job, sibling))
        extend(job->work, &left);
    budget->tokens -= offered.tokens - left.tokens;
    budget->logits -= offered.logits - left.logits;
    return offered.tokens - left.tokens;
}

static bool is_one_token_from_a_draw(const struct work *work)
{
    for (int32_t t = 0; t < work->job->n_tracks; t++)
        if (tokens_left(&work->job->track[t]) > 1)
            return false;
    return may_complete(work);
}

/* False if the group has nothing to do in this step. */
static bool measure_backlog(struct backlog *backlog, int32_t max_tokens)
{
    bool draws = false;
    int64_t n_done = 0;
    struct job *job = TAILQ_FIRST(&backlog->group->jobs);
    for (; job && job->is_running; job = TAILQ_NEXT(job, sibling)) {
        const struct work *work = job->work;
        draws |= work->completes;
        for (int32_t t = 0; !work->completes && t < job->n_tracks; t++) {
            const struct track *track = &job->track[t];
            if (work->n_allowed[t] == 0)
                continue;
            backlog->n_tokens += tokens_left(track) - !may_complete(work);
            backlog->depth = MAX(backlog->depth, track->n_computed);
            n_done += track->n_computed < track->n_prompt ? track->n_computed - track->n_skipped : 0;
        }
    }
    backlog->is_long = n_done + backlog->n_tokens > max_tokens;
    return draws || backlog->n_tokens > 0;
}

/* Lists the groups that have anything to do, and returns their count. */
static int32_t list_backlogs(const struct plan *plan, int32_t max_tokens, struct backlog *backlog)
{
    int32_t count = 0;
    for (int32_t i = 0; i < plan->n_work; i++) {
        struct job_group *group = plan->work[i].job->group;
        if (plan->work[i].job != TAILQ_FIRST(&group->jobs))
            continue;
        backlog[count] = (struct backlog){.group = group, .place = i};
        count += measure_backlog(&backlog[count], max_tokens);
    }
    return count;
}

static int compare_backlogs(const void *left, const void *right)
{
    const struct backlog *a = left, *b = right;
    if (a->group->priority != b->group->priority)
        return a->group->priority < b->group->priority ? -1 : 1;
    if (a->is_long != b->is_long)
        return a->is_long - b->is_long;
    if (a->n_tokens != b->n_tokens)
        return a->n_tokens < b->n_tokens ? -1 : 1;
    return a->place - b->place;
}

/* What long requests may have of a step that they share with short ones. */
struct ration {
    const struct pace *pace;
    bool is_paced;
    double cost; /* that is left; if it is not paced, each token costs 1 and slices are free */
};

static double token_cost(const struct ration *ration, const struct backlog *backlog)
{
    return ration->is_paced ? pace_token_cost(ration->pace, backlog->depth) : 1;
}

static void give_slices(const struct backlog *backlogs, int32_t count, int32_t max_tokens, struct ration *ration,
                        struct budget *budget)
{
    int32_t n_takers = 0;
    for (int32_t i = 0; i < count; i++)
        n_takers += backlogs[i].n_tokens > 0;
    if (n_takers == 0)
        return;
    struct budget each = {.tokens = budget->tokens / n_takers, .logits = budget->logits / n_takers};
    for (const struct backlog *backlog = backlogs; backlog < backlogs + count; backlog++) {
        bool is_paced = ration->is_paced && backlog->is_long;
        int32_t slice = (int32_t)divide_up(max_tokens, is_paced ? PACED_SLICES_PER_STEP : SLICES_PER_STEP);
        struct budget most = {.tokens = MIN(slice, each.tokens), .logits = each.logits};
        int32_t n_given = give(backlog->group, most, budget);
        if (is_paced)
            ration->cost -= n_given * token_cost(ration, backlog);
    }
}

static void give_ration(const struct backlog *backlog, struct ration *ration, struct budget *budget)
{
    double cost = token_cost(ration, backlog);
    struct budget most = {.tokens = (int32_t)MIN(MAX(ration->cost, 0) / cost, budget->tokens), .logits = INT32_MAX};
    ration->cost -= give(backlog->group, most, budget) * cost;
}

void shares_grant(struct plan *plan, const struct scheduler_limits *limits, const struct pace *pace,
                  struct backlog *scratch)
{
    struct budget budget = {.tokens = limits->max_tokens, .logits = limits->max_logits};
    for (struct work *work = plan->work; work < plan->work + plan->n_work; work++) {
        work->job->work = work;
        if (is_one_token_from_a_draw(work))
            extend(work, &budget);
    }
    int32_t n_drawn = limits->max_tokens - budget.tokens;
    double allowance = n_drawn > 0 ? pace_allowance(pace) : 0;
    struct ration ration = {.pace = pace, .is_paced = allowance > 0, .cost = allowance + n_drawn};

    int32_t count = list_backlogs(plan, limits->max_tokens, scratch);
    give_slices(scratch, count, limits->max_tokens, &ration, &budget);

    qsort(scratch, (size_t)count, sizeof *scratch, compare_backlogs);
    bool met_short = false;
    for (const struct backlog *backlog = scratch; backlog < scratch + count; backlog++) {
        if (backlog->is_long && met_short)
            give_ration(backlog, &ration, &budget);
        else
            give(backlog->group, budget, &budget);
        met_short |= !backlog->is_long;
    }
}
