/* Runs one rule set over bytes, and remembers what it has worked out.
 *
 * A state is a set of stacks, stored as a sorted list of distinct heads, each with the state that lies under it. Stacks
 * that share a head are merged, so an ambiguous grammar does not multiply them. Equal states get one number, so each
 * transition is computed once. One thread at a time. */
#pragma once

#include "grammar/match/members.h"

enum { NO_STATE = -1 };

struct stack {
    struct head head;
    int32_t under; /* NO_STATE under RULE_END */
};

/* A KIND_CALL that waits to be opened. */
struct call {
    int32_t rank, rule, under;
};

/* What is cached about a state. */
struct state_notes {
    /* [256], or NULL until needed. 0 is unknown. Otherwise the low bits are the base 2 logarithm of the work that the
     * step takes, and the rest is the next state plus two. */
    uint32_t *transitions;
    const uint32_t *mask;
    int64_t mask_work;
    struct landings *landings; /* see mask.c */
    int64_t resumed_in;        /* the last step that did */
    uint32_t hash;             /* of its contents, not of its number, which depends on what else has been cached */
};

enum { WORK_BITS = 5 };

struct machine {
    struct work_budget budget; /* its budget is unlimited: `reader` counts the work of a step */
    struct reader reader;
    struct intern_table states;
    VECTOR(struct state_notes) notes;
    size_t max_bytes; /* beyond which no state gets `transitions` */
    int64_t n_masks;

    /* For one step. */
    int64_t n_steps;
    const struct rule *rules;
    VECTOR(struct stack) pending, found;
    VECTOR(struct call) calls;
    member_moves moves;
    struct memos *memos; /* in the arena, so that a machine that has been collected is small */
};

/* A machine may not move. */
void machine_init(struct machine *machine);
void machine_free(struct machine *machine);

/* Forgets all but the states that are marked in `states`, [states.keys.count], where it leaves their new numbers.
 * False if memory runs out, and the machine is then as it was. */
bool machine_collect(struct machine *machine, int32_t *states);

/* Call before each of the rest, which set `budget.failed` and give NO_STATE on failure. */
void machine_begin(struct machine *machine, const struct rule_set *set, struct error *error);

int32_t machine_start(struct machine *machine, int32_t root);
/* A state with just one head, inside a JSON string, and nothing of what surrounds it. It must not be given a quote. */
int32_t machine_detach(struct machine *machine, struct head head);

struct stacks {
    const struct stack *at;
    int32_t count;
};

static inline struct stacks machine_stacks(const struct machine *machine, int32_t state)
{
    const struct interned *key = &machine->states.keys.at[state];
    return (struct stacks){key->data, (int32_t)(key->size / sizeof(struct stack))};
}

/* The same state without the heads that are inside JSON strings. */
int32_t machine_outside_strings(struct machine *machine, int32_t state);

/* NO_STATE if no head names that special token. */
int32_t machine_take_special(struct machine *machine, int32_t state, int32_t token);

uint32_t machine_compute_transition(struct machine *machine, int32_t state, uint8_t byte);

/* NO_STATE if the byte cannot come next. What it adds to `work` does not depend on what is cached. */
static inline int32_t machine_step(struct machine *machine, int32_t state, uint8_t byte, int64_t *work)
{
    const uint32_t *transitions = machine->notes.at[state].transitions;
    uint32_t transition =
        transitions && transitions[byte] ? transitions[byte] : machine_compute_transition(machine, state, byte);
    *work += (int64_t)1 << (transition & ((1 << WORK_BITS) - 1));
    return (int32_t)(transition >> WORK_BITS) - 2;
}
