/* Drives the engine's own batch and scheduler, with no thread. It stands in for the back end with the toy model, and
 * for the threads that make masks. It checks every token and score against the oracle, and the books after every event.
 */
#pragma once

#include "engine/batch.h"
#include "sim/toy_draft.h"

enum { SIM_MAX_CHOICES = 64 };

struct sim_order {
    struct token_list prompt, negative;
    int32_t max_new_tokens;
    bool may_end_early;  /* at TOY_END_TOKEN */
    int32_t score_width; /* -1 leaves the prompt unscored */
    bool is_salted;
    int32_t n;           /* siblings, which share a score sheet */
    bool is_constrained; /* as toy_mask says */
    int64_t priority;
};

struct simulation {
    struct backend backend; /* first, so that its `run` finds the rest */
    struct batch batch;
    struct step_limits step_limits;
    struct tokenizer *tokenizer;
    struct vocabulary vocabulary;
    struct arena arena;
    struct grammar_compiler *grammars;
    struct grammar *grammar;
    uint64_t random;      /* for how late masks are */
    int32_t late_percent; /* the chance that a mask misses a step */
    bool pauses;          /* keeps back the requests that have not begun */
    struct toy_model model;
    struct toy_speed speed;
    struct toy_draft draft; /* only after sim_add_draft */

    struct sim_client *live[SIM_MAX_CHOICES]; /* [n_live], oldest first: one for each open request */
    int32_t n_live;
    int32_t n_open_choices;

    int32_t n_cached_before_step;
    int64_t n_submitted, n_finished, n_evictions, n_follows;
    int64_t n_skipped, n_skipped_scoring;
    int64_t n_wrong_drafts, n_constrained_drafts, n_late_masks;
    int64_t n_constrained_guesses; /* of those drafts, the draft model's */
    int64_t n_snapshots_taken, n_snapshots_hit;
    int64_t n_windows_hit; /* spans that resumed with the start of their prompt behind the window */
    int64_t n_recomputed;  /* spans well inside the chain, for want of a snapshot or a window */

    /* Of the request that ended last: its first choice's tokens, and how many of its prompt's were cached. */
    struct token_list last_output;
    int32_t last_cached;
};

void sim_init(struct simulation *sim, struct scheduler_limits limits);
/* Before any request. */
void sim_add_draft(struct simulation *sim, struct toy_draft_setup setup);
/* Every request must have ended. */
void sim_destroy(struct simulation *sim);

/* An unscored prompt of random tokens, which it writes to `ids`, for one token of output. */
struct sim_order sim_order_of(int32_t *ids, int32_t count, uint64_t seed);
void sim_submit(struct simulation *sim, struct sim_order order);
void sim_cancel(struct simulation *sim, int32_t index);
const struct plan *sim_step(struct simulation *sim);
/* The tokens that a live request has received, over all of its choices. */
int32_t sim_count_output(const struct simulation *sim, int32_t index);
void sim_drain(struct simulation *sim);
