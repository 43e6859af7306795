/* An accepted request as the engine keeps it: what its choices share. It is made on the submitting thread, so that the
 * engine thread only ever starts choices. */
#pragma once

#include "engine/adapters/adapters.h"
#include "engine/request/request.h"
#include "engine/schedule/job.h"
#include "sampling/rules.h"
#include "text/stream.h"

/* What any request must fit. */
struct capacity {
    int32_t max_context;
    int32_t n_blocks; /* a job that fits these alone fits the window blocks too */
    int32_t n_states; /* 0 if the model has none */
    int32_t n_token_experts;
};

/* What it points to lives in the request's output arena. */
struct submission {
    struct job_group group;  /* first, so that the scheduler's group leads back here */
    struct request *request; /* one reference */
    struct row_rules rules;
    struct stop_set *stops;      /* or NULL */
    struct adapter_lease *lease; /* owned; NULL for the base model */
    struct cache_scope scope;
    int32_t *max_new_tokens;    /* [n_prompts]: `max_tokens`, or less where the context or the pool ends first */
    struct score_sheet *sheets; /* [n_prompts] or NULL; each is set up by its prompt's first choice */
    struct expert_sheet *expert_sheets; /* the same */

    int32_t n_choices;
    int32_t n_live; /* made and not yet freed */
    bool has_fingerprint;
    char fingerprint[FINGERPRINT_SIZE]; /* of the weights that now compute it */
    bool has_output;                    /* so the request's own fingerprint is final */
    bool is_aborted;
    TAILQ_ENTRY(submission) link; /* until the engine thread collects it */
};

TAILQ_HEAD(submission_list, submission);

static inline struct submission *submission_of(struct job_group *group)
{
    return (struct submission *)group;
}

/* `serial` is never the same for two submissions. */
struct submission *submission_create(struct request *request, const struct vocabulary *vocabulary,
                                     struct capacity capacity, uint64_t serial, struct error *error);
/* Charges the request for all that it is going to need, where each choice in the batch takes `n_choice_bytes`. */
bool submission_reserve(const struct submission *submission, int64_t n_choice_bytes, struct error *error);
/* While its group awaits the adapter. Ends that once the lease is granted, and fails the request if it is refused. */
void submission_poll_adapter(struct submission *submission);
/* As it begins, under the weights that have `fingerprint`. */
void submission_take_fingerprint(struct submission *submission, const char fingerprint[FINGERPRINT_SIZE]);
void submission_free(struct submission *submission);

/* Lets readers see what is known of a prompt, now that all of it is computed. */
void submission_publish_prompt(struct submission *submission, int32_t prompt_index);
/* After a change of weights. What is published stays, and the rest starts again, so that no prompt's scores mix two. */
void submission_change_weights(struct submission *submission);

/* The prompt of the unconditional branch; empty without guidance. */
struct token_list submission_negative_prompt(const struct request *request, int32_t prompt_index);
