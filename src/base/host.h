/* How much of the machine this process may use. `root` is where /proc and /sys are found: "" except in tests. */
#pragma once

#include "base/util.h"

/* The CPUs that affinity allows, or fewer under a cgroup quota. At least 1. */
int32_t host_usable_cpus(const char *root);

/* Bytes that could be touched without swapping or reaching a cgroup's limit. Cached files count as free, and shared
 * memory does not. */
int64_t host_available_memory(const char *root);
