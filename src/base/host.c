#include "base/host.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { UNKNOWN = -1 };

static FILE *open_in(const char *folder, const char *name)
{
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path ? fopen(path, "re") : NULL;
}

/* Number `index` after `key`, on the first line that starts with it. UNKNOWN also stands for "max". */
static int64_t read_number(const char *folder, const char *name, const char *key, int index)
{
    FILE *file = open_in(folder, name);
    if (!file)
        return UNKNOWN;
    int64_t number = UNKNOWN;
    for (char line[256]; fgets(line, sizeof line, file);) {
        if (strncmp(line, key, strlen(key)) != 0)
            continue;
        char *at = line + strlen(key), *end;
        for (int i = 0; i <= index; i++, at = end) {
            number = strtoll(at, &end, 10);
            if (end == at)
                number = UNKNOWN;
        }
        break;
    }
    fclose(file);
    return number;
}

static bool list_holds(char *list, const char *name)
{
    for (const char *each; (each = strsep(&list, ","));)
        if (strcmp(each, name) == 0)
            return true;
    return false;
}

/* What one cgroup allows, or INT64_MAX. */
typedef int64_t allowance_fn(const char *folder);

/* The least that this process's cgroups and their ancestors allow, in either version of the hierarchy. In a container
 * the listed path may not exist, but the walk still ends at the mount, which is then the container's own group. */
static int64_t least_allowance(const char *root, const char *controller, allowance_fn *allowance)
{
    int64_t least = INT64_MAX;
    FILE *file = open_in(root, "proc/self/cgroup");
    if (!file)
        return least;
    for (char line[PATH_MAX], folder[PATH_MAX]; fgets(line, sizeof line, file);) {
        char *path = line;
        strsep(&path, ":");
        char *controllers = strsep(&path, ":");
        if (!path)
            continue;
        bool unified = *controllers == '\0';
        if (!unified && !list_holds(controllers, controller))
            continue;
        for (int length = (int)strcspn(path, "\n"); length >= 0; length--) {
            if (path[length] != '/' && path[length] != '\n')
                continue;
            if (snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s%.*s", root, unified ? "" : controller, length,
                         path) < (int)sizeof folder) {
                int64_t allowed = allowance(folder);
                least = MIN(least, allowed);
            }
        }
    }
    fclose(file);
    return least;
}

static int64_t cpu_allowance(const char *folder)
{
    int64_t quota = read_number(folder, "cpu.max", "", 0), period = read_number(folder, "cpu.max", "", 1);
    if (quota <= 0) {
        quota = read_number(folder, "cpu.cfs_quota_us", "", 0);
        period = read_number(folder, "cpu.cfs_period_us", "", 0);
    }
    return quota > 0 && period > 0 ? divide_up(quota, period) : INT64_MAX;
}

static int64_t read_limit(const char *folder, const char *name)
{
    int64_t limit = read_number(folder, name, "", 0);
    return limit == UNKNOWN ? INT64_MAX : limit;
}

static int64_t read_usage(const char *folder, const char *key)
{
    int64_t n_bytes = read_number(folder, "memory.stat", key, 0);
    return MAX(n_bytes, 0);
}

/* Beyond memory.high a group is throttled to a crawl. Shared memory and tmpfs are listed among its cached files, but
 * cannot be dropped as those can. */
static int64_t memory_allowance(const char *folder)
{
    int64_t hard = read_limit(folder, "memory.max"), soft = read_limit(folder, "memory.high");
    int64_t limit = MIN(hard, soft), used = read_usage(folder, "anon ") + read_usage(folder, "shmem ");
    if (limit == INT64_MAX) {
        limit = read_limit(folder, "memory.limit_in_bytes");
        used = read_usage(folder, "total_rss ") + read_usage(folder, "total_shmem ");
    }
    return MAX(limit - used, 0);
}

int32_t host_usable_cpus(const char *root)
{
    cpu_set_t set;
    int64_t count = sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set) : sysconf(_SC_NPROCESSORS_ONLN);
    int64_t allowed = least_allowance(root, "cpu", cpu_allowance);
    return (int32_t)MAX(MIN(count, allowed), 1);
}

int64_t host_available_memory(const char *root)
{
    int64_t kibibytes = read_number(root, "proc/meminfo", "MemAvailable:", 0);
    int64_t available = kibibytes >= 0 ? kibibytes * 1024 : sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE);
    int64_t allowed = least_allowance(root, "memory", memory_allowance);
    return MIN(available, allowed);
}
