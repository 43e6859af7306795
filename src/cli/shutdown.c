#include "cli/shutdown.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>
#ifdef HAVE_SYSTEMD
#include <systemd/sd-daemon.h>
#else
#define sd_notify(unset, state) (void)0
#endif

#include "base/clock.h"
#include "base/log.h"
#include "base/log_queue.h"

enum { STOP_SECONDS = 5 };

static struct {
    pthread_t thread;
    bool is_running;
    atomic_bool is_called_off;
    int status;
} watchdog;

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
    sd_notify(false, "READY=1");
    sigwait(&signals, &received);
    sd_notify(false, "STOPPING=1");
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

/* Other threads are still at work, so nothing may be torn down. */
_Noreturn static void leave(void)
{
    log_queue_flush();
    _exit(watchdog.status);
}

static void *watch_start_up(void *unused)
{
    while (!watchdog.is_called_off)
        if (!nap()) {
            log_info("stopped before the model was loaded");
            leave();
        }
    return unused;
}

/* It ignores signals, since a wrapper often passes on one that the terminal has sent already. */
static void *watch_stopping(void *unused)
{
    for (double end = clock_seconds() + STOP_SECONDS; !watchdog.is_called_off; usleep(2000))
        if (clock_seconds() >= end) {
            log_warning("exiting, though a step or a reload has not ended after %d s", STOP_SECONDS);
            leave();
        }
    return unused;
}

static void start_watchdog(void *(*watch)(void *), int status)
{
    watchdog.is_called_off = false;
    watchdog.status = status;
    int cause = pthread_create(&watchdog.thread, NULL, watch, NULL);
    watchdog.is_running = cause == 0;
    if (cause)
        log_warning("cannot start the watchdog's thread: %s", strerror(cause));
}

void shutdown_watch_start_up(void)
{
    start_watchdog(watch_start_up, EXIT_SUCCESS);
}

void shutdown_watch_stopping(int status)
{
    start_watchdog(watch_stopping, status);
}

void shutdown_unwatch(void)
{
    watchdog.is_called_off = true;
    if (watchdog.is_running)
        pthread_join(watchdog.thread, NULL);
    watchdog.is_running = false;
}
