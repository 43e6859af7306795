#include "base/file.h"

#include <errno.h>
#include <stdio.h>

bool path_join(char path[PATH_MAX], const char *folder, const char *name, struct error *error)
{
    if (snprintf(path, PATH_MAX, "%s/%s", folder, name) >= PATH_MAX)
        return fail_as(error, ERROR_INVALID, "the path of %s is too long", name);
    return true;
}

bool file_read(const char *path, struct buffer *contents, struct error *error)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return fail_as(error, error_kind_of_errno(errno), "%s: %s", path, strerror(errno));
    char piece[16 * 1024];
    size_t length;
    while (!contents->failed && (length = fread(piece, 1, sizeof piece, file)) > 0)
        buffer_append(contents, piece, length);
    int cause = ferror(file) ? errno : 0;
    fclose(file);
    if (cause)
        return fail_as(error, error_kind_of_errno(cause), "%s: %s", path, strerror(cause));
    return !contents->failed || fail_no_memory(error);
}

bool file_check_not_lfs_pointer(const char *path, struct str start, struct error *error)
{
    struct str mark = str_from("version https://git-lfs");
    if (start.length >= mark.length && memcmp(start.data, mark.data, mark.length) == 0)
        return fail_as(error, ERROR_INVALID, "%s is a Git LFS pointer, not the file itself: run `git lfs pull`", path);
    return true;
}
