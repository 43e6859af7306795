/* Submits a call's prompts and turns the engine's events into a reply, plain or streamed. Routes that generate differ
 * only in their `struct reply_format`. */
#pragma once

#include "server/call/call.h"

/* Consecutive events of one choice: all of them in a plain reply, and one in a chunk. */
struct choice_part {
    int32_t choice, prompt;
    const struct output_event *const *events; /* [n_events], not empty; NULL in a part that is only foreseen */
    int32_t n_events;
    int32_t n_earlier; /* events of the choice */
    bool is_first;     /* it starts the choice */
    bool opens_reply;
};

struct reply_format {
    const char *prompt_field; /* what is blamed for a prompt that is too long */
    /* To the call's output. Parts of a plain reply come in the order of their choices. */
    void (*write_part)(struct call *call, struct choice_part part);
    /* The most that the output grows by, from writing this part until the next is measured or the stream has ended. For
     * a part that is only foreseen, the likely size. */
    int64_t (*part_bytes)(const struct call *call, struct choice_part part);
    /* The last events before [DONE]. `failure` is NULL if every choice finished. */
    void (*end_stream)(struct call *call, const struct error *failure);
    bool omits_done;
};

/* Takes the prompts and parameters from `call->fields`, and handles the call from then on. */
enum http_next generation_start(struct call *call, const struct reply_format *format);

/* What a part takes in any format: the JSON around it, and the text and id of each token. */
int64_t generation_text_bytes(struct choice_part part);

/* Its events that drew a token: all, or all but the last. */
static inline int32_t part_tokens(struct choice_part part)
{
    return part.n_events - (part.events[part.n_events - 1]->token < 0);
}

/* Around the JSON of a server-sent event. `name` may be NULL. */
void generation_open_event(struct buffer *output, const char *name);
void generation_close_event(struct buffer *output);
