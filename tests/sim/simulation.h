/* Drives the real scheduler and packer with the toy model, and checks every token and score against the oracle and
 * the books after every event. */
#pragma once

#include "engine/schedule/scheduler.h"
#include "sim/toy_model.h"

enum { SIM_MAX_JOBS = 64 };

struct sim_order {
    struct token_list prompt, negative;
    int32_t max_new_tokens;
    int32_t score_width; /* -1 leaves the prompt unscored */
    uint8_t salt;
    int32_t n; /* siblings, which share a score sheet */
};

struct sim_job {
    struct job job;
    int32_t n_left;
    uint64_t seed;
};

struct simulation {
    struct scheduler scheduler;
    struct step_limits step_limits;
    struct step step;
    struct arena arena;
    uint64_t (*kv)[TOY_LAYERS];
    struct sim_job *live[SIM_MAX_JOBS]; /* oldest first */
    int32_t n_live;

    int64_t n_submitted, n_finished, n_steps, n_computed, n_evictions, n_follows;
    int64_t n_skipped, n_skipped_scoring;
    int64_t n_right_guesses, n_wrong_guesses;
    uint64_t random;
};

void sim_init(struct simulation *sim, struct scheduler_limits limits);
/* Every job must have ended. */
void sim_destroy(struct simulation *sim);

void sim_submit(struct simulation *sim, struct sim_order order);
void sim_cancel(struct simulation *sim, int32_t index);
const struct plan *sim_step(struct simulation *sim);
void sim_drain(struct simulation *sim);
