/* The reply that completions and chat share: an object with `choices` and `usage`, whole or in chunks. */
#pragma once

#include "server/routes/generation.h"

struct choice_list {
    const char *id_prefix;
    const char *object, *chunk_object;
    /* Writes one element of `choices`. */
    void (*write_choice)(struct buffer *json, const struct call *call, struct choice_part part);
    /* Writes more members of the plain reply or the first chunk. May be NULL. */
    void (*write_opening)(struct buffer *json, const struct call *call);
};

/* The two halves of a `struct reply_format`. */
void choice_list_write(const struct choice_list *list, struct call *call, struct choice_part part);
void choice_list_end_stream(const struct choice_list *list, struct call *call, const struct error *failure);

/* A choice's `finish_reason`, which is `stopped` for FINISH_STOP, its `stop_reason` and, if asked for, its ids. */
void choice_write_outcome(struct buffer *json, const struct call *call, struct choice_part part, const char *stopped);
