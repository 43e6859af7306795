/* Guesses choices' next tokens with a second, smaller model, on a back end and in a cache of its own. Engine thread
 * only. Guesses are only offers: the target's draw alone decides, so nothing here can change a reply. */
#pragma once

#include <sys/queue.h>

#include "engine/cache/kv_store.h"
#include "engine/draft/ngram.h"
#include "engine/draft/payoff.h"
#include "engine/schedule/plan.h"
#include "kernels/backend.h"
#include "sampling/row.h"

/* One choice's part. Its owner sets the first group, and zeroes the rest. */
struct guesser {
    struct row_state *row; /* [1 + MAX_DRAFT_TOKENS], as in a choice: guesses go after the end of its sequence */
    const struct cache_scope *scope;
    int32_t max_tokens; /* that the sequence may grow to */

    int32_t n_offered; /* guesses that are worth checking in the next step; the owner clears it */

    /* The drafter's. */
    struct track track; /* the same sequence in the draft's cache, once it `is_followed` */
    bool is_followed, has_given_up;
    int32_t n_guessed, n_judged;     /* in the last round, and how many of those have met the target's draw */
    int32_t n_fed;                   /* guesses not yet judged that are in the draft's cache */
    int32_t level[MAX_DRAFT_TOKENS]; /* of each guess: see payoff_level */
    double reach[MAX_DRAFT_TOKENS];  /* the chance that a guess and all before it hit */
    struct tally tally;
    bool is_in_round, goes_on;
    int32_t n_packed; /* certain tokens in the draft's step, or -1 if it has no span there */
    int32_t drawn_in; /* the row of its guess in that step, or -1 */
    TAILQ_ENTRY(guesser) link;
};

struct drafter_setup {
    struct backend *backend; /* borrowed, and reserved for these limits and pools */
    const struct bound_program *program;
    struct step_limits step;
    struct pools pools;
    int32_t window;
    int32_t most_guesses; /* for one choice in one step; at most MAX_DRAFT_TOKENS */
    bool is_adaptive;     /* otherwise it guesses as far as steps have room, whatever that costs */
    double (*clock)(void);
};

struct drafter {
    struct drafter_setup setup;
    struct kv_store store;
    struct step step;
    struct arena arena;
    struct payoff payoff;
    TAILQ_HEAD(, guesser) followed;         /* oldest first */
    struct guesser *round[MAX_FREE_TOKENS]; /* [n_in_round] */
    int32_t n_in_round;
    int64_t n_computed_tokens;
};

/* `target` is of the model that checks the guesses. It may not move. After a failure it must still be destroyed. */
bool drafter_init(struct drafter *drafter, const struct drafter_setup *setup, const struct scheduler_limits *target);
/* Once every guesser has left. */
void drafter_destroy(struct drafter *drafter);

/* Call it each time that the guesser's sequence has grown by a token. */
void drafter_observe(struct drafter *drafter, struct guesser *guesser);
/* Before the guesser is freed, and not between its invitation and the round. */
void drafter_dismiss(struct drafter *drafter, struct guesser *guesser);
/* Empties the draft's cache. */
void drafter_forget_cache(struct drafter *drafter);

/* The guesser has just drawn, and would like guesses from the next round. */
void drafter_invite(struct drafter *drafter, struct guesser *guesser);

/* What the target's next step has to do without any guess. */
struct coming_step {
    int32_t n_tokens, n_drawing;
    int32_t n_spare; /* guesses that it has room for */
};

/* Runs a round for those invited, and sets their `n_offered`. False only when the device is lost. */
bool drafter_guess(struct drafter *drafter, struct coming_step coming, struct error *error);
