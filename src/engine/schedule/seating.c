/* Seats are dealt afresh before each step, like cards. Among the requests of one priority, oldest first, each gets one
 * for its first job, then each gets one for its second, and so on:
 *
 *                    round 0   round 1   round 2
 *     request A         1         4         6       the order of precedence
 *     request B         2
 *     request C         3         5         7
 *
 * A running job that is dealt no seat gives its blocks back, and later finds most of them in the prefix cache. A
 * waiting job is seated if it fits in the memory that the jobs *before* it need. If it does not, its request is passed
 * over, and those after it may use the memory until it does: they are the first to be preempted. So no job ever waits
 * for a later one. The very first is never preempted, and fits the pool alone, so it always advances.
 *
 * A job is made only when its turn comes, so a request for thousands holds the memory of one batch of them at most. */
#include "engine/schedule/seating.h"

/* Making a job, and looking its prompt up, take time in proportion to the prompt. So one deal does each only this often
 * for jobs that then do not fit. */
enum { MAX_WASTED_TRIES = 64 };

STAILQ_HEAD(round, job_group);

struct deal {
    struct seating *seating;
    struct job_maker maker;
    struct job_list unseated; /* those that ran in the last step, and have not had their turn */
    int32_t n_taken;          /* seats: one for each track */
    struct job *last_claimed; /* the claims are added up only when a waiting job needs them */
    int32_t n_made, n_searched_in_vain;
};

bool seating_init(struct seating *seating, struct kv_store *store, const struct scheduler_limits *limits)
{
    *seating = (struct seating){.store = store, .n_seats = count_seats(limits)};
    TAILQ_INIT(&seating->groups);
    TAILQ_INIT(&seating->running);
    return claims_init(&seating->claims, store, limits->max_tokens) &&
           turns_init(&seating->turns, limits->max_adapters);
}

void seating_destroy(struct seating *seating)
{
    claims_destroy(&seating->claims);
    turns_destroy(&seating->turns);
}

void seating_add_group(struct seating *seating, struct job_group *group)
{
    TAILQ_INIT(&group->jobs);
    struct job_group *before = TAILQ_LAST(&seating->groups, group_list);
    while (before && before->priority > group->priority)
        before = TAILQ_PREV(before, group_list, link);
    if (before)
        TAILQ_INSERT_AFTER(&seating->groups, before, group, link);
    else
        TAILQ_INSERT_HEAD(&seating->groups, group, link);
}

void seating_remove_group(struct seating *seating, struct job_group *group)
{
    TAILQ_REMOVE(&seating->groups, group, link);
}

static void stop(struct seating *seating, struct job_list *list, struct job *job)
{
    for (int32_t t = 0; t < job->n_tracks; t++)
        kv_store_release(seating->store, &job->track[t]);
    TAILQ_REMOVE(list, job, link);
    job->is_running = false;
    job->group->n_waiting++;
}

void seating_remove_job(struct seating *seating, struct job *job)
{
    if (job->is_running)
        stop(seating, &seating->running, job);
    TAILQ_REMOVE(&job->group->jobs, job, sibling);
    job->group->n_waiting--;
}

void seating_preempt_last(struct seating *seating)
{
    stop(seating, &seating->running, TAILQ_LAST(&seating->running, job_list));
}

/* The same track of the job before it in its group, or NULL. */
static const struct track *sibling_track(const struct job *job, int32_t t)
{
    const struct job *before = TAILQ_PREV(job, job_list, sibling);
    return before ? &before->track[t] : NULL;
}

/* What a waiting job needs beyond the claims of those that have been seated. */
static struct demand foresee(struct deal *deal, const struct job *job)
{
    struct claims *claims = &deal->seating->claims;
    struct job *seated =
        deal->last_claimed ? TAILQ_NEXT(deal->last_claimed, link) : TAILQ_FIRST(&deal->seating->running);
    for (; seated; seated = TAILQ_NEXT(seated, link)) {
        for (int32_t t = 0; t < seated->n_tracks; t++)
            claims_add(claims, &seated->track[t], sibling_track(seated, t));
        deal->last_claimed = seated;
    }
    bool searches = deal->n_searched_in_vain < MAX_WASTED_TRIES;
    struct demand demand = {0};
    for (int32_t t = 0; t < job->n_tracks; t++)
        claims_foresee(claims, &job->track[t], sibling_track(job, t), searches, &demand);
    return demand;
}

/* Siblings share their prompt, so a pool that is full of first jobs runs far fewer than one that is full of whole
 * requests. Once half of it is claimed, a job that needs more than a seat's share does not go before older requests'
 * later jobs. */
static bool is_too_large_to_overtake(struct deal *deal, const struct job *job)
{
    return claims_would_crowd(&deal->seating->claims, foresee(deal, job), deal->seating->n_seats);
}

