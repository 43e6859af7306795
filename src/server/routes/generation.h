/* Submits a call's prompts and turns the engine's events into a reply, plain or streamed. Routes that generate differ
 * only in their `struct reply_format`. */
#pragma once

#include "server/call/call.h"

/* Consecutive events of one choice: all of them in a plain reply, and one in a chunk. */
struct choice_part {
    int32_t choice, prompt;
    const struct output_event *const *events; /* [n_events], not empty */
    int32_t n_events;
    bool is_first; /* it starts the choice */
    bool opens_reply;
};

/* Both write to the call's output. */
struct reply_format {
    const char *prompt_field; /* what is blamed for a prompt that is too long */
    /* Parts of a plain reply come in the order of their choices. */
    void (*write_part)(struct call *call, struct choice_part part);
    /* The last events before [DONE]. `failure` is NULL if every choice finished. */
    void (*end_stream)(struct call *call, const struct error *failure);
    bool repeats_text; /* a stream gives its text again, whole, as each item and the reply end */
};

/* Takes the prompts and parameters from `call->fields`, and handles the call from then on. */
enum http_next generation_start(struct call *call, const struct reply_format *format);

/* Around the JSON of a server-sent event. `name` may be NULL. */
void generation_open_event(struct buffer *output, const char *name);
void generation_close_event(struct buffer *output);
