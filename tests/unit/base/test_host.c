/* CPU and memory limits, read from made-up /proc and /sys trees. */
#include <ftw.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/host.h"
#include "support/unit.h"

static void put(const char *root, const char *name, const char *contents)
{
    char path[PATH_MAX];
    struct error error;
    assert_true(path_join(path, root, name, &error));
    for (char *slash = path + strlen(root) + 1; (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(contents, file);
    assert_int_equal(fclose(file), 0);
}

static int make_root(void **state)
{
    char *root = strdup("/tmp/tombola-host-XXXXXX");
    *state = root;
    if (!root || !mkdtemp(root))
        return -1;
    put(root, "proc/meminfo", "MemTotal:       9000 kB\nMemFree:         10 kB\nMemAvailable:    8000 kB\n");
    return 0;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static int remove_root(void **state)
{
    int status = nftw(*state, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    free(*state);
    return status;
}

static int affinity_count(void)
{
    cpu_set_t set;
    assert_int_equal(sched_getaffinity(0, sizeof set, &set), 0);
    return CPU_COUNT(&set);
}

static void without_limits_the_machine_counts(void **state)
{
    put(*state, "proc/self/cgroup", "1:cpu:/\n0::/\n");
    put(*state, "sys/fs/cgroup/cpu.max", "max 100000\n");
    put(*state, "sys/fs/cgroup/memory.max", "max\n");
    put(*state, "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    put(*state, "sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    assert_int_equal(host_usable_cpus(*state), affinity_count());
    assert_int_equal(host_available_memory(*state), 8000 * 1024);
}

static void the_tightest_ancestor_counts(void **state)
{
    put(*state, "proc/self/cgroup", "0::/outer/inner\n");
    put(*state, "sys/fs/cgroup/outer/inner/cpu.max", "150000 100000\n");
    put(*state, "sys/fs/cgroup/outer/inner/memory.max", "7000000\n");
    assert_int_equal(host_usable_cpus(*state), MIN(affinity_count(), 2));
    assert_int_equal(host_available_memory(*state), 7000000);

    put(*state, "sys/fs/cgroup/outer/cpu.max", "20000 100000\n");
    put(*state, "sys/fs/cgroup/outer/memory.max", "7500000\n");
    put(*state, "sys/fs/cgroup/outer/memory.stat", "anon_thp 1\nanon 2500000\nfile 4000000\n");
    assert_int_equal(host_usable_cpus(*state), 1);
    assert_int_equal(host_available_memory(*state), 5000000);
}

static void a_version_1_container_sees_its_group_at_the_mount(void **state)
{
    put(*state, "proc/self/cgroup", "5:cpuset:/docker/1\n4:memory:/docker/1\n3:cpuacct,cpu:/docker/1\n");
    put(*state, "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "100000\n");
    put(*state, "sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    put(*state, "sys/fs/cgroup/memory/memory.limit_in_bytes", "3000000\n");
    put(*state, "sys/fs/cgroup/memory/memory.stat", "rss 5\ntotal_rss 1000000\n");
    assert_int_equal(host_usable_cpus(*state), 1);
    assert_int_equal(host_available_memory(*state), 2000000);
}

static void the_soft_limit_counts_and_shared_memory_is_not_free(void **state)
{
    put(*state, "proc/self/cgroup", "0::/\n");
    put(*state, "sys/fs/cgroup/memory.max", "max\n");
    put(*state, "sys/fs/cgroup/memory.high", "6000000\n");
    assert_int_equal(host_available_memory(*state), 6000000);
    put(*state, "sys/fs/cgroup/memory.stat", "anon 1000000\nfile 3000000\nshmem_thp 7\nshmem 2000000\n");
    assert_int_equal(host_available_memory(*state), 3000000);
    put(*state, "sys/fs/cgroup/memory.max", "5000000\n");
    assert_int_equal(host_available_memory(*state), 2000000);

    put(*state, "proc/self/cgroup", "4:memory:/\n");
    put(*state, "sys/fs/cgroup/memory/memory.limit_in_bytes", "3000000\n");
    put(*state, "sys/fs/cgroup/memory/memory.stat", "total_rss 1000000\ntotal_shmem 500000\n");
    assert_int_equal(host_available_memory(*state), 1500000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(without_limits_the_machine_counts, make_root, remove_root),
        cmocka_unit_test_setup_teardown(the_tightest_ancestor_counts, make_root, remove_root),
        cmocka_unit_test_setup_teardown(a_version_1_container_sees_its_group_at_the_mount, make_root, remove_root),
        cmocka_unit_test_setup_teardown(the_soft_limit_counts_and_shared_memory_is_not_free, make_root, remove_root),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
