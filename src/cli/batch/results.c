#include "cli/batch/results.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "cli/batch/record.h"

static bool fail_to(const char *verb, const struct results *results, struct error *error)
{
    int cause = errno;
    return fail_as(error, ERROR_SYSTEM, "cannot %s %s: %s", verb, results->earlier.name, strerror(cause));
}

bool results_refuse(const struct results *results, struct error *error)
{
    return error->kind == ERROR_INVALID &&
           fail_as(error, ERROR_INVALID, "cannot continue %s: %s. Name another output, or give --overwrite",
                   results->earlier.name, error->message);
}

static bool lock(const struct results *results, enum results_use use, struct error *error)
{
    if (flock(results->earlier.fd, (use == RESULTS_READ ? LOCK_SH : LOCK_EX) | LOCK_NB) == 0)
        return true;
    if (errno == EWOULDBLOCK)
        return fail_as(error, ERROR_UNAVAILABLE, "another command is using %s", results->earlier.name);
    log_warning("cannot lock %s (%s): make sure that no other command writes it", results->earlier.name,
                strerror(errno));
    return true;
}

/* A wrong path is found before the model loads. */
static bool check_start(const struct results *results, struct error *error)
{
    char bytes[256];
    ssize_t length = pread(results->earlier.fd, bytes, sizeof bytes, 0);
    if (length < 0)
        return fail_to("read", results, error);
    struct str start = line_skip_start((struct str){bytes, (size_t)length});
    if (memcmp(start.data, RECORD_START, MIN(start.length, strlen(RECORD_START))) == 0)
        return true;
    fail_as(error, ERROR_INVALID, "it is not an output of tombola batch");
    return results_refuse(results, error);
}

bool results_open(struct results *results, const char *path, enum results_use use, int input, struct error *error)
{
    bool is_standard = strcmp(path, "-") == 0;
    struct stat own, of_input;
    bool is_stream = is_standard || (stat(path, &own) == 0 && !S_ISREG(own.st_mode));
    *results = (struct results){
        .earlier = {.fd = -1, .name = is_standard ? "standard output" : path, .max_bytes = SIZE_MAX / 2},
        .is_file = !is_stream,
    };
    if (use == RESULTS_READ && is_stream)
        return fail_as(error, ERROR_INVALID, "--verify needs a file, and %s is none", results->earlier.name);
    int flags = use == RESULTS_READ ? O_RDONLY : is_stream ? O_WRONLY : O_RDWR | O_APPEND | O_CREAT;
    results->earlier.fd = is_standard ? dup(STDOUT_FILENO) : open(path, flags | O_CLOEXEC, 0666);
    results->earlier.has_ended = is_stream || use == RESULTS_REPLACE;
    if (results->earlier.fd < 0 || fstat(results->earlier.fd, &own) != 0 || fstat(input, &of_input) != 0)
        return fail_to("open", results, error);
    if (S_ISREG(own.st_mode) && own.st_dev == of_input.st_dev && own.st_ino == of_input.st_ino)
        return fail_as(error, ERROR_INVALID, "%s is the input too", results->earlier.name);
    return is_stream || (lock(results, use, error) && (use != RESULTS_CONTINUE || check_start(results, error)));
}

bool results_empty(struct results *results, struct error *error)
{
    return !results->is_file || ftruncate(results->earlier.fd, 0) == 0 || fail_to("empty", results, error);
}

static bool fail_writing(const struct results *results, struct error *error)
{
    fail_to("write", results, error);
    return results->is_file && fail_as(error, error->kind, "%s. What it holds can be continued", error->message);
}

bool results_append(struct results *results, struct str record, struct error *error)
{
    size_t n_there = results->torn.length;
    if (n_there > 0 && (n_there >= record.length || memcmp(results->torn.data, record.data, n_there) != 0)) {
        fail_as(error, ERROR_INVALID,
                "its last line is not the start of the record that is due (if a crash damaged it, drop it with "
                "truncate -s -%zu)",
                n_there);
        return results_refuse(results, error);
    }
    buffer_free(&results->torn);
    while (n_there < record.length) {
        ssize_t length = write(results->earlier.fd, record.data + n_there, record.length - n_there);
        if (length < 0)
            return fail_writing(results, error);
        n_there += (size_t)length;
    }
    return true;
}

bool results_sync(struct results *results, struct error *error)
{
    return !results->is_file || fdatasync(results->earlier.fd) == 0 || fail_writing(results, error);
}

void results_close(struct results *results)
{
    if (results->earlier.fd >= 0)
        close(results->earlier.fd);
    lines_free(&results->earlier);
    buffer_free(&results->torn);
}
