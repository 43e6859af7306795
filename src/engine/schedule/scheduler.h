/* Decides what each step computes. A state machine with no clock, thread, random source or device, which sees no
 * sampling parameter. */
#pragma once

#include "engine/schedule/job.h"

struct scheduler_limits {
    int32_t max_tracks;    /* running at once, though a lone job always runs */
    int32_t max_tokens;    /* in a step; at least JOB_MAX_TRACKS */
    int32_t max_logits;    /* rows in a step; at least JOB_MAX_TRACKS */
    int32_t n_free_tokens; /* a step this small waits on memory, so drafts up to it cost little; 0 allows none */
    int32_t n_blocks;
    bool caches_prefixes;
};

/* One job's share of a step. */
struct work {
    struct job *job;
    int32_t n_tokens[JOB_MAX_TRACKS]; /* from each track's `n_computed` on */
    int32_t first_scored, n_scored;   /* tokens of the first track that this step scores */
    bool completes;                   /* every track reaches its last known token, so the job may draw */
    int32_t n_drafted;                /* positions past the last known token, each with a draw of its own */
    bool follows[JOB_MAX_TRACKS];     /* the track waits for an older one that is computing its prefix */
};

struct plan {
    struct work *work; /* [n_work], oldest job first */
    int32_t n_work;
    int32_t n_spare; /* draft tokens that the step still has room for */
};

TAILQ_HEAD(job_list, job);

struct scheduler {
    struct scheduler_limits limits;
    struct kv_store store;
    struct job_list running, waiting; /* each oldest first; every running job is older than every waiting one */
    int32_t n_running, n_waiting;
    int32_t n_running_tracks;
    int64_t n_preemptions;
    struct plan plan;
};

/* After a failure it must still be destroyed. */
bool scheduler_init(struct scheduler *scheduler, const struct scheduler_limits *limits);
void scheduler_destroy(struct scheduler *scheduler);

/* The job stays the caller's. Alone, it must fit the pool for as long as it grows. */
void scheduler_add(struct scheduler *scheduler, struct job *job);
/* Frees its blocks at once. */
void scheduler_remove(struct scheduler *scheduler, struct job *job);

/* Admits, preempts and gives out blocks. The plan is empty only when there is no job, and lasts until the next call. */
const struct plan *scheduler_plan(struct scheduler *scheduler);

/* Adds up to `count` draft tokens to work that completes with one track, as far as the plan and the pool have room to
 * spare: a draft preempts nobody. The job must be free to grow that far. Returns how many it added. */
int32_t scheduler_add_draft(struct scheduler *scheduler, int32_t work_index, int32_t count);

/* Call it for each piece of work once the step has run and its scores are on the sheet. Where the work completes, then
 * append a token to the job, or remove it. */
void scheduler_commit(struct scheduler *scheduler, const struct work *work);
/* Call it, and then append the next draw, each time that the token just appended was the draft's next. */
void scheduler_accept_draft_token(struct scheduler *scheduler, struct job *job);
