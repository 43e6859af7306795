#include "hub/cache.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "hub/download.h"
#include "hub/outline.h"

PRINTF_LIKE(3) static bool format_path(char path[PATH_MAX], struct error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path, PATH_MAX, format, arguments);
    va_end(arguments);
    return length < PATH_MAX || fail_as(error, ERROR_INVALID, "the cache's path is too long");
}

/* The value of the $NAME or ${NAME} that `text` starts with, whose length it gives, or NULL. */
static const char *read_variable(const char *text, size_t *length)
{
    if (text[0] != '$')
        return NULL;
    size_t brace = text[1] == '{';
    const char *start = text + 1 + brace, *end = start;
    while (isalnum((unsigned char)*end) || *end == '_')
        end++;
    char name[NAME_MAX];
    snprintf(name, sizeof name, "%.*s", (int)(end - start), start);
    *length = (size_t)(end - text) + brace;
    return brace && *end != '}' ? NULL : getenv(name);
}

/* A "~" or a variable reaches us unexpanded from .env files and unit files. As in Python's expandvars, a variable that
 * is not set stays as it is. */
static bool expand_path(char path[PATH_MAX], const char *setting, const char *suffix, struct error *error)
{
    bool is_in_home = setting[0] == '~' && (setting[1] == '/' || setting[1] == '\0');
    const char *home = is_in_home ? hub_setting("HOME", NULL) : "";
    if (!home)
        return fail_as(error, ERROR_INVALID, "HOME is not set: set HF_HOME to a folder for downloaded models");
    struct buffer rest = {0};
    for (const char *at = setting + is_in_home; *at;) {
        size_t length;
        const char *value = read_variable(at, &length);
        buffer_append(&rest, value ? value : at, value ? strlen(value) : 1);
        at += value ? length : 1;
    }
    bool ok =
        rest.failed ? fail_no_memory(error) : format_path(path, error, "%s%s%s", home, buffer_str(&rest).data, suffix);
    buffer_free(&rest);
    return ok;
}

/* The path that `setting` gives, or else the named entry of the Hugging Face home folder. */
static bool find_path(char path[PATH_MAX], const char *setting, const char *entry, struct error *error)
{
    if (setting)
        return expand_path(path, setting, "", error);
    const char *hf_home = hub_setting("HF_HOME", NULL), *caches = hub_setting("XDG_CACHE_HOME", NULL);
    char home[PATH_MAX];
    return (hf_home ? expand_path(home, hf_home, "", error)
                    : expand_path(home, caches ? caches : "~/.cache", "/huggingface", error)) &&
           path_join(path, home, entry, error);
}

