/* Runs a kernel on the CPU, one block at a time, with a fiber for each of its threads. There is one emulated device in
 * a process, as CUDA's own interface implies, so its state is global. The doubles' lock guards it. */
#pragma once

#include <stdint.h>
#include <vector_types.h>

#include <functional>
#include <string>

#pragma GCC visibility push(hidden)
namespace emulator
{

constexpr int WARP_LANES = 32, MAX_THREADS = 1024;
constexpr uint32_t ALL_LANES = 0xffffffff;
constexpr size_t MAX_SHARED_BYTES = 227 << 10;
constexpr unsigned char POISON = 0xff; /* NaN in every float format, and -1 */

struct Launch {
    const void *kernel;
    dim3 grid, block;
    size_t dynamic_shared_bytes;
    std::function<void()> thread; /* calls the kernel with its arguments */
};

/* Returns what went wrong, or an empty string. */
std::string run(const Launch &launch);
void reseed(uint64_t seed);
extern bool mma_is_wrong;

/* The rest is for the running thread. */

extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;
extern int lane;

/* Ends the launch. */
[[noreturn]] void fault(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* For races.cpp, which no hook tells of atomics. */
void note_atomic(const void *address, size_t bytes);

/* Returns how many threads voted. `line` tells one barrier from another. */
int block_barrier(bool vote, int line);
void warp_barrier(uint32_t mask);

/* The last lane to arrive calls this for all. Only the operands of `lanes` are valid. */
using Collective = void (*)(uint32_t lanes, void *const operands[WARP_LANES]);
void warp_collective(Collective operation, uint32_t mask, void *operand);

struct Exchange {
    uint64_t given, taken;
    int source_lane;
};

struct MmaFragments {
    uint32_t a[4], b[2];
    float c[4];
};

struct IntegerFragments {
    uint32_t a[4], b[2];
    int c[4];
};

struct MatrixRow {
    uint4 row;
    uint32_t fragment[4];
};

using CollectiveFunction = std::remove_pointer_t<Collective>;
CollectiveFunction shuffle, ballot, match_any; /* on Exchange, as are the reductions */
CollectiveFunction reduce_add, reduce_min, reduce_max, reduce_and, reduce_or, reduce_xor;
CollectiveFunction mma;                           /* on MmaFragments */
CollectiveFunction integer_mma;                   /* on IntegerFragments */
CollectiveFunction ldmatrix, ldmatrix_transposed; /* on MatrixRow */

void *dynamic_shared_memory();
/* Faults unless these are 16 aligned bytes of shared memory. */
void require_shared_chunk(const void *address, const char *instruction);

struct Copy {
    uint4 *target;
    const uint4 *source; /* NULL writes zeros */
};

void start_copy(Copy copy);
void commit_copies();
/* Takes the oldest copy that lies before the newest `pending` groups. Its target is NULL if there is none. */
Copy next_due_copy(int pending);

} // namespace emulator
#pragma GCC visibility pop
