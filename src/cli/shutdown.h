/* How a server ends: SIGTERM drains it, and SIGINT or a second signal stops it at once. */
#pragma once

#include "server/server.h"

/* In seconds. */
struct drain_options {
    int32_t delay;   /* for which it fails /health but still takes requests */
    int32_t timeout; /* for which it then waits for open ones */
};

/* Call it before any thread starts. Each inherits the mask, so that the signals reach only shutdown_await. */
void shutdown_block_signals(void);
/* From any thread. */
void shutdown_now(void);
/* Returns when it is time to fail whatever is still open. */
void shutdown_await(struct server *server, const struct drain_options *drain);
