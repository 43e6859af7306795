/* One choice in flight: turns drawn tokens into the request's events, and decides when it ends. Engine thread only. */
#pragma once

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
    struct ngram_drafter drafter;
    struct text_stream *text;
    struct buffer released;
};

static inline struct choice *choice_of(struct job *job)
{
    return (struct choice *)job;
}

struct choice *choice_create(struct submission *submission, int32_t index, bool speculates, struct error *error);
void choice_free(struct choice *choice);

/* The most that one of the submission's choices allocates while it is in the batch. */
int64_t choice_most_bytes(const struct submission *submission);

struct prompt *choice_prompt(const struct choice *choice);

/* Drafts at most `most` tokens after the known ones, readies a row for the draw after each, and returns how many. */
int32_t choice_draft(struct choice *choice, int32_t most);

/* `token` was drawn with `score`; it is -1 for a choice that draws nothing. Logs the event and sets `finish`. */
bool choice_accept(struct choice *choice, int32_t token, const struct token_score *score, enum finish_reason *finish,
                   struct error *error);
