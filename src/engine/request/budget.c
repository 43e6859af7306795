/* Two sums under one lock: what is kept, until a request or reply is gone, and what is lent to workers as scratch, for
 * the moment that it takes to read a body. Only scratch is worth waiting for, since only it is sure to come back soon.
 * Every other claim is granted or refused at once. */
#include "engine/request/budget.h"

#include <inttypes.h>

const struct error budget_full = {
    .kind = ERROR_OVERLOADED,
    .code = "memory_full",
    .message = "other requests hold the memory that this one needs (--max-request-memory)",
};

void budget_init(struct memory_budget *budget, int64_t limit, int32_t max_live_choices)
{
    *budget = (struct memory_budget){.limit = limit, .max_live_choices = max_live_choices};
    pthread_mutex_init(&budget->lock, NULL);
    pthread_cond_init(&budget->repaid, NULL);
}

void budget_destroy(struct memory_budget *budget)
{
    pthread_cond_destroy(&budget->repaid);
    pthread_mutex_destroy(&budget->lock);
}

int64_t budget_in_use(struct memory_budget *budget)
{
    pthread_mutex_lock(&budget->lock);
    int64_t n_bytes = budget->n_kept + budget->n_lent;
    pthread_mutex_unlock(&budget->lock);
    return n_bytes;
}

static int64_t ceiling_of(const struct memory_budget *budget, enum claim claim)
{
    static const int64_t eighths[] = {[CLAIM_INTAKE] = 4, [CLAIM_SCRATCH] = 7, [CLAIM_GROWTH] = 8};
    return budget->limit / 8 * eighths[claim];
}

/* Whether the budget could take `wanted` in place of `held`. Holds the lock. */
static bool has_room(const struct charge *held, struct charge wanted, enum claim claim)
{
    const struct memory_budget *budget = held->budget;
    int64_t n_kept = budget->n_kept - held->n_kept + wanted.n_kept;
    int64_t n_in_use = n_kept + budget->n_lent - held->n_lent + wanted.n_lent;
    return claim == CLAIM_INTAKE ? n_kept <= ceiling_of(budget, claim) && n_in_use <= budget->limit
                                 : n_in_use <= ceiling_of(budget, claim);
}

/* A worker that has scratch never waits, so one that waits for it gets it in the end. Holds the lock. */
static bool is_worth_waiting(const struct charge *held, struct charge wanted, enum claim claim)
{
    return claim == CLAIM_SCRATCH && held->n_lent == 0 &&
           held->budget->n_kept + wanted.n_lent <= ceiling_of(held->budget, claim);
}

/* Holds the lock. */
static void record(struct charge *held, struct charge wanted)
{
    struct memory_budget *budget = held->budget;
    budget->n_kept += wanted.n_kept - held->n_kept;
    budget->n_lent += wanted.n_lent - held->n_lent;
    if (wanted.n_lent < held->n_lent)
        pthread_cond_broadcast(&budget->repaid);
    *held = wanted;
}

bool charge_could_reach(const struct charge *charge, enum claim claim, int64_t n_bytes, struct error *error)
{
    return !charge->budget || n_bytes <= ceiling_of(charge->budget, claim) ||
           fail_as(error, ERROR_INVALID,
                   "the request could take %" PRId64 " MiB of memory, and --max-request-memory leaves it %" PRId64,
                   divide_up(n_bytes, 1 << 20), ceiling_of(charge->budget, claim) >> 20);
}

static bool replace(struct charge *held, struct charge wanted, enum claim claim, struct error *error)
{
    struct memory_budget *budget = held->budget;
    if (!budget)
        return true;
    if (!charge_could_reach(held, claim, wanted.n_kept + wanted.n_lent, error))
        return false;
    pthread_mutex_lock(&budget->lock);
    while (!has_room(held, wanted, claim) && is_worth_waiting(held, wanted, claim))
        pthread_cond_wait(&budget->repaid, &budget->lock);
    bool fits = has_room(held, wanted, claim);
    if (fits)
        record(held, wanted);
    pthread_mutex_unlock(&budget->lock);
    if (!fits)
        *error = budget_full;
    return fits;
}

bool charge_add(struct charge *charge, enum claim claim, int64_t n_bytes, struct error *error)
{
    struct charge wanted = *charge;
    *(claim == CLAIM_SCRATCH ? &wanted.n_lent : &wanted.n_kept) += n_bytes;
    return n_bytes <= 0 || replace(charge, wanted, claim, error);
}

bool charge_settle(struct charge *charge, int64_t n_bytes, struct error *error)
{
    return replace(charge, (struct charge){.budget = charge->budget, .n_kept = n_bytes}, CLAIM_INTAKE, error);
}

void charge_drop(struct charge *charge)
{
    if (charge->n_kept + charge->n_lent == 0)
        return;
    pthread_mutex_lock(&charge->budget->lock);
    record(charge, (struct charge){.budget = charge->budget});
    pthread_mutex_unlock(&charge->budget->lock);
}

bool charge_advise(struct error *error, const char *advice)
{
    return error->kind == ERROR_INVALID && fail_as(error, ERROR_INVALID, "%s: %s", error->message, advice);
}
