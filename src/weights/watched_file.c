/* Every write moves a file's ctime, which no program can set back. So a file whose inode, size and times are the same
 * after a read as before it did not change in between, but for two gaps that are closed here:
 *
 * - Times move in ticks, so a write could share the tick of the one before. Reading starts only once that tick is over.
 * - A writer may be idle for the whole read, or write through a mapping. The kernel refuses a read lease on a file that
 *   is open for writing, which gives such a writer away. */
#include "weights/watched_file.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <sys/vfs.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"

enum { SECOND_NS = 1000 * 1000 * 1000, ZFS_MAGIC = 0x2fc12fc1 };

/* It wraps after the year 2262, to which a program may set an mtime. */
static int64_t nanoseconds(struct timespec time)
{
    return (int64_t)((uint64_t)time.tv_sec * SECOND_NS + (uint64_t)time.tv_nsec);
}

static bool fail_with_errno(const struct watched_file *file, int cause, struct error *error)
{
    return fail_as(error, error_kind_of_errno(cause), "%s: %s", file->path, strerror(cause));
}

static bool fail_changed(const struct watched_file *file, struct error *error)
{
    return fail_as(error, ERROR_INVALID, "%s changed while it was read: try again once it has been saved", file->path);
}

/* A time with no fraction is taken to come from a file system that counts whole seconds. */
static void outwait_tick(struct timespec changed)
{
    struct timespec resolution, now;
    clock_getres(CLOCK_REALTIME_COARSE, &resolution);
    clock_gettime(CLOCK_REALTIME, &now);
    int64_t tick = 2 * nanoseconds(resolution) + (changed.tv_nsec == 0 ? SECOND_NS : 0);
    int64_t age = nanoseconds(now) - nanoseconds(changed);
    if (age <= -tick || age >= tick)
        return;
    struct timespec wait = {.tv_sec = (tick - age) / SECOND_NS, .tv_nsec = (tick - age) % SECOND_NS};
    while (nanosleep(&wait, &wait) != 0 && errno == EINTR)
        continue;
}

bool watched_file_begin(struct watched_file *file, struct arena *arena, const char *folder, const char *name,
                        struct error *error)
{
    char path[PATH_MAX];
    if (!path_join(path, folder, name, error))
        return false;
    *file = (struct watched_file){.path = arena_copy(arena, path, strlen(path))};
    if (!file->path)
        return fail_no_memory(error);
    if (stat(path, &file->status) != 0)
        return errno == ENOENT || fail_with_errno(file, errno, error);
    if (!S_ISREG(file->status.st_mode))
        return fail_as(error, ERROR_INVALID, "%s is not a file", path);
    file->exists = true;
    outwait_tick(file->status.st_ctim);
    return true;
}

static bool is_same(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino && a->st_size == b->st_size &&
           nanoseconds(a->st_mtim) == nanoseconds(b->st_mtim) && nanoseconds(a->st_ctim) == nanoseconds(b->st_ctim);
}

int watched_file_open(const struct watched_file *file, struct error *error)
{
    int descriptor = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat now;
    if (descriptor < 0 && errno == ENOENT && file->exists) {
        fail_changed(file, error);
    } else if (descriptor < 0) {
        fail_with_errno(file, errno, error);
    } else if (fstat(descriptor, &now) != 0 || !is_same(&file->status, &now)) {
        fail_changed(file, error);
        close(descriptor);
        descriptor = -1;
    }
    return descriptor;
}

/* It opens the file, because NFS answers a mere stat from its cache. */
bool watched_file_check_same(const struct watched_file *file, struct error *error)
{
    if (!file->exists)
        return access(file->path, F_OK) != 0 || fail_changed(file, error);
    int descriptor = watched_file_open(file, error);
    if (descriptor >= 0)
        close(descriptor);
    return descriptor >= 0;
}

/* NFS and SMB also refuse a lease merely because their server has delegated none. */
static bool has_local_leases(int descriptor)
{
    static const uint32_t local[] = {EXT4_SUPER_MAGIC,      XFS_SUPER_MAGIC,  BTRFS_SUPER_MAGIC, TMPFS_MAGIC,
                                     OVERLAYFS_SUPER_MAGIC, F2FS_SUPER_MAGIC, ZFS_MAGIC};
    struct statfs system;
    if (fstatfs(descriptor, &system) != 0)
        return false;
    for (size_t i = 0; i < COUNT_OF(local); i++)
        if ((uint32_t)system.f_type == local[i])
            return true;
    return false;
}

/* Whoever opens the file during the instant of the lease sends us a signal. That would be SIGIO, which kills, so it is
 * made SIGURG, which is ignored. */
bool watched_file_check_no_writer(const struct watched_file *file, struct error *error)
{
    int descriptor = watched_file_open(file, error);
    if (descriptor < 0)
        return false;
    bool has_writer = has_local_leases(descriptor) && fcntl(descriptor, F_SETSIG, SIGURG) == 0 &&
                      fcntl(descriptor, F_SETLEASE, F_RDLCK) != 0 && errno == EAGAIN;
    close(descriptor); /* which ends the lease */
    return !has_writer ||
           fail_as(error, ERROR_INVALID, "%s is still open for writing: try again once it has been closed", file->path);
}

bool watched_file_read(const struct watched_file *file, int descriptor, size_t offset, size_t length, void *bytes,
                       struct error *error)
{
    for (size_t n_read = 0; n_read < length;) {
        ssize_t count = pread(descriptor, (char *)bytes + n_read, length - n_read, (off_t)(offset + n_read));
        if (count == 0)
            return fail_changed(file, error);
        if (count < 0 && errno != EINTR)
            return fail_with_errno(file, errno, error);
        n_read += (size_t)MAX(count, 0);
    }
    return true;
}

int64_t watched_file_time(const struct watched_file *file)
{
    return nanoseconds(file->status.st_mtim);
}
