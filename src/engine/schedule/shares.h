/* Shares a step's tokens and logit rows among the requests that are running. */
#pragma once

#include "engine/schedule/pace.h"
#include "engine/schedule/plan.h"

/* What one group has left to compute before all of its running jobs draw. */
struct backlog {
    struct job_group *group;
    int64_t n_tokens;
    bool is_long;
    int32_t depth; /* the furthest position from which one of its tracks goes on */
    int32_t place; /* of its first job in the plan */
};

/* The plan has a piece of work for each running job, with only `job` and `n_allowed` set. `scratch` is [n_work]. */
void shares_grant(struct plan *plan, const struct scheduler_limits *limits, const struct pace *pace,
                  struct backlog *scratch);
