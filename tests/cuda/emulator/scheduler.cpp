/* A thread runs until it has to wait. A random ready lane of its warp goes next, and now and then another warp, so that
 * lanes and warps get far ahead of each other wherever no barrier holds them. */
#include <stdarg.h>
#include <stdio.h>

#include <numeric>
#include <vector>

#include "cuda/emulator/emulator.h"
#include "cuda/emulator/fiber.h"
#include "cuda/emulator/races.h"

namespace emulator
{

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;
int lane;

namespace
{

constexpr uint32_t MAX_COPIES = 256;

struct Thread {
    Fiber fiber;
    uint3 index;
    uint32_t n_started, n_finished, n_groups; /* of copies, since the thread began */
    Ordering arrived, woken;                  /* at a warp barrier */
};

struct PendingCopy {
    Copy copy;
    uint32_t group;
};

struct Warp {
    uint32_t present, alive, ready, in_collective; /* sets of lanes */
    void *operand[WARP_LANES];
    Collective operation[WARP_LANES];
    uint32_t mask[WARP_LANES];
};

Fiber host;
Thread threads[MAX_THREADS];
PendingCopy copies[MAX_THREADS][MAX_COPIES]; /* a ring for each thread */
int n_prepared;
uint64_t random_state;

const Launch *current_launch;
Warp warps[MAX_THREADS / WARP_LANES];
int n_warps, n_alive;
int running;          /* the thread's number in its block */
uint32_t ready_warps; /* may also hold the running warp when it has no ready lane */
Ordering block_start, block_end;
char fault_text[256];

struct {
    int n_arrived, n_votes, line;
    int result;
    unsigned generation;
    Ordering ordering[2]; /* two, or a thread that wakes late would acquire what others release at the next barrier */
} barrier;

uint32_t random_bits()
{
    random_state = random_state * 6364136223846793005u + 1442695040888963407u;
    return random_state >> 32;
}

/* The first member at or after `start`, going round. */
int pick(uint32_t set, uint32_t start)
{
    start %= 32;
    return (__builtin_ctz(set >> start | set << (-start % 32)) + start) % 32;
}

[[noreturn]] void report_deadlock()
{
    for (int w = 0; w < n_warps; w++) {
        if (warps[w].in_collective) {
            int first = __builtin_ctz(warps[w].in_collective);
            fault("deadlock: in warp %d, lanes %08x wait at warp collectives, the first with mask %08x", w,
                  warps[w].in_collective, warps[w].mask[first]);
        }
    }
    fault("deadlock");
}

/* Gives the processor to a ready thread, which may be the caller. */
inline void run_next(Fiber &from, bool change_warp)
{
    uint32_t bits = random_bits();
    int w = running / WARP_LANES;
    if (!warps[w].ready) {
        ready_warps &= ~(1u << w);
        if (!ready_warps)
            report_deadlock();
        change_warp = true;
    }
    if (change_warp)
        w = pick(ready_warps, bits >> 22);

    lane = pick(warps[w].ready, bits >> 27);
    warps[w].ready &= ~(1u << lane);
    running = w * WARP_LANES + lane;
    Thread &next = threads[running];
    threadIdx = next.index;
    if (&next.fiber != &from)
        from.switch_to(next.fiber);
}

void order_lanes(uint32_t lanes, void *const operands[WARP_LANES])
{
    for (uint32_t rest = lanes; rest; rest &= rest - 1)
        static_cast<Thread *>(operands[__builtin_ctz(rest)])->arrived.acquire();
    for (uint32_t rest = lanes; rest; rest &= rest - 1)
        static_cast<Thread *>(operands[__builtin_ctz(rest)])->woken.release();
}

/* Completes the collective that lane `member` waits at, if every living lane of its mask waits at the same one. */
bool complete_collective(Warp &warp, int member)
{
    uint32_t mask = warp.mask[member], lanes = mask & warp.alive;
    if (lanes & ~warp.in_collective)
        return false;
    for (uint32_t rest = lanes; rest; rest &= rest - 1) {
        int other = __builtin_ctz(rest);
        if (warp.mask[other] != mask || warp.operation[other] != warp.operation[member])
            return false;
    }
    warp.operation[member](lanes, warp.operand);
    warp.in_collective &= ~lanes;
    warp.ready |= lanes;
    return true;
}

void open_barrier()
{
    for (int w = 0; w < n_warps; w++) {
        if (warps[w].alive && warps[w].alive != warps[w].present)
            fault("divergent barrier: part of warp %d returned before line %d", w, barrier.line);
        warps[w].ready = warps[w].alive;
        ready_warps |= (uint32_t)(warps[w].alive != 0) << w;
    }
    barrier.result = barrier.n_votes;
    barrier.n_arrived = barrier.n_votes = 0;
    barrier.generation++;
}

/* A thread that has returned no longer holds up the others. */
void retire(Thread &self)
{
    Warp &warp = warps[running / WARP_LANES];
    warp.alive &= ~(1u << lane);
    if (--n_alive == 0)
        return self.fiber.switch_to(host);
    for (uint32_t rest = warp.in_collective; rest; rest &= (rest - 1) & warp.in_collective)
        complete_collective(warp, __builtin_ctz(rest));
    if (barrier.n_arrived == n_alive)
        open_barrier();
    run_next(self.fiber, false);
}

/* A fiber plays the same thread number in block after block. */
void play_threads()
{
    Thread &self = threads[running];
    self.fiber.arrive();
    for (;;) {
        self.n_started = self.n_finished = self.n_groups = 0;
        block_start.acquire();
        current_launch->thread();
        block_end.release();
        retire(self);
    }
}

void run_block(int n_threads)
{
    for (int w = 0; w < n_warps; w++) {
        int n_lanes = std::min(n_threads - w * WARP_LANES, WARP_LANES);
        warps[w].present = warps[w].alive = warps[w].ready = ((uint64_t)1 << n_lanes) - 1;
        warps[w].in_collective = 0;
    }
    ready_warps = ((uint64_t)1 << n_warps) - 1;
    n_alive = n_threads;
    running = barrier.n_arrived = barrier.n_votes = 0;

    block_start.release();
    run_next(host, true);
    block_end.acquire();
}

uint3 coordinates(uint64_t number, dim3 size)
{
    return {(unsigned)(number % size.x), (unsigned)(number / size.x % size.y), (unsigned)(number / size.x / size.y)};
}

} // namespace

void reseed(uint64_t seed)
{
    random_state = (seed + 1) * 0x9e3779b97f4a7c15u;
}

std::string run(const Launch &launch)
{
    current_launch = &launch;
    gridDim = launch.grid;
    blockDim = launch.block;
    int n_threads = blockDim.x * blockDim.y * blockDim.z;
    n_warps = (n_threads + WARP_LANES - 1) / WARP_LANES;
    for (; n_prepared < n_threads; n_prepared++)
        threads[n_prepared].fiber.prepare(play_threads, n_prepared);
    for (int t = 0; t < n_threads; t++)
        threads[t].index = coordinates(t, blockDim);
    host.adopt_caller();

    std::vector<uint64_t> order((uint64_t)gridDim.x * gridDim.y * gridDim.z);
    std::iota(order.begin(), order.end(), 0);
    SharedMemory shared(launch);
    fault_text[0] = '\0';
    begin_watched_launch();
    for (size_t i = 0; i < order.size() && !fault_text[0]; i++) {
        std::swap(order[i], order[i + random_bits() % (order.size() - i)]);
        blockIdx = coordinates(order[i], gridDim);
        shared.poison();
        begin_watched_block();
        run_block(n_threads);
    }
    end_watched_launch();
    if (!fault_text[0])
        return shared.overrun() ? "a write past the end of dynamic shared memory" : "";
    while (n_prepared) /* they stopped in the middle of the kernel */
        threads[--n_prepared].fiber.abandon();
    return fault_text;
}

void fault(const char *format, ...)
{
    char cause[192];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    snprintf(fault_text, sizeof fault_text, "%s (block %u,%u,%u, thread %d)", cause, blockIdx.x, blockIdx.y, blockIdx.z,
             running);
    threads[running].fiber.switch_to(host);
    __builtin_unreachable();
}

int block_barrier(bool vote, int line)
{
    if (barrier.n_arrived && barrier.line != line)
        fault("divergent barrier: threads wait at lines %d and %d", barrier.line, line);
    barrier.line = line;
    barrier.n_votes += vote;
    Ordering &ordering = barrier.ordering[barrier.generation % 2];
    ordering.release();
    bool last = ++barrier.n_arrived == n_alive;
    if (last)
        open_barrier();
    run_next(threads[running].fiber, last);
    ordering.acquire();
    return barrier.result;
}

void warp_collective(Collective operation, uint32_t mask, void *operand)
{
    if (!(mask >> lane & 1))
        fault("a lane calls a warp collective with mask %08x, which leaves it out", mask);
    Warp &warp = warps[running / WARP_LANES];
    warp.operand[lane] = operand;
    warp.operation[lane] = operation;
    warp.mask[lane] = mask;
    warp.in_collective |= 1u << lane;
    bool completed = !(mask & warp.alive & ~warp.in_collective) && complete_collective(warp, lane);
    run_next(threads[running].fiber, completed && random_bits() >> 28 == 0);
}

void warp_barrier(uint32_t mask)
{
    Thread &self = threads[running];
    self.arrived.release();
    warp_collective(order_lanes, mask, &self);
    self.woken.acquire();
}

void start_copy(Copy copy)
{
    Thread &self = threads[running];
    if ((uintptr_t)copy.source % sizeof(uint4))
        fault("cp.async from a misaligned address");
    if (self.n_started - self.n_finished == MAX_COPIES)
        fault("more than %u copies of one thread are in flight", MAX_COPIES);
    if (self.n_started == self.n_finished)
        self.n_started = self.n_finished = 0; /* keeps to the part of the ring that is in the cache */
    copies[running][self.n_started++ % MAX_COPIES] = {copy, self.n_groups};
}

void commit_copies()
{
    threads[running].n_groups++;
}

Copy next_due_copy(int pending)
{
    Thread &self = threads[running];
    const PendingCopy &oldest = copies[running][self.n_finished % MAX_COPIES];
    if (self.n_finished == self.n_started || oldest.group + pending >= self.n_groups)
        return {};
    self.n_finished++;
    return oldest.copy;
}

} // namespace emulator
