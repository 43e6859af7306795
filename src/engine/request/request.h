/* A request: the only object that the front end and the engine share. The front end fills the input and submits it;
 * from then on the input is read-only, and the engine appends to an output log that any pace of reading can follow. */
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "engine/request/budget.h"
#include "sampling/params.h"

struct token_score {
    float logprob;
    int32_t rank;
    int32_t n_top;
    struct token_logprob *top; /* [n_top], best first; need not hold the token itself */
};

struct prompt {
    struct token_list tokens; /* not empty */
    int64_t seed;             /* of its choices' draws */

    /* Written by the engine, and final once any choice of this prompt has an event. All come from the weights that gave
     * that event. They stay NULL if they were not asked for, or if the request was aborted first. */
    struct token_score *scores; /* [tokens.count]; those up to entry `n_unscored_rows` mean nothing */
    const float *named_scores;  /* [n_named_rows][named_row_width] */
    const uint16_t *experts;    /* for each position from `n_unreported_experts` on */
    bool is_computed;
    /* Final once the prompt's first choice has an event. */
    int32_t n_cached;
};

enum finish_reason { FINISH_NONE, FINISH_STOP, FINISH_LENGTH, FINISH_ABORT };

enum { FINGERPRINT_SIZE = 32 };

/* From output token `start` on, other weights drew a choice. Before its first change, those of the request did. */
struct weight_change {
    char fingerprint[FINGERPRINT_SIZE];
    int32_t start;
    struct weight_change *next;
};

/* One token of one choice. Immutable, and alive as long as the request. */
struct output_event {
    int32_t choice;           /* prompt index * n + choice number */
    int32_t token;            /* -1 in the last event of a choice that draws nothing, or is aborted */
    struct token_score score; /* if `logprobs` >= 0 */
    struct str text;          /* what this token released: valid UTF-8, perhaps empty */
    int64_t text_offset;      /* where the token starts in the choice's output, in code points */
    struct token_list kept;   /* if asked for: all that the draw could have taken, ascending */
    const uint16_t *experts;  /* if asked for: those of the position that predicted the token */

    enum finish_reason finish;           /* set on a choice's last event */
    int32_t stop_string;                 /* index of the stop string that ended it, or -1 */
    bool stop_token;                     /* `token` is one of `stop_tokens` and ended it */
    const struct weight_change *changes; /* on a choice's last event; usually NULL */
};

enum {
    /* Memory for this many events of each choice is set aside when a request is accepted. Few choices run to the end of
     * a long context, so the rest is charged as it comes. */
    RESERVED_EVENTS = 1024,
    LIKELY_TOKEN_BYTES = 8, /* of text, for a token that is not drawn yet */
};

struct request {
    struct arena arena; /* for the input; freed with the request */
    struct sampling_params params;
    struct prompt *prompts; /* [n_prompts] */
    int32_t n_prompts;
    struct str adapter; /* its name, or empty for the base model */
    double arrived;     /* on the clock; only for metrics */

    /* Submitting settles it: see request_reserve. It is dropped with the request. */
    struct charge charge;
    int64_t n_reader_bytes; /* what the front end expects to allocate for the reply */
    int64_t n_report_bytes; /* what the engine expects to take from request_extend_log for each event */

    char fingerprint[FINGERPRINT_SIZE]; /* written by the engine before the first event */
};

/* Zeroed, with one reference. NULL when memory runs out. */
struct request *request_create(void);
/* Drops the caller's reference. Cancels whatever is still queued or running, and no wake-up follows its return. */
void request_close(struct request *request);

enum request_state {
    REQUEST_EVENT,   /* here is the next event */
    REQUEST_PENDING, /* nothing yet */
    REQUEST_DONE,    /* every choice has finished, and every event has been read */
    REQUEST_FAILED,  /* the events before the failure have been read; see request_error */
};

/* Reads the event after `*cursor`, which starts as NULL, into `*cursor`. Never waits. */
enum request_state request_next(struct request *request, const struct output_event **cursor);
const struct error *request_error(const struct request *request);

/* Whom to wake. The call comes under a lock, from the engine thread or the one that cancels, and may come before the
 * waiter has gone to sleep. It must be quick, and must not call back. */
struct waiter {
    void (*wake)(void *context);
    void *context;
};

/* False if there is something to read past `cursor` already or, with `until_end`, if the request has ended. Otherwise
 * true, and a wake-up follows exactly once, when that is so. */
bool request_wait(struct request *request, const struct output_event *cursor, bool until_end, struct waiter waiter);

/* From any thread that holds a reference. Fails the request, unless it has ended, and wakes its reader. The engine
 * frees its blocks before the next step. */
void request_cancel(struct request *request);

/* The rest is the engine's side. */

void request_retain(struct request *request);
void request_release(struct request *request);

/* Memory that lives as long as the request, for what readers will see. Not for the front end after it has submitted. */
struct arena *request_output_arena(struct request *request);

/* Settles the charge at what the arenas hold, what the reader and the engine expect to allocate, and the start of the
 * log. Refuses a request whose whole log could never fit. `max_new_tokens` is [n_prompts]. */
bool request_reserve(struct request *request, const int32_t *max_new_tokens, int64_t n_engine_bytes,
                     struct error *error);

/* Zeroed memory for an event to point to, charged as the log is. Fails as request_append does, with NULL. */
void *request_extend_log(struct request *request, size_t n_bytes);

/* What that charges: padding too, and for pieces that fill an arena's chunks badly, the ends that they leave. */
static inline int64_t log_extension_bytes(size_t n_bytes)
{
    return n_bytes > 0 ? round_up((int64_t)(n_bytes > 1024 ? 2 * n_bytes : n_bytes), 16) : 0;
}

/* Copies the event, with its text and alternatives, to the end of the log. False when memory runs out; if it is the
 * budget that has, the request has failed with that error. */
bool request_append(struct request *request, const struct output_event *event);

/* Ends the request with an error, unless it has ended. */
void request_fail(struct request *request, const struct error *error);
/* Takes no lock. */
bool request_has_failed(const struct request *request);
