/* What one step is to compute, and the limits that it keeps to. Plain data. */
#pragma once

#include "engine/schedule/job.h"

struct scheduler_limits {
    int32_t max_tracks;    /* running at once, though a lone job always runs */
    int32_t max_tokens;    /* in a step; at least JOB_MAX_TRACKS */
    int32_t max_logits;    /* rows in a step; at least JOB_MAX_TRACKS */
    int32_t n_free_tokens; /* a step this small waits on memory, so drafts up to it cost little; 0 allows none */
    int32_t max_adapters;  /* in a step */
    struct pools pools;
    int32_t window; /* positions; only with window blocks */
    bool caches_prefixes;
};

/* There are no more than a step has tokens and rows, so that every job with a seat can advance in every step. */
static inline int32_t count_seats(const struct scheduler_limits *limits)
{
    return MIN(limits->max_tracks, MIN(limits->max_tokens, limits->max_logits));
}

/* One job's share of a step. */
struct work {
    struct job *job;
    int32_t n_tokens[JOB_MAX_TRACKS];  /* from each track's `n_computed` on */
    int32_t first_scored, n_scored;    /* tokens of the first track that this step scores */
    bool completes;                    /* every track reaches its last known token, so the job may draw */
    int32_t n_drafted;                 /* positions past the last known token, each with a draw of its own */
    int32_t n_allowed[JOB_MAX_TRACKS]; /* by the cache; 0 while an earlier track is computing its prefix */
};

struct plan {
    struct work *work; /* [n_work], in the order of the running jobs */
    int32_t n_work;
    int32_t n_spare; /* draft tokens that the step still has room for */
};

static inline int32_t work_tokens(const struct work *work)
{
    return work->n_tokens[0] + work->n_tokens[1];
}

static inline int32_t work_logits(const struct work *work)
{
    return work->n_scored + (work->completes ? work->job->n_tracks : 0);
}
