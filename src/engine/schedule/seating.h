/* Which jobs run: shares the batch's seats, and the memory, among requests. Engine thread only. */
#pragma once

#include "engine/cache/claims.h"
#include "engine/schedule/plan.h"
#include "engine/schedule/turns.h"

/* Makes the next job of a group. NULL gives up on the rest of them. */
struct job_maker {
    struct job *(*make)(void *context, struct job_group *group);
    void *context;
};

TAILQ_HEAD(group_list, job_group);

struct seating {
    struct kv_store *store;
    struct claims claims;
    struct turns turns;
    int32_t n_seats;
    struct group_list groups; /* by priority, and then oldest first */
    struct job_list running;  /* in order of precedence */
};

struct seating_counts {
    int32_t n_running, n_free_seats;
    int64_t n_waiting; /* jobs, made or not */
    int32_t n_queued;  /* groups that have such jobs */
    int32_t n_begun;   /* groups that have run, and are not over */
};

/* After a failure it must still be destroyed. */
bool seating_init(struct seating *seating, struct kv_store *store, const struct scheduler_limits *limits);
void seating_destroy(struct seating *seating);

/* The group stays the caller's, and so do its jobs. Each of them, alone, must fit the pool for as long as it grows. */
void seating_add_group(struct seating *seating, struct job_group *group);
/* Once its jobs have been removed. */
void seating_remove_group(struct seating *seating, struct job_group *group);
/* Frees its blocks at once. */
void seating_remove_job(struct seating *seating, struct job *job);

/* Before each step. Every job that it seats skips ahead over what the prefix cache has. `holds_new` keeps back the
 * groups that have not begun. */
void seating_deal(struct seating *seating, struct job_maker maker, bool holds_new);

/* The last running job gives its blocks back, and waits. */
void seating_preempt_last(struct seating *seating);

struct seating_counts seating_count(const struct seating *seating);
