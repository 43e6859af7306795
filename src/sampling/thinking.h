/* A budget for reasoning: follows a choice's tokens in and out of its reasoning block, and says which token must come
 * next once the budget is spent. The state is a plain value and a function of those tokens alone, so it can be copied
 * for a draft, and nothing about the batch can change it. */
#pragma once

#include "text/tokenizer.h"

/* In a marker it stands before the spelling of a special token, which ordinary tokens then cannot spell. */
#define SPECIAL_TOKEN_MARK '\xff'

enum thinking_place {
    PLACE_START,   /* a block may open, but only before any other text */
    PLACE_INSIDE,  /* a block is open */
    PLACE_BETWEEN, /* a block may open anywhere */
    PLACE_PAST,    /* none can open any more */
};

struct thinking_budget {
    int32_t n_tokens;          /* in all of a choice's blocks, without the opener */
    struct str opener, closer; /* not empty */
    struct token_list closing; /* what is forced: the closer, and perhaps more */
    enum thinking_place first; /* where the prompt leaves the model */
    enum thinking_place after; /* where a closer does */
};

struct thinking_state {
    enum thinking_place place;
    size_t n_matched; /* bytes of the marker that would change the place */
    int32_t n_spent;
    int32_t n_forced; /* tokens of `closing` that have just been drawn */
};

void thinking_advance(struct thinking_state *state, const struct thinking_budget *budget,
                      const struct tokenizer *tokenizer, int32_t token);

/* The token that must come next, or -1. `budget` may be NULL. */
static inline int32_t thinking_forced_token(const struct thinking_state *state, const struct thinking_budget *budget)
{
    bool is_due =
        budget && (state->n_forced > 0 || (state->place == PLACE_INSIDE && state->n_spent >= budget->n_tokens));
    return is_due ? budget->closing.ids[state->n_forced] : -1;
}
