/* The reply that completions and chat share: an object with `choices` and `usage`, whole or in chunks. */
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
/* Counts all that the two routes share: text, ids, `prompt_logprobs`, and `logprobs` in that shape. */
int64_t choice_list_part_bytes(const struct call *call, struct choice_part part, enum logprob_shape shape);

/* A choice's `finish_reason`, which is `stopped` for FINISH_STOP, its `stop_reason`, its `seed` and, if asked for, its
 * ids. */
void choice_write_outcome(struct buffer *json, const struct call *call, struct choice_part part, const char *stopped);
