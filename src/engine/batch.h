/* The accepted requests, their choices in flight, and one step of them: plan, pack, run, and hand each result back. It
 * has no thread or lock of its own: the engine thread calls it, and so does the simulator. */
#pragma once

#include "engine/choice.h"
#include "engine/info.h"
#include "engine/reports.h"
#include "engine/schedule/scheduler.h"
#include "kernels/backend.h"

struct batch {
    struct scheduler scheduler;
    struct step step;
    int32_t max_top;
    struct reports reports;  /* for the caller to set up in `arena`, if any request may ask for them */
    struct drafter *drafter; /* borrowed; NULL unless the caller sets it, before any request */
    double (*clock)(void);   /* that times steps; the simulator has its own */
    struct arena arena;
    struct choice_list unmasked; /* held, for the caller to take away, give to choice_make_mask and hand back */
    struct engine_stats totals;  /* only the counts of steps, tokens and ends, and the times */
};

/* It may not move. After a failure it must still be destroyed. */
bool batch_init(struct batch *batch, const struct scheduler_limits *limits, const struct step_limits *step_limits);
void batch_destroy(struct batch *batch);

/* Its totals, and how full its pools are. */
struct engine_stats batch_stats(const struct batch *batch);

/* Takes the submission, and frees it once it is over. */
void batch_add(struct batch *batch, struct submission *submission);
void batch_add_all(struct batch *batch, struct submission_list *submissions); /* empties the list */
/* Drops the choices of requests that have failed or been cancelled, and frees the submissions that are over. False if
 * that changed nothing. */
bool batch_sweep(struct batch *batch);
void batch_fail_all(struct batch *batch, const struct error *error);

/* Deals the seats, and makes the choices whose turn has come. A request takes `fingerprint` as it begins. `holds_new`
 * keeps back those that have not begun; one that has is never held, so it can be waited for. */
void batch_seat(struct batch *batch, bool holds_new, const char fingerprint[FINGERPRINT_SIZE]);

/* Between steps: empties the prefix cache. The choices that run give their blocks back, and are computed again. */
void batch_forget_cache(struct batch *batch);
/* The same, once the weights have been replaced. Each request takes the new fingerprint when it is next seated. */
void batch_change_weights(struct batch *batch);
/* Between steps: ends every choice with FINISH_ABORT, made or not. One that is out for a mask ends as it comes back. */
void batch_abort_all(struct batch *batch, const char fingerprint[FINGERPRINT_SIZE]);

/* Between steps: takes back a choice of `unmasked`, once its mask is made or its request has failed. */
void batch_hand_back(struct batch *batch, struct choice *choice);
void batch_hand_all_back(struct batch *batch, struct choice_list *choices); /* empties the list */

/* After batch_seat. A draft model then guesses for the next step. False only when the device is lost; a bad row fails
 * just its own request. */
bool batch_step(struct batch *batch, struct backend *backend, const struct bound_program *program, struct error *error);
