/* The choices in flight, and one step of them: plan, pack, run, and hand each result back. Engine thread only. */
#pragma once

#include "engine/choice.h"
#include "engine/info.h"
#include "engine/schedule/scheduler.h"
#include "kernels/backend.h"

struct batch {
    struct scheduler scheduler;
    struct step step;
    int32_t max_top;
    struct arena arena;
    struct engine_stats totals; /* only the counts of steps, tokens and ends, and the times */
};

/* After a failure it must still be destroyed. */
bool batch_init(struct batch *batch, const struct scheduler_limits *limits, const struct step_limits *step_limits);
void batch_destroy(struct batch *batch);

static inline int32_t batch_size(const struct batch *batch)
{
    return batch->scheduler.n_running + batch->scheduler.n_waiting;
}

static inline int32_t batch_free_seats(const struct batch *batch)
{
    return batch->scheduler.limits.max_tracks - batch_size(batch);
}

/* Starts the submission's next choice, or fails its request. */
void batch_start_choice(struct batch *batch, struct submission *submission);
/* Frees the choices of requests that have failed or been cancelled. */
void batch_drop_failed(struct batch *batch);

/* False only when the device is lost; a bad row fails just its own request. */
bool batch_step(struct batch *batch, struct backend *backend, const struct bound_program *program, struct error *error);
