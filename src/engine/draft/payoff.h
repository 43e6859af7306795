/* Whether a draft model's guesses pay: what steps have cost on this machine, and how often guesses have come true.
 * Plain arithmetic, which is told the times. Nothing here can change a reply. */
#pragma once

#include "engine/schedule/timing.h"

enum { MAX_FREE_TOKENS = 64, CONFIDENCE_LEVELS = 10 };

/* Guesses and hits, of which the older count for less. */
struct tally {
    double n_hits, n_guesses;
};

/* A timing that shrinks unless it is renewed, so that what was once too slow is tried again. */
struct fading_timing {
    struct timing timing;
    int64_t last_step;
};

/* A zeroed one is ready. */
struct payoff {
    bool feeds_again; /* the target has states, so each hit takes a row of the next step too */
    int64_t n_steps;  /* of the target */
    struct fading_timing target[1 + MAX_FREE_TOKENS]; /* by the step's tokens */
    struct fading_timing guess, prompt_token;         /* the draft's: a small step, and each token of a large one */
    struct tally overall;
    struct tally by_level[2 * CONFIDENCE_LEVELS];
};

/* In seconds, for one coming step. */
struct prices {
    int32_t n_spare;
    double step[1 + MAX_FREE_TOKENS]; /* [1 + n_spare], by the guesses that it checks */
    double guess, prompt_token;
    double hit; /* what one costs afterwards */
};

void payoff_time_target(struct payoff *payoff, int32_t n_tokens, double seconds);
void payoff_time_draft(struct payoff *payoff, int32_t n_tokens, int32_t n_spans, double seconds);
/* For a step of `n_tokens` and up to `n_spare` guesses. False if it has yet to be timed without any. */
bool payoff_quote(const struct payoff *payoff, int32_t n_tokens, int32_t n_spare, struct prices *prices);

/* The level of a guess to which the draft gave this probability. */
int32_t payoff_level(double probability, bool is_greedy);
/* The chance of a hit, once all before it have hit: for a guess of some level, and for a choice's next. */
double payoff_chance_at(const struct payoff *payoff, int32_t level);
double payoff_chance_for(const struct payoff *payoff, const struct tally *own);

/* For each token that a choice draws, and then for the guess at it, if there was one. */
void payoff_age(struct payoff *payoff, struct tally *own);
void payoff_count(struct payoff *payoff, struct tally *own, int32_t level, bool is_hit);

struct guessing {
    int32_t n_drawing, n_guessing; /* choices */
    int32_t most_guesses;          /* of each */
    double chance;
};

/* The seconds that a token takes in the long run, with the best number of guesses in each step, which may be none. */
double prices_least_per_token(const struct prices *prices, struct guessing guessing);
