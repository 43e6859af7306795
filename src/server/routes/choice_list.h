/* The reply that completions, chat and /inference/v1/generate share: an object with `choices` and `usage`, whole or in
 * chunks. */
#pragma once

#include "server/routes/generation.h"
#include "server/routes/logprobs.h"

struct choice_list {
    struct reply_format format; /* first, so that the call's format leads back here */
    const char *id_prefix;
    const char *object, *chunk_object;
    /* Writes one element of `choices`. */
    void (*write_choice)(struct buffer *json, const struct call *call, struct choice_part part);
    /* Writes more members of the plain reply or the first chunk. May be NULL. */
    void (*write_opening)(struct buffer *json, const struct call *call);
};

/* For its `format`. */
void choice_list_write(struct call *call, struct choice_part part);
void choice_list_end_stream(struct call *call, const struct error *failure);
/* Counts all that the routes share: text, ids, reports, `prompt_logprobs`, and `logprobs` in that shape. */
int64_t choice_list_part_bytes(const struct call *call, struct choice_part part, enum logprob_shape shape);

/* A choice's `finish_reason`, which is `stopped` for FINISH_STOP, its `stop_reason`, its `seed` and, if asked for, its
 * ids and reports. */
void choice_write_outcome(struct buffer *json, const struct call *call, struct choice_part part, const char *stopped);
void choice_write_token_ids(struct buffer *json, struct choice_part part);

/* The only prompt's ids and scores, for a route that has them beside `choices`. */
void choice_list_write_prompt(struct buffer *json, const struct call *call);