bool hub_cache_find(const char *repo, struct hub_cache *cache, struct error *error)
{
    char root[PATH_MAX], name[PATH_MAX];
    int n_first = (int)strcspn(repo, "/");
    const char *rest = repo[n_first] ? repo + n_first + 1 : "";
    return find_path(root, hub_setting("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), "hub", error) &&
           format_path(name, error, "models--%.*s%s%s", n_first, repo, *rest ? "--" : "", rest) &&
           path_join(cache->folder, root, name, error) && format_path(cache->locks, error, "%s/.locks/%s", root, name);
}

static struct str trim(struct str text)
{
    while (text.length > 0 && isspace((unsigned char)text.data[0]))
        text = (struct str){text.data + 1, text.length - 1};
    while (text.length > 0 && isspace((unsigned char)text.data[text.length - 1]))
        text.length--;
    return text;
}

bool hub_cache_move_to_scratch(struct hub_cache *cache, const char *scratch, struct error *error)
{
    struct hub_cache moved = {.holds_outlines = true};
    if (!*scratch)
        return fail_as(error, ERROR_SYSTEM, "there is no temporary folder for its headers: set TMPDIR");
    if (!format_path(moved.folder, error, "%s/%s", scratch, basename(cache->folder)) ||
        !format_path(moved.locks, error, "%s/.locks", scratch))
        return false;
    *cache = moved;
    return true;
}

bool hub_cache_read_token(struct buffer *token, struct error *error)
{
    const char *setting = hub_setting("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN");
    struct buffer saved = {0};
    char path[PATH_MAX];
    if (!setting && find_path(path, hub_setting("HF_TOKEN_PATH", NULL), "token", error) &&
        !file_read(path, &saved, error) && error->kind != ERROR_NOT_FOUND)
        log_warning("going on without the saved hub token: %s", error->message);
    struct str text = trim(setting ? str_from(setting) : buffer_str(&saved));
    buffer_append(token, text.data, text.length);
    buffer_free(&saved);
    return !token->failed || fail_no_memory(error);
}

static bool fail_creating(const char *path, struct error *error)
{
    return fail_as(error, ERROR_SYSTEM, "cannot create %s: %s", path, strerror(errno));
}

/* Borrows the path's slashes while it works. */
static bool make_parents(char *path, struct error *error)
{
    bool ok = true;
    for (char *slash = strchr(path + 1, '/'); ok && slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        ok = access(path, F_OK) == 0 || mkdir(path, 0777) == 0 || errno == EEXIST || fail_creating(path, error);
        *slash = '/';
    }
    return ok;
}

bool hub_cache_read_ref(const struct hub_cache *cache, const char *revision, char commit[HUB_COMMIT_LENGTH + 1])
{
    char path[PATH_MAX];
    struct buffer contents = {0};
    struct error ignored;
    struct str text = str_from(revision);
    if (!hub_is_hash(revision, HUB_COMMIT_LENGTH) &&
        format_path(path, &ignored, "%s/refs/%s", cache->folder, revision) && file_read(path, &contents, &ignored))
        text = trim(buffer_str(&contents));
    bool fits = text.length == HUB_COMMIT_LENGTH;
    snprintf(commit, HUB_COMMIT_LENGTH + 1, "%s", text.data);
    buffer_free(&contents);
    return fits && hub_is_hash(commit, HUB_COMMIT_LENGTH);
}

bool hub_cache_write_ref(const struct hub_cache *cache, const char *revision, const char *commit, struct error *error)
{
    char known[HUB_COMMIT_LENGTH + 1], path[PATH_MAX], draft[PATH_MAX];
    if (hub_cache_read_ref(cache, revision, known) && strcmp(known, commit) == 0)
        return true;
    /* Process ids repeat among containers that share a cache. */
    unsigned int tag;
    if (getrandom(&tag, sizeof tag, 0) != sizeof tag)
        tag = (unsigned int)getpid();
    if (!format_path(path, error, "%s/refs/%s", cache->folder, revision) ||
        !format_path(draft, error, "%s.%08x.tmp", path, tag) || !make_parents(path, error))
        return false;
    int file = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (file < 0)
        return fail_creating(path, error);
    bool ok = (write(file, commit, HUB_COMMIT_LENGTH) == HUB_COMMIT_LENGTH && rename(draft, path) == 0) ||
              fail_creating(path, error);
    close(file);
    if (!ok)
        unlink(draft);
    return ok;
}

bool hub_cache_snapshot(const struct hub_cache *cache, const char *commit, char folder[PATH_MAX], struct error *error)
{
    return format_path(folder, error, "%s/snapshots/%s", cache->folder, commit);
}

static bool entry_path(char path[PATH_MAX], const struct hub_cache *cache, enum cache_entry kind, const char *commit,
                       const char *name, struct error *error)
{
    return format_path(path, error, "%s/%s/%s/%s", cache->folder, kind == CACHE_PRESENT ? "snapshots" : ".no_exist",
                       commit, name);
}

enum cache_entry hub_cache_look_up(const struct hub_cache *cache, const char *commit, const char *name)
{
    char path[PATH_MAX];
    struct error ignored;
    enum cache_entry kind = CACHE_PRESENT;
    while (kind != CACHE_UNKNOWN && !(entry_path(path, cache, kind, commit, name, &ignored) && access(path, F_OK) == 0))
        kind++;
    return kind;
}

bool hub_cache_is_intact(const struct hub_cache *cache, const char *commit, const char *name)
{
    char link[PATH_MAX], target[PATH_MAX] = "";
    struct error ignored;
    if (!entry_path(link, cache, CACHE_PRESENT, commit, name, &ignored) || readlink(link, target, PATH_MAX - 1) < 0)
        return false;
    const char *etag = basename(target);
    return (hub_is_hash(etag, HUB_SHA1_LENGTH) || hub_is_hash(etag, HUB_SHA256_LENGTH)) && hub_matches_etag(link, etag);
}

void hub_cache_note_absent(const struct hub_cache *cache, const char *commit, const char *name)
{
    char path[PATH_MAX];
    struct error ignored;
    if (!entry_path(path, cache, CACHE_ABSENT, commit, name, &ignored) || !make_parents(path, &ignored))
        return;
    int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (file >= 0)
        close(file);
}

/* A descriptor that holds the lock until it is closed, or -1. Where the file system has no locks we go on without:
 * a clash then shows as a wrong checksum. */
static int lock_blob(const struct hub_cache *cache, const struct hub_file *file, struct error *error)
{
    char path[PATH_MAX];
    if (!format_path(path, error, "%s/%s.lock", cache->locks, file->etag) || !make_parents(path, error))
        return -1;
    for (;;) {
        int lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0664);
        if (lock < 0) {
            fail_creating(path, error);
            return -1;
        }
        if (flock(lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
            log_info("waiting for another process that is downloading %s", file->name);
            flock(lock, LOCK_EX);
        }
        /* Python may delete a lock file as it lets go, and a lock on a deleted file keeps nobody out. */
        struct stat status;
        if (fstat(lock, &status) != 0 || status.st_nlink > 0)
            return lock;
        close(lock);
    }
}

/* On a file system with no links the snapshot takes the blob itself. */
static bool link_blob(const char *blob, const struct hub_file *file, const char *link, struct error *error)
{
    char target[PATH_MAX], present[PATH_MAX] = "";
    snprintf(target, sizeof target, "%s../../blobs/%s", strchr(file->name, '/') ? "../" : "", file->etag);
    if (readlink(link, present, sizeof present - 1) > 0 && strcmp(present, target) == 0)
        return true;
    unlink(link);
    return symlink(target, link) == 0 ||
           ((errno == EPERM || errno == EOPNOTSUPP || errno == ENOSYS) && rename(blob, link) == 0) ||
           fail_creating(link, error);
}

bool hub_cache_add(const struct hub_cache *cache, struct hub_client *client, const struct hub_file *file,
                   struct error *error)
{
    char blob[PATH_MAX], link[PATH_MAX];
    if (!format_path(blob, error, "%s/blobs/%s", cache->folder, file->etag) || !make_parents(blob, error) ||
        !entry_path(link, cache, CACHE_PRESENT, file->commit, file->name, error) || !make_parents(link, error))
        return false;
    if (cache->holds_outlines && hub_is_weight_file(file->name))
        return hub_download_outline(client, file, link, error);
    int lock = lock_blob(cache, file, error);
    if (lock < 0)
        return false;
    bool ok = hub_download(client, file, blob, error) && link_blob(blob, file, link, error);
    close(lock);
    return ok;
}
