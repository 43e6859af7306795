/* What tests can ask of the doubles of cudart and cuBLASLt. A server test sets the same fields through the environment:
 * TOMBOLA_DOUBLES="memory_mib=64,failing_sync=3". */
#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum matmul_behaviour {
    MATMUL_STABLE,           /* an algorithm sums in one order, though the heuristic's choice follows the row count */
    MATMUL_VARIES_BY_COUNT,  /* even a pinned algorithm's order follows the row count */
    MATMUL_VARIES_BY_ROW,    /* and a row's place in the batch */
    MATMUL_HAS_NO_ALGORITHM, /* the heuristic finds nothing */
    MATMUL_WRONG,            /* leaves out one term of each sum */
};

/* Zero is a healthy device. The `failing_` fields count from 1. */
struct doubles_setup {
    int64_t no_driver, no_device;
    int64_t compute_capability;   /* 75 for sm_75; 0 is 90 */
    int64_t memory_mib;           /* 0 is 256 */
    int64_t failing_allocation;   /* device and pinned memory, streams, events, graphs and cuBLASLt's objects */
    int64_t failing_launch;       /* the device faults at this kernel */
    int64_t failing_sync;         /* or at this synchronisation */
    int64_t failing_graph_launch; /* or in this graph */
    const char *fault_file;       /* or at the first synchronisation once this file exists */
    const char *skipped_kernel;   /* kernels whose symbol holds this text silently do nothing */
    int64_t matmul;               /* enum matmul_behaviour */
    int64_t wrong_mma;            /* the tensor cores leave out one term of each sum */
    int64_t seed;                 /* of the schedule */
    int64_t report;               /* print the counts at exit */
};

struct doubles_counts {
    int64_t allocations, launches, matmuls, captures, graph_launches, syncs;
    int64_t complaints;   /* broken rules, each also printed; faults on demand are not among them */
    int64_t live_objects; /* allocations of any kind not yet freed */
};

/* Clears a device fault, queued work and all counts but `live_objects`. NULL is all zeros. Strings are not copied. */
void doubles_reset(const struct doubles_setup *setup);

/* Restarts the random order of blocks, warps and lanes. On a real GPU it does nothing, and the rest does not exist. */
void doubles_shuffle(uint64_t seed);

struct doubles_counts doubles_count(void);

/* Valid until the next CUDA call. Empty if there has been none since the reset. */
const char *doubles_last_complaint(void);

#ifdef __cplusplus
}
#endif
