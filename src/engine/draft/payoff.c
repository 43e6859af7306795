/* A guess is worth its chance times the seconds that a token otherwise takes. It costs a step of the draft, and a row
 * in a step of the target. Rows are not equally dear, since kernels work in tiles, so each size of step is timed by
 * itself.
 *
 * What is not known is taken to be favourable, and all that is known fades. So a size of step, a kind of text or a
 * whole draft model that did not pay is tried again now and then, and no unlucky measurement lasts. */
#include "engine/draft/payoff.h"

enum {
    TIMING_LIFE = 512, /* steps */
    MOST_TOKENS_PER_GUESS = 8,
    LEAST_PROMPT_TOKENS = 24,
    /* How much is remembered: tokens of a choice, tokens of all choices, and guesses of a level. */
    OWN_MEMORY = 48,
    OVERALL_MEMORY = 1024,
    LEVEL_MEMORY = 256,
    PRIOR_GUESSES = 8, /* what an expectation weighs against the evidence */
};
static const double EXPECTED_CHANCE = 0.75;

static int64_t count_lives(const struct payoff *payoff, const struct fading_timing *fading)
{
    return (payoff->n_steps - fading->last_step) / TIMING_LIFE;
}

static void renew(const struct payoff *payoff, struct fading_timing *fading, double seconds)
{
    if (count_lives(payoff, fading) > 0)
        fading->timing = (struct timing){0};
    timing_add(&fading->timing, seconds);
    fading->last_step = payoff->n_steps;
}

/* 0 if it is not known. */
static double recall(const struct payoff *payoff, const struct fading_timing *fading)
{
    return timing_estimate(&fading->timing) / (double)(1 + count_lives(payoff, fading));
}

void payoff_time_target(struct payoff *payoff, int32_t n_tokens, double seconds)
{
    payoff->n_steps++;
    if (n_tokens <= MAX_FREE_TOKENS)
        renew(payoff, &payoff->target[n_tokens], seconds);
}

void payoff_time_draft(struct payoff *payoff, int32_t n_tokens, int32_t n_spans, double seconds)
{
    if (n_tokens <= n_spans * MOST_TOKENS_PER_GUESS)
        renew(payoff, &payoff->guess, seconds);
    else if (n_tokens >= LEAST_PROMPT_TOKENS)
        renew(payoff, &payoff->prompt_token, seconds / n_tokens);
}

bool payoff_quote(const struct payoff *payoff, int32_t n_tokens, int32_t n_spare, struct prices *prices)
{
    *prices = (struct prices){
        .n_spare = n_spare,
        .step[0] = recall(payoff, &payoff->target[n_tokens]),
        .guess = recall(payoff, &payoff->guess),
        .prompt_token = recall(payoff, &payoff->prompt_token),
    };
    for (int32_t n = 1; n <= n_spare; n++)
        prices->step[n] = MAX(recall(payoff, &payoff->target[n_tokens + n]), prices->step[n - 1]);
    if (payoff->feeds_again)
        prices->hit = (prices->step[n_spare] - prices->step[0]) / n_spare;
    return prices->step[0] > 0;
}

int32_t payoff_level(double probability, bool is_greedy)
{
    int32_t level = probability < 1 ? (int32_t)(probability * CONFIDENCE_LEVELS) : CONFIDENCE_LEVELS - 1;
    return is_greedy * CONFIDENCE_LEVELS + level;
}

static double rate(const struct tally *tally, double expected)
{
    return (tally->n_hits + PRIOR_GUESSES * expected) / (tally->n_guesses + PRIOR_GUESSES);
}

double payoff_chance_at(const struct payoff *payoff, int32_t level)
{
    return rate(&payoff->by_level[level], (level % CONFIDENCE_LEVELS + 0.5) / CONFIDENCE_LEVELS);
}

double payoff_chance_for(const struct payoff *payoff, const struct tally *own)
{
    return rate(own, rate(&payoff->overall, EXPECTED_CHANCE));
}

static void fade(struct tally *tally, int32_t memory)
{
    tally->n_hits -= tally->n_hits / memory;
    tally->n_guesses -= tally->n_guesses / memory;
}

void payoff_age(struct payoff *payoff, struct tally *own)
{
    fade(own, OWN_MEMORY);
    fade(&payoff->overall, OVERALL_MEMORY);
}

void payoff_count(struct payoff *payoff, struct tally *own, int32_t level, bool is_hit)
{
    fade(&payoff->by_level[level], LEVEL_MEMORY);
    struct tally *tallies[] = {own, &payoff->overall, &payoff->by_level[level]};
    for (size_t i = 0; i < COUNT_OF(tallies); i++) {
        tallies[i]->n_guesses++;
        tallies[i]->n_hits += is_hit;
    }
}

/* Guesses are dealt to the choices in turn, and one step of the draft makes a round of them. */
double prices_least_per_token(const struct prices *prices, struct guessing guessing)
{
    double least = prices->step[0] / guessing.n_drawing, n_hits = 0, reach = 1, drafting = 0;
    for (int32_t n = 0; n < MIN(prices->n_spare, guessing.n_guessing * guessing.most_guesses); n++) {
        if (n % guessing.n_guessing == 0) {
            reach *= guessing.chance;
            drafting += prices->guess;
        }
        n_hits += reach;
        double seconds = prices->step[n + 1] + drafting + n_hits * prices->hit;
        least = MIN(least, seconds / (guessing.n_drawing + n_hits));
    }
    return least;
}
