#include "weights/gguf/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"

#define DIGITS "[0-9][0-9][0-9][0-9][0-9]"

enum {
    N_DIGITS = 5,
    PART_AT = sizeof "00001-of-00003.gguf" - 1,
    COUNT_AT = sizeof "00003.gguf" - 1
}; /* from the end */
enum { FIRST_READ = 2 << 20 };

static bool matches(const char *pattern, const char *name)
{
    return fnmatch(pattern, name, FNM_CASEFOLD) == 0;
}

bool gguf_is_file(const char *path)
{
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return false;
    char magic[4];
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    bool has_magic = descriptor >= 0 && read(descriptor, magic, 4) == 4 && memcmp(magic, "GGUF", 4) == 0;
    if (descriptor >= 0)
        close(descriptor);
    return has_magic || matches("*.gguf", path);
}

static bool is_part(const char *name)
{
    return matches("*-" DIGITS "-of-" DIGITS ".gguf", name);
}

bool gguf_is_model_name(const char *name)
{
    const char *slash = strrchr(name, '/'), *last = slash ? slash + 1 : name;
    if (last[0] == '.' || matches("*mmproj*", last) || matches("mtp-*", last) || matches("imatrix*", last) ||
        matches("*[-._]imatrix.gguf", last))
        return false;
    return matches(is_part(last) ? "*-00001-of-?????.gguf" : "*.gguf", last);
}

size_t gguf_stem_length(const char *name)
{
    return strlen(name) - (is_part(name) ? PART_AT + 1 : strlen(".gguf"));
}

int32_t gguf_count_parts(const char *name)
{
    return is_part(name) ? (int32_t)MAX(strtol(strchr(name, '\0') - COUNT_AT, NULL, 10), 1) : 1;
}

void gguf_name_part(const char *name, int32_t part, char part_name[PATH_MAX])
{
    int length = (int)strlen(name);
    if (is_part(name))
        snprintf(part_name, PATH_MAX, "%.*s%05d%s", length - PART_AT, name, part + 1,
                 name + length - PART_AT + N_DIGITS);
    else
        snprintf(part_name, PATH_MAX, "%s", name);
}

bool gguf_find_in_folder(const char *folder, char path[PATH_MAX], struct error *error)
{
    path[0] = '\0';
    DIR *listing = opendir(folder);
    if (!listing)
        return errno != ENOMEM || fail_no_memory(error); /* what reads the folder next says what is wrong with it */
    bool ok = true;
    for (const struct dirent *entry; ok && (entry = readdir(listing));) {
        if (!gguf_is_model_name(entry->d_name))
            continue;
        ok = !path[0] ? path_join(path, folder, entry->d_name, error)
                      : fail_as(error, ERROR_INVALID, "%s holds several GGUF models, such as %s and %s: name one",
                                folder, strrchr(path, '/') + 1, entry->d_name);
    }
    closedir(listing);
    return ok;
}

/* Reads more and more of the file, until the header is within that. */
static bool parse_growing(const struct watched_file *file, int descriptor, struct arena *arena,
                          struct gguf_header *header, char **bytes, struct error *error)
{
    size_t size = (size_t)file->status.st_size, n_read = 0;
    if (size == 0)
        return fail_as(error, ERROR_INVALID, "%s is empty", file->path);
    for (size_t length = MIN(FIRST_READ, size);; length = MIN(2 * length, size)) {
        char *longer = realloc(*bytes, length);
        if (!longer)
            return fail_no_memory(error);
        *bytes = longer;
        struct str start = {longer, length};
        if (!watched_file_read(file, descriptor, n_read, length - n_read, longer + n_read, error) ||
            !file_check_not_lfs_pointer(file->path, start, error))
            return false;
        n_read = length;
        bool needs_more;
        if (gguf_parse(start, size, arena, header, &needs_more, error))
            return true;
        if (!needs_more)
            return fail_within(error, "%s", file->path);
    }
}

static bool watch(const char *path, struct watched_file *file, struct arena *arena, struct error *error)
{
    char folder[PATH_MAX];
    const char *slash = strrchr(path, '/');
    snprintf(folder, sizeof folder, "%.*s", slash ? (int)(slash - path) : 1, slash ? path : ".");
    return watched_file_begin(file, arena, folder, slash ? slash + 1 : path, error);
}

bool gguf_read_header(const char *path, struct watched_file *file, struct arena *arena, struct gguf_header *header,
                      struct error *error)
{
    int descriptor = watch(path, file, arena, error) ? watched_file_open(file, error) : -1;
    if (descriptor < 0)
        return false;
    char *bytes = NULL;
    bool ok = parse_growing(file, descriptor, arena, header, &bytes, error);
    close(descriptor);
    if (!ok) {
        free(bytes);
        return false;
    }
    for (size_t i = 0; i < header->tensors.count; i++)
        header->tensors.items[i].file = file;
    return arena_adopt(arena, bytes, free) || fail_no_memory(error);
}
