/* Submits a call's prompts and turns the engine's events into a reply, plain or streamed. Routes that generate differ
 * only in their `struct reply_format`. */
#pragma once

#include "server/call.h"

/* Consecutive events of one choice: all of them in a plain reply, and one in a chunk. */
struct choice_part {
    int32_t choice, prompt;
    const struct output_event *const *events; /* [n_events], not empty */
    int32_t n_events;
    bool is_first; /* it starts the choice */
};

struct reply_format {
    const char *id_prefix;
    const char *object, *chunk_object;
    /* Writes one element of `choices`. */
    void (*write_choice)(struct buffer *json, const struct call *call, struct choice_part part);
};

/* Takes the prompts and parameters from `call->fields`, and every later turn of the call. */
enum http_next generation_start(struct call *call, const struct reply_format *format);

/* Members of a choice that every format has: `finish_reason`, `stop_reason` and, if asked for, `token_ids`. */
void generation_write_outcome(struct buffer *json, const struct call *call, struct choice_part part);
