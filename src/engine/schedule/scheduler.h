/* Decides what each step computes. A state machine with no clock, thread, random source or device, which sees no
 * sampling parameter. */
#pragma once

#include "engine/schedule/seating.h"
#include "engine/schedule/shares.h"

struct scheduler {
    struct scheduler_limits limits;
    struct kv_store store;
    struct seating seating;
    struct pace pace;      /* for the caller to tell how long steps take */
    int64_t n_preemptions; /* for want of memory */
    struct plan plan;
    struct backlog *backlogs; /* [max_tracks], scratch */
};

/* It may not move. After a failure it must still be destroyed. */
bool scheduler_init(struct scheduler *scheduler, const struct scheduler_limits *limits);
void scheduler_destroy(struct scheduler *scheduler);

/* Call it once the seats have been dealt. Shares the step out, gives out blocks and preempts. The plan is empty only if
 * no job runs, or if jobs are held. It lasts until the next call. */
const struct plan *scheduler_plan(struct scheduler *scheduler);

/* Adds up to `count` draft tokens to work that completes with one track, as far as the plan and the pool have room to
 * spare: a draft preempts nobody. The job must be free to grow that far. Returns how many it added. */
int32_t scheduler_add_draft(struct scheduler *scheduler, int32_t work_index, int32_t count);

/* Call it for each piece of work once the step has run and its scores are on the sheet. Where the work completes, then
 * append a token to the job, or remove it. */
void scheduler_commit(struct scheduler *scheduler, const struct work *work);
/* Call it, and then append the next draw, each time that the token just appended was the draft's next. */
void scheduler_accept_draft_token(struct scheduler *scheduler, struct job *job);
