/* A file that another program may be writing. What is read from it after `watched_file_begin` is of one version if
 * `watched_file_check_same` passes afterwards. It holds no descriptor, so there is nothing to close. */
#pragma once

#include <sys/stat.h>

#include "base/arena.h"
#include "base/error.h"

struct watched_file {
    const char *path;
    bool exists;        /* an absent file is watched too: it must stay absent */
    struct stat status; /* as it was at first */
};

/* Refuses what is there but is no regular file. Sleeps for a clock tick if the file has only just been written. The
 * path belongs to `arena`. */
bool watched_file_begin(struct watched_file *file, struct arena *arena, const char *folder, const char *name,
                        struct error *error);

/* These two leave `error` alone when they pass. */

bool watched_file_check_same(const struct watched_file *file, struct error *error);
/* Also fails while a program has the file open for writing, as when it has set the length and is filling it in. The
 * kernel does not tell that on a network file system, or of another user's file. */
bool watched_file_check_no_writer(const struct watched_file *file, struct error *error);

/* A descriptor for reading the same version, which the caller closes; or -1. An absent file is ERROR_NOT_FOUND. */
int watched_file_open(const struct watched_file *file, struct error *error);
/* All of `length`, or a failure. Any thread may call it. */
bool watched_file_read(const struct watched_file *file, int descriptor, size_t offset, size_t length, void *bytes,
                       struct error *error);

/* When its contents were last written, in nanoseconds. */
int64_t watched_file_time(const struct watched_file *file);