static struct job *next_made_job(const struct job_group *group)
{
    return group->last_seated ? TAILQ_NEXT(group->last_seated, sibling) : TAILQ_FIRST(&group->jobs);
}

/* The job whose turn it is in the group, or NULL. */
static struct job *next_job(struct deal *deal, struct job_group *group)
{
    struct job *job = next_made_job(group);
    if (job || group->n_unmade == 0 || deal->n_made >= MAX_WASTED_TRIES + deal->n_taken)
        return job;
    if (!(job = deal->maker.make(deal->maker.context, group))) {
        group->n_unmade = 0;
        return NULL;
    }
    job->group = group;
    TAILQ_INSERT_TAIL(&group->jobs, job, sibling);
    group->n_unmade--;
    group->n_waiting++;
    deal->n_made++;
    return job;
}

static bool has_seats(const struct deal *deal)
{
    return deal->n_taken < deal->seating->n_seats;
}

/* False if the group gets no more seats in this deal. */
static bool seat_next(struct deal *deal, struct job_group *group)
{
    struct seating *seating = deal->seating;
    struct job *job = has_seats(deal) ? next_job(deal, group) : NULL;
    bool is_first = deal->n_taken == 0;
    if (!job || (!is_first && deal->n_taken + job->n_tracks > seating->n_seats))
        return false;
    if (job->is_running) {
        TAILQ_REMOVE(&deal->unseated, job, link);
    } else if (is_first || claims_have_room(&seating->claims, foresee(deal, job))) {
        job->is_running = group->has_begun = true;
        group->n_waiting--;
    } else {
        deal->n_searched_in_vain++;
        return false;
    }
    TAILQ_INSERT_TAIL(&seating->running, job, link);
    group->last_seated = job;
    deal->n_taken += job->n_tracks;
    for (int32_t t = 0; t < job->n_tracks; t++)
        kv_store_catch_up(seating->store, &job->track[t]);
    return next_made_job(group) || group->n_unmade > 0;
}

/* Deals to the groups of one priority, and returns the group after them. */
static struct job_group *deal_to_priority(struct deal *deal, struct job_group *group, bool holds_new)
{
    struct round wanting = STAILQ_HEAD_INITIALIZER(wanting), deferred = STAILQ_HEAD_INITIALIZER(deferred);
    int64_t priority = group->priority;
    for (; group && group->priority == priority && has_seats(deal); group = TAILQ_NEXT(group, link)) {
        group->last_seated = NULL;
        const struct job *first = group->is_held || (holds_new && !group->has_begun) ? NULL : next_job(deal, group);
        if (!first)
            continue;
        if (!first->is_running && !STAILQ_EMPTY(&wanting) && is_too_large_to_overtake(deal, first)) {
            STAILQ_INSERT_TAIL(&deferred, group, round);
            deal->n_searched_in_vain++;
        } else if (seat_next(deal, group)) {
            STAILQ_INSERT_TAIL(&wanting, group, round);
        }
    }
    for (struct job_group *each; (each = STAILQ_FIRST(&wanting));) {
        STAILQ_REMOVE_HEAD(&wanting, round);
        if (seat_next(deal, each))
            STAILQ_INSERT_TAIL(&wanting, each, round);
    }
    for (struct job_group *each = STAILQ_FIRST(&deferred); each; each = STAILQ_NEXT(each, round))
        while (seat_next(deal, each))
            continue;
    return group;
}

void seating_deal(struct seating *seating, struct job_maker maker, bool holds_new)
{
    struct deal deal = {.seating = seating, .maker = maker};
    TAILQ_INIT(&deal.unseated);
    TAILQ_CONCAT(&deal.unseated, &seating->running, link);
    claims_clear(&seating->claims);
    turns_deal(&seating->turns, TAILQ_FIRST(&seating->groups));
    for (struct job_group *group = TAILQ_FIRST(&seating->groups); group && has_seats(&deal);)
        group = deal_to_priority(&deal, group, holds_new);
    while (!TAILQ_EMPTY(&deal.unseated))
        stop(seating, &deal.unseated, TAILQ_FIRST(&deal.unseated));
}

struct seating_counts seating_count(const struct seating *seating)
{
    struct seating_counts counts = {.n_free_seats = seating->n_seats};
    for (const struct job *job = TAILQ_FIRST(&seating->running); job; job = TAILQ_NEXT(job, link)) {
        counts.n_running++;
        counts.n_free_seats = MAX(counts.n_free_seats - job->n_tracks, 0);
    }
    for (const struct job_group *group = TAILQ_FIRST(&seating->groups); group; group = TAILQ_NEXT(group, link)) {
        counts.n_waiting += group->n_waiting + group->n_unmade;
        counts.n_queued += group->n_waiting + group->n_unmade > 0;
        counts.n_begun += group->has_begun && (group->n_unmade > 0 || !TAILQ_EMPTY(&group->jobs));
    }
    return counts;
}
