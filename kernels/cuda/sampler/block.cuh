/* Sums, maxima and searches over a warp or a block, on 64-bit integers. Every thread calls, and gets the result. Blocks
 * are one-dimensional, and whole warps. Each block-wide call is also a barrier. */
#pragma once

#include <stdint.h>

constexpr int32_t WARP_LANES = 32, MOST_BLOCK_THREADS = 1024;
constexpr uint32_t WHOLE_WARP = 0xffffffffu;

static __device__ __forceinline__ int32_t lane_index()
{
    return threadIdx.x % WARP_LANES;
}

static __device__ __forceinline__ int32_t warp_index()
{
    return threadIdx.x / WARP_LANES;
}

static __device__ __forceinline__ int32_t warp_count()
{
    return blockDim.x / WARP_LANES;
}

static __device__ __forceinline__ uint64_t larger(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

/* The atomics' own name for the type. */
static __device__ __forceinline__ unsigned long long *atomic_word(uint64_t *word)
{
    return reinterpret_cast<unsigned long long *>(word);
}

/* The hardware reduces 32 bits in one instruction, so wider values go in parts that leave room for the carries. */
constexpr int32_t SUM_PART_BITS = 27;

/* For values below 2^54. */
static __device__ __forceinline__ uint64_t warp_sum_short(uint64_t value)
{
    uint32_t low = __reduce_add_sync(WHOLE_WARP, (uint32_t)value & ((1u << SUM_PART_BITS) - 1));
    uint32_t high = __reduce_add_sync(WHOLE_WARP, (uint32_t)(value >> SUM_PART_BITS));
    return ((uint64_t)high << SUM_PART_BITS) + low;
}

static __device__ __forceinline__ uint64_t warp_sum(uint64_t value)
{
    constexpr int32_t SHORT_BITS = 2 * SUM_PART_BITS;
    uint64_t top = __reduce_add_sync(WHOLE_WARP, (uint32_t)(value >> SHORT_BITS));
    return (top << SHORT_BITS) + warp_sum_short(value & ((1ull << SHORT_BITS) - 1));
}

static __device__ __forceinline__ uint64_t warp_max(uint64_t value)
{
    uint32_t high = __reduce_max_sync(WHOLE_WARP, (uint32_t)(value >> 32));
    uint32_t low = __reduce_max_sync(WHOLE_WARP, value >> 32 == high ? (uint32_t)value : 0u);
    return (uint64_t)high << 32 | low;
}

/* Where a running sum reaches a goal. */
struct crossing {
    int32_t index; /* the number of items if it never does */
    uint64_t rest; /* the goal, less all that comes before `index` */
};

/* In shared memory. */
struct block_scratch {
    uint64_t of_warp[MOST_BLOCK_THREADS / WARP_LANES];
    crossing found;
};

/* Takes each warp's value from its last lane, and gives lane i that of warp i, or 0. */
static __device__ __forceinline__ uint64_t exchange_among_warps(block_scratch &scratch, uint64_t value)
{
    __syncthreads();
    if (lane_index() == WARP_LANES - 1)
        scratch.of_warp[warp_index()] = value;
    __syncthreads();
    return lane_index() < warp_count() ? scratch.of_warp[lane_index()] : 0;
}

template <typename Reduce>
static __device__ __forceinline__ uint64_t block_reduce(block_scratch &scratch, uint64_t value, Reduce over_warp)
{
    value = over_warp(value);
    if (warp_count() > 1)
        return over_warp(exchange_among_warps(scratch, value));
    __syncthreads();
    return value;
}

static __device__ __forceinline__ uint64_t block_sum(block_scratch &scratch, uint64_t value)
{
    return block_reduce(scratch, value, [](uint64_t part) { return warp_sum(part); });
}

static __device__ __forceinline__ uint64_t block_max(block_scratch &scratch, uint64_t value)
{
    return block_reduce(scratch, value, [](uint64_t part) { return warp_max(part); });
}

/* The first of `count` items at which the running sum of `amount(i)` reaches `goal_for(total)`, which is at least 1. */
template <typename Amount, typename Goal>
static __device__ __forceinline__ crossing find_crossing(block_scratch &scratch, int32_t count, Amount amount,
                                                         Goal goal_for)
{
    int32_t share = (count + blockDim.x - 1) / blockDim.x;
    int32_t index = threadIdx.x * share, end = min(index + share, count);
    uint64_t own = 0;
#pragma unroll 2
    for (int32_t i = index; i < end; i++)
        own += amount(i);

    uint64_t running = own;
#pragma unroll
    for (int32_t distance = 1; distance < WARP_LANES; distance *= 2) {
        uint64_t earlier = __shfl_up_sync(WHOLE_WARP, running, distance);
        running += lane_index() >= distance ? earlier : 0;
    }
    uint64_t of_warp = exchange_among_warps(scratch, running);
    uint64_t total = warp_count() > 1 ? warp_sum(of_warp) : scratch.of_warp[0];
    if (warp_index() > 0)
        running += warp_sum(lane_index() < warp_index() ? of_warp : 0);

    uint64_t goal = goal_for(total), before = running - own;
    if (before < goal && goal <= running) {
        uint64_t rest = goal - before;
        for (uint64_t next; (next = amount(index)) < rest; index++)
            rest -= next;
        scratch.found = {index, rest};
    }
    if (threadIdx.x == 0 && total < goal)
        scratch.found = {count, 0};
    __syncthreads();
    return scratch.found;
}

template <typename Amount>
static __device__ __forceinline__ crossing find_goal(block_scratch &scratch, int32_t count, Amount amount,
                                                     uint64_t goal)
{
    return find_crossing(scratch, count, amount, [=](uint64_t) { return goal; });
}
