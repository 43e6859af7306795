/* One choice in flight: turns drawn tokens into the request's events, and decides when it ends. Engine thread only,
 * but for choice_make_mask. */
#pragma once

#include "engine/draft/drafter.h"
#include "engine/draft/ngram.h"
#include "engine/submission.h"
#include "sampling/row.h"

struct choice {
    struct job job; /* first, so that the scheduler's job leads back here */
    struct submission *submission;
    int32_t index; /* in the request */
    int32_t n_generated, max_new_tokens;
    double last_drew;                           /* on the clock */
    struct row_state row[1 + MAX_DRAFT_TOKENS]; /* for the next draw, and for the one after each draft token */
    struct ngram_drafter lookup;
    struct guesser guesser; /* for a draft model; it has no `row` unless the choice speculates */
    struct text_stream *text;
    struct buffer released;
    bool has_started;                                 /* it has had a seat */
    struct weight_change *first_change, *last_change; /* in the request's log */

    /* While the job is held, for its mask. */
    struct output_event event; /* of the last token: whether that met the constraint is not known yet */
    struct token_logprob *top; /* [logprobs], for the event; NULL without a constraint */
    int32_t n_masks_ahead;     /* draft tokens to make masks for too; afterwards, how many have one */
    struct error mask_error;   /* of kind ERROR_NONE unless making it failed */
    bool is_dropped;           /* it has left the scheduler, and is to be freed when it is handed back */
    uint64_t ticket;           /* maskers.c's */
    TAILQ_ENTRY(choice) link;
};

TAILQ_HEAD(choice_list, choice);

static inline struct choice *choice_of(struct job *job)
{
    return (struct choice *)job;
}

/* A choice with a constraint begins with its job held. */
struct choice *choice_create(struct submission *submission, int32_t index, bool speculates, struct error *error);
void choice_free(struct choice *choice);

/* The most that one of the submission's choices allocates while it is in the batch. */
int64_t choice_most_bytes(const struct submission *submission);

struct prompt *choice_prompt(const struct choice *choice);

/* Drafts at most `most` tokens after the known ones, readies a row for the draw after each, and returns how many. They
 * are those that its guesser offers, or else the lookup's. */
int32_t choice_draft(struct choice *choice, int32_t most);

/* `token` was drawn with `score`; it is -1 for a choice that draws nothing. If it was the draft's next, `supposed` is
 * the row that was readied for it. Otherwise that is NULL, and a choice with a constraint has its job held. */
void choice_accept(struct choice *choice, int32_t token, const struct token_score *score, struct row_state *supposed);

/* Before each choice_accept: notes it if the weights are no longer those that drew the token before. */
bool choice_note_weights(struct choice *choice, struct error *error);

/* Logs the end of a choice whose job is not held, with no further token. */
bool choice_abort(struct choice *choice, struct error *error);

/* For a held job, on any thread, while the engine's leaves all but the job alone. It may take seconds. */
void choice_make_mask(struct choice *choice);

/* Logs the event of the accepted token, once the job is not held, and sets `finish`. */
bool choice_report(struct choice *choice, enum finish_reason *finish, struct error *error);
