/* Standard error may be a pipe that nobody reads, a paused terminal or a stuck disk. It cannot be made non-blocking,
 * since other processes share its flags, so one thread does all the waiting.
 *
 * Lines gather in one of two buffers while that thread writes the other. Nothing is allocated, and the lock is never
 * held during a write. The thread lives as long as the process. */
#include "base/log_queue.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/clock.h"

enum { BUFFER_BYTES = 512 << 10, FLUSH_PATIENCE_MS = 1000 };

static char buffers[2][BUFFER_BYTES];
static bool is_started;
static _Atomic int64_t n_dropped;
static _Atomic int64_t n_unwritten; /* bytes in both buffers */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for all below */
static pthread_cond_t has_lines = PTHREAD_COND_INITIALIZER;
static int32_t filling; /* which of the buffers */
static size_t n_filled;

static void write_lines(struct str lines)
{
    size_t n_done = 0;
    while (n_done < lines.length) {
        ssize_t n_written = write(STDERR_FILENO, lines.data + n_done, lines.length - n_done);
        if (n_written > 0)
            n_done += (size_t)n_written;
        else if (n_written < 0 && (errno == EAGAIN || errno == EINTR))
            poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, -1);
        else
            break;
    }
    for (; n_done < lines.length; n_done++)
        n_dropped += lines.data[n_done] == '\n';
}

/* As many whole lines as a pipe takes in one piece, so that those of other processes do not cut into them. */
static struct str first_piece(struct str lines)
{
    const char *end = memrchr(lines.data, '\n', MIN(lines.length, PIPE_BUF));
    if (!end)
        end = memchr(lines.data, '\n', lines.length);
    return (struct str){lines.data, end ? (size_t)(end + 1 - lines.data) : lines.length};
}

static struct str take_lines(void)
{
    pthread_mutex_lock(&lock);
    while (n_filled == 0)
        pthread_cond_wait(&has_lines, &lock);
    struct str lines = {buffers[filling], n_filled};
    filling = !filling;
    n_filled = 0;
    pthread_mutex_unlock(&lock);
    return lines;
}

static void *write_for_ever(void *unused)
{
    pthread_setname_np(pthread_self(), "log");
    for (;;) {
        struct str lines = take_lines();
        for (size_t n_done = 0; n_done < lines.length;) {
            struct str piece = first_piece((struct str){lines.data + n_done, lines.length - n_done});
            write_lines(piece);
            n_unwritten -= (int64_t)piece.length;
            n_done += piece.length;
        }
    }
    return unused;
}

bool log_queue_start(struct error *error)
{
    /* The thread inherits this mask, and so takes no signal that is meant for another. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    int cause = pthread_create(&thread, NULL, write_for_ever, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (cause)
        return fail_as(error, ERROR_SYSTEM, "cannot start the log's thread: %s", strerror(cause));
    pthread_detach(thread);
    is_started = true;
    return true;
}

void log_queue_add(struct str line)
{
    if (!is_started) {
        write_lines(line);
        return;
    }
    pthread_mutex_lock(&lock);
    if (line.length <= BUFFER_BYTES - n_filled) {
        memcpy(buffers[filling] + n_filled, line.data, line.length);
        n_filled += line.length;
        n_unwritten += (int64_t)line.length;
        pthread_cond_signal(&has_lines);
    } else {
        n_dropped++;
    }
    pthread_mutex_unlock(&lock);
}

void log_queue_flush(void)
{
    for (int64_t least = INT64_MAX, deadline = 0, n_left; (n_left = n_unwritten) > 0; usleep(1000)) {
        if (n_left < least) {
            least = n_left;
            deadline = clock_ms() + FLUSH_PATIENCE_MS;
        } else if (clock_ms() >= deadline) {
            return;
        }
    }
}

int64_t log_queue_count_dropped(void)
{
    return n_dropped;
}
