/* Reads a streamed reply of chat or completions as its bytes arrive, cut anywhere. The bytes are not trusted. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum { REPLY_MAX_LINE_BYTES = 16 << 20 };

/* A zeroed one is at the start. Only the first choice counts. */
struct reply {
    struct buffer reasoning, text; /* so far */
    char finish_reason[32];        /* or empty */

    struct buffer pending; /* a line that has not ended, or the body of a refusal */
};

/* Fails on an error event, and on what is no stream of events. */
bool reply_feed(struct reply *reply, int32_t status, struct str bytes, struct error *error);
/* After the last byte. Fails on a refusal, and on a stream that was cut off. */
bool reply_finish(struct reply *reply, int32_t status, struct error *error);
void reply_free(struct reply *reply);
