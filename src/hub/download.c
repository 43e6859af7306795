#include "hub/download.h"

#include <errno.h>
#include <fcntl.h>
#include <gnutls/crypto.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"

enum {
    SHOWN_FROM_BYTES = 1000 * 1000,
    TERMINAL_PROGRESS_MS = 200,
    LOGGED_PROGRESS_MS = 5000,
};

struct download {
    const struct hub_file *file;
    char path[PATH_MAX]; /* of the partial file */
    int descriptor;
    int64_t length; /* of the partial file */

    bool on_terminal;
    int64_t shown_ms, shown_length; /* when progress was last shown */
};

static double megabytes(int64_t n_bytes)
{
    return (double)n_bytes / 1e6;
}

static void show_progress(struct download *download)
{
    int64_t elapsed_ms = clock_ms() - download->shown_ms;
    if (download->file->size < SHOWN_FROM_BYTES ||
        elapsed_ms < (download->on_terminal ? TERMINAL_PROGRESS_MS : LOGGED_PROGRESS_MS))
        return;
    char line[NAME_MAX + 64];
    snprintf(line, sizeof line, "%s: %.0f of %.0f MB, %.1f MB/s", download->file->name, megabytes(download->length),
             megabytes(download->file->size),
             megabytes(MAX(download->length - download->shown_length, 0)) * 1000 / (double)elapsed_ms);
    if (download->on_terminal)
        fprintf(stderr, "\r%s\033[K", line);
    else
        log_info("%s", line);
    download->shown_ms += elapsed_ms;
    download->shown_length = download->length;
}

static bool fail_writing(const struct download *download, struct error *error)
{
    return fail_as(error, ERROR_SYSTEM, "cannot write %s: %s", download->path, strerror(errno));
}

static bool start_again(struct download *download, struct error *error)
{
    download->length = 0;
    return ftruncate(download->descriptor, 0) == 0 || fail_writing(download, error);
}

static bool write_piece(void *context, int64_t offset, struct str bytes, struct error *error)
{
    struct download *download = context;
    if (offset == 0 && !start_again(download, error))
        return false;
    int64_t size = download->file->size;
    if (offset != download->length || (size >= 0 && offset + (int64_t)bytes.length > size))
        return fail_as(error, ERROR_SYSTEM, "the hub sent bytes that were not asked for");
    for (size_t n_done = 0; n_done < bytes.length;) {
        ssize_t n_written = pwrite(download->descriptor, bytes.data + n_done, bytes.length - n_done, download->length);
        if (n_written < 0)
            return fail_writing(download, error);
        n_done += (size_t)n_written;
        download->length += n_written;
    }
    show_progress(download);
    return true;
}

/* Some network file systems report no size at all. */
static bool check_room(const struct download *download, struct error *error)
{
    struct statvfs disk;
    if (fstatvfs(download->descriptor, &disk) != 0 || disk.f_blocks == 0)
        return true;
    double free_mb = (double)disk.f_bavail * (double)disk.f_frsize / 1e6;
    double needed_mb = megabytes(download->file->size - download->length);
    return needed_mb <= free_mb ||
           fail_as(error, ERROR_SYSTEM,
                   "the cache's disk has %.0f MB free, and %.0f MB are needed: make room, or set HF_HUB_CACHE",
                   floor(free_mb), ceil(needed_mb));
}

/* A broken connection is retried for as long as tries get further. */
static bool transfer(struct hub_client *client, struct download *download, struct error *error)
{
    const struct hub_file *file = download->file;
    int64_t furthest = download->length;
    for (int n_fruitless = 0; download->length != file->size;) {
        download->shown_ms = clock_ms();
        download->shown_length = download->length;
        bool ended = hub_client_get(client, file, download->length, write_piece, download, error);
        if (download->on_terminal)
            fputs("\r\033[K", stderr);
        if (ended && (file->size < 0 || download->length == file->size))
            return true;
        if (ended)
            fail_as(error, ERROR_UNAVAILABLE, "the reply ended early");
        n_fruitless = download->length > furthest ? 0 : n_fruitless + 1;
        furthest = MAX(furthest, download->length);
        if (!hub_client_back_off(client, file->name, n_fruitless, error))
            return false;
    }
    return true;
}

bool hub_matches_etag(const char *path, const char *etag)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return false;
    bool is_git_hash = strlen(etag) == HUB_SHA1_LENGTH;
    struct stat status;
    gnutls_hash_hd_t hash;
    bool ok = fstat(fileno(file), &status) == 0 &&
              gnutls_hash_init(&hash, is_git_hash ? GNUTLS_DIG_SHA1 : GNUTLS_DIG_SHA256) == 0;
    if (ok) {
        char piece[64 * 1024];
        if (is_git_hash) /* git hashes a header too, with its NUL */
            gnutls_hash(hash, piece, snprintf(piece, sizeof piece, "blob %" PRId64, (int64_t)status.st_size) + 1);
        for (size_t length; (length = fread(piece, 1, sizeof piece, file)) > 0;)
            gnutls_hash(hash, piece, length);
        unsigned char digest[HUB_SHA256_LENGTH / 2];
        gnutls_hash_deinit(hash, digest);
        for (size_t i = 0; i < strlen(etag) / 2; i++)
            snprintf(piece + 2 * i, 3, "%02x", digest[i]);
        ok = strcmp(piece, etag) == 0;
    }
    fclose(file);
    return ok;
}

static bool complete_partial_file(struct hub_client *client, struct download *download, struct error *error)
{
    const struct hub_file *file = download->file;
    download->length = lseek(download->descriptor, 0, SEEK_END);
    if ((download->length < 0 || download->length > file->size) && !start_again(download, error))
        return false;
    if (!check_room(download, error))
        return false;
    if (download->length > 0)
        log_info("resuming %s at %.1f of %.1f MB", file->name, megabytes(download->length), megabytes(file->size));
    else if (file->size >= SHOWN_FROM_BYTES)
        log_info("downloading %s (%.0f MB)", file->name, megabytes(file->size));

    if (!transfer(client, download, error))
        return false;
    if (fsync(download->descriptor) != 0)
        return fail_writing(download, error);
    if (hub_matches_etag(download->path, file->etag))
        return true;
    unlink(download->path);
    return fail_as(error, ERROR_SYSTEM, "it arrived corrupt (its checksum is wrong) and was deleted: try again");
}

bool hub_download(struct hub_client *client, const struct hub_file *file, const char *path, struct error *error)
{
    if (hub_matches_etag(path, file->etag))
        return true;
    struct download download = {.file = file, .on_terminal = isatty(STDERR_FILENO)};
    if (snprintf(download.path, sizeof download.path, "%s.incomplete", path) >= PATH_MAX)
        return fail_as(error, ERROR_INVALID, "the cache's path is too long");
    download.descriptor = open(download.path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (download.descriptor < 0)
        return fail_writing(&download, error);
    bool ok = complete_partial_file(client, &download, error) &&
              (rename(download.path, path) == 0 || fail_writing(&download, error));
    close(download.descriptor);
    return ok || fail_within(error, "downloading %s", file->name);
}
