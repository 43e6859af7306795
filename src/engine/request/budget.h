/* The bound on the memory of all requests together. Any thread may call.
 *
 * What exists is counted by its allocator: an arena knows its size. What must be promised before it exists, so that a
 * request is refused at the door and not halfway, is foreseen by a `_bytes` function beside the code that allocates it.
 * Those are meant to be too high, and tests/api/test_memory_bound.py holds the process to them. */
#pragma once

#include <pthread.h>

#include "base/error.h"

struct memory_budget {
    int64_t limit;
    int32_t max_live_choices; /* no more of a request's choices are ever in the batch at once */

    pthread_mutex_t lock; /* for all below */
    pthread_cond_t repaid;
    int64_t n_kept, n_lent;
};

extern const struct error budget_full;

void budget_init(struct memory_budget *budget, int64_t limit, int32_t max_live_choices);
void budget_destroy(struct memory_budget *budget);
int64_t budget_in_use(struct memory_budget *budget);

/* Each claim stops short of the next, so that a flood of new requests leaves room to read and to finish the others. */
enum claim {
    CLAIM_INTAKE,  /* what a new request keeps: up to half of the limit, not counting scratch */
    CLAIM_SCRATCH, /* lent to a worker while it reads a body: up to seven eighths. It may wait for other workers' */
    CLAIM_GROWTH,  /* an accepted request that outgrows what it set aside: up to the limit */
};

/* One holder's part of a budget. One thread at a time. With no budget, every claim succeeds. */
struct charge {
    struct memory_budget *budget;
    int64_t n_kept, n_lent;
};

/* ERROR_OVERLOADED if others are in the way, and ERROR_INVALID if the charge would not fit even alone. */
bool charge_add(struct charge *charge, enum claim claim, int64_t n_bytes, struct error *error);
/* Replaces all that it has, scratch included, by an intake of `n_bytes`. A failure changes nothing. */
bool charge_settle(struct charge *charge, int64_t n_bytes, struct error *error);
/* Fails as such a claim would if nobody else held anything. Changes nothing. */
bool charge_could_reach(const struct charge *charge, enum claim claim, int64_t n_bytes, struct error *error);
void charge_drop(struct charge *charge);

/* False. After ERROR_INVALID from a charge, adds what the client can do about it. */
bool charge_advise(struct error *error, const char *advice);
#define LOWER_THE_OUTPUT "lower n, max_tokens or the number of logprobs, or send fewer or shorter prompts"
