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

/* While the main thread loads or stops the server, it may wait on a disk, a device or a plug-in that never answers, and
 * cannot look for signals. A watchdog thread then ends the process for it. There is one at a time. */

/* Ends the process on SIGINT or SIGTERM. */
void shutdown_watch_start_up(void);
/* Ends the process with this status in a few seconds. */
void shutdown_watch_stopping(int status);
/* Calls the watchdog off, if there is one. */
void shutdown_unwatch(void);
