/* Calls from this process: the handler that serves HTTP, with no socket. The thread that makes the loop stands in for
 * the I/O thread, and is the only one that may use it or its calls. */
#pragma once

#include "base/error.h"
#include "server/http/handler.h"

/* A POST. */
struct local_request {
    const char *path; /* borrowed for the call's life */
    struct str body;  /* copied */
    struct http_origin origin;
};

struct local_reply {
    bool is_done;
    int32_t status;
    enum error_kind failure; /* once it is done: why it failed, even after a status of 200 */
    struct buffer body;      /* so far; the caller may take bytes out */
};

struct local_loop;
struct local_call;

struct local_loop *local_loop_start(struct http_handler handler, int32_t n_workers, struct error *error);
/* Runs the calls that can go on, and waits for up to that long if there is none. */
void local_loop_run(struct local_loop *loop, double seconds);
/* Once its calls have been freed. Takes NULL. */
void local_loop_stop(struct local_loop *loop);

struct local_call *local_call_start(struct local_loop *loop, struct local_request request, struct error *error);
struct local_reply *local_call_reply(struct local_call *call);
/* A header of a reply that is done, or NULL. */
const char *local_call_header(const struct local_call *call, const char *name);
/* Cancels it unless it is done. Takes NULL. */
void local_call_free(struct local_call *call);
