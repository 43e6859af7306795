/* Paths and whole files. */
#pragma once

#include <limits.h>

#include "base/buffer.h"
#include "base/error.h"

bool path_join(char path[PATH_MAX], const char *folder, const char *name, struct error *error);

/* Appends the file to `contents`. A missing file is ERROR_NOT_FOUND. */
bool file_read(const char *path, struct buffer *contents, struct error *error);

/* Fails if `start`, the beginning of a file, is what `git clone` leaves in its place when Git LFS is not installed. */
bool file_check_not_lfs_pointer(const char *path, struct str start, struct error *error);
