/* A draft model for the simulator: a second toy model, with pools and kinds of cache of its own. Its logits are checked
 * against the oracle, and its guess is then replaced by one that is right as often as the test wants. */
#pragma once

#include "engine/draft/drafter.h"
#include "sim/toy_model.h"

struct toy_draft_setup {
    struct pools pools;
    int32_t window, max_tokens, most_guesses;
    bool is_adaptive;
    int32_t right_percent;
    bool knows_when_wrong; /* its confidence says so; otherwise that is always high */
    struct toy_speed speed;
};

struct toy_draft {
    struct backend backend; /* first, so that its `run` finds the rest */
    struct toy_draft_setup setup;
    struct drafter drafter;
    struct toy_model model;
    const struct toy_model *target;
    struct arena arena;
    uint64_t random;
    int64_t n_guesses, n_prefix_hits;
};

void toy_draft_init(struct toy_draft *draft, struct toy_draft_setup setup, const struct toy_model *target,
                    const struct scheduler_limits *limits);
/* Checks that it holds nothing. */
void toy_draft_destroy(struct toy_draft *draft);
