#include "cli/shutdown.h"

#include <signal.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"

static sigset_t stop_signals(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    return signals;
}

void shutdown_block_signals(void)
{
    sigset_t signals = stop_signals();
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
}

void shutdown_now(void)
{
    kill(getpid(), SIGINT);
}

/* Sleeps for a moment, unless a signal comes. */
static bool nap(void)
{
    sigset_t signals = stop_signals();
    return sigtimedwait(&signals, NULL, &(struct timespec){.tv_nsec = 10000000}) < 0;
}

void shutdown_await(struct server *server, const struct drain_options *drain)
{
    sigset_t signals = stop_signals();
    int received;
    sigwait(&signals, &received);
    if (received != SIGTERM)
        return;

    server_set_phase(server, drain->delay > 0 ? SERVER_LEAVING : SERVER_DRAINING);
    log_info("draining for up to %d s; another signal stops the server at once", drain->delay + drain->timeout);
    for (double end = clock_seconds() + drain->delay; clock_seconds() < end;)
        if (!nap())
            return;

    server_set_phase(server, SERVER_DRAINING);
    for (double end = clock_seconds() + drain->timeout; !server_is_idle(server) && nap();)
        if (clock_seconds() >= end) {
            log_warning("failing the requests that are still open after %d s (--drain-timeout)", drain->timeout);
            return;
        }
}
