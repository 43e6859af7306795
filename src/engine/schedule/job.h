/* What the scheduler knows of a choice: sequences of tokens, and how much of each is in the KV cache. */
#pragma once

#include <sys/queue.h>

#include "engine/cache/track.h"

enum { JOB_MAX_TRACKS = 2 };

/* Its tracks are admitted, preempted and freed together. The second is the unconditional branch of guidance. */
struct job {
    struct track track[JOB_MAX_TRACKS];
    int32_t n_tracks;
    bool is_held; /* its owner is not ready for a draw, so it stays a token short */

    /* The scheduler's. */
    struct job_group *group;
    bool is_running;
    struct work *work;        /* while a step is shared out */
    TAILQ_ENTRY(job) sibling; /* in its group */
    TAILQ_ENTRY(job) link;    /* among the running */
};

TAILQ_HEAD(job_list, job);

/* The jobs of one request: what seats and tokens are shared among. */
struct job_group {
    int64_t priority;                      /* lower goes first */
    int32_t n_unmade;                      /* jobs still to come, each of which is made when its turn does */
    const struct adapter_weights *adapter; /* of all its tracks, or NULL */
    bool awaits_adapter;                   /* so it may not begin */

    /* The scheduler's. */
    struct job_list jobs; /* oldest first; those that run come before those that wait */
    int32_t n_waiting;
    bool has_begun;                /* one of its jobs has run */
    bool is_held;                  /* it has not begun, and its adapter is not ready or has no turn */
    struct job *last_seated;       /* while seats are dealt */
    STAILQ_ENTRY(job_group) round; /* the same */
    TAILQ_ENTRY(job_group) link;
};

/* Adds a track to a zeroed job. After a failure the job must still be destroyed. */
bool job_add_track(struct job *job, struct token_list prompt, int32_t max_new_tokens, const struct cache_scope *scope,
                   struct score_sheet *sheet);
/* Once the scheduler has let go of it. */
void job_destroy(struct job *job);

/* Every track receives the drawn token. */
void job_append(struct job *job, int32_t token);
