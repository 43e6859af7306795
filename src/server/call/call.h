/* One call of the API: what every route is given, and the replies that they share. */
#pragma once

#include "server/call/service.h"

enum { MAX_REQUEST_ID_BYTES = 128 };

struct usage {
    int64_t n_prompt_tokens, n_cached_tokens, n_output_tokens;
};

struct call;
typedef enum http_next call_handler(struct call *call);

struct call {
    const struct service *service;
    struct http_exchange *http;
    const struct route *route;
    call_handler *handler;                     /* what runs next */
    char id[33];                               /* random, in hex */
    char request_id[MAX_REQUEST_ID_BYTES + 1]; /* the client's own, or `id` */
    double arrived;                            /* on the clock */
    int32_t late_status;                       /* that of a failure after the reply had begun, or 0 */
    struct error failure;                      /* for the log; zeroed if there was none */

    struct arena arena;   /* for what the engine does not see */
    struct charge charge; /* for the body and its reading, until the request takes that over; then for a large reply */
    size_t n_body_bytes;
    size_t n_early_header_bytes; /* those before call_begin_json */

    /* On a route that takes a body. The fields live in `input`, which a request takes over. */
    struct arena input;
    struct fields fields;

    /* On a route that generates. */
    struct request *request;
    const struct reply_format *format;
    struct generation *generation;
    int64_t created;    /* Unix time */
    struct usage usage; /* as far as the reply has come */

    void *state; /* the route's own, freed with `arena` */
};

/* Wakes the call from HTTP_SLEEP, even if that comes before the sleep. */
struct waiter call_waiter(const struct call *call);

/* Closes its request or command, after which no wake-up comes, and frees its arenas. */
void call_drop_all_but_reply(struct call *call);

/* The output, to write a JSON reply into. */
struct buffer *call_begin_json(struct call *call);

/* Forgets what was written since, none of which has been sent. */
void call_take_back_reply(struct call *call);

/* Whether the path is one of Anthropic's API, even if there is no such route. */
bool call_is_anthropic(const struct call *call);

/* Replies with OpenAI's error object, or on such a path with Anthropic's. */
enum http_next call_fail(struct call *call, const struct error *error);
/* The same, for a refusal that has no `enum error_kind`. */
enum http_next call_refuse(struct call *call, int32_t status, const struct error *error);
/* Notes a failure that comes too late to change the reply's status. */
void call_note_failure(struct call *call, const struct error *error);
/* The member `error`, for a reply that has begun. */
void call_write_error(struct buffer *json, const struct error *error);
/* The same in Anthropic's shape, whose object must have the type "error" too. */
void call_write_anthropic_error(struct buffer *json, const struct call *call, int32_t status,
                                const struct error *error);

/* Records a call that is over. A `routine` one, such as a health check, leaves no line unless it failed. */
void call_log_add(struct call_log *log, const struct call *call, bool routine);
