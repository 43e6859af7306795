/* CUDA's barriers and warp-wide intrinsics. As on a GPU, only the barriers order memory. */
#pragma once

#include "cuda/emulator/emulator.h"
#include "cuda/intrinsics.h"

inline int __syncthreads_count(int predicate, int line = __builtin_LINE())
{
    return emulator::block_barrier(predicate != 0, line);
}

inline void __syncthreads(int line = __builtin_LINE())
{
    emulator::block_barrier(false, line);
}

inline int __syncthreads_or(int predicate, int line = __builtin_LINE())
{
    return __syncthreads_count(predicate, line) != 0;
}

inline int __syncthreads_and(int predicate, int line = __builtin_LINE())
{
    return __syncthreads_count(!predicate, line) == 0;
}

inline void __syncwarp(unsigned mask = emulator::ALL_LANES)
{
    emulator::warp_barrier(mask);
}

template <typename T> inline T exchange_in_warp(emulator::Collective operation, unsigned mask, T value, int source = 0)
{
    static_assert(std::is_arithmetic_v<T> && sizeof(T) <= sizeof(uint64_t));
    emulator::Exchange exchange = {0, 0, source};
    memcpy(&exchange.given, &value, sizeof value);
    emulator::warp_collective(operation, mask, &exchange);
    memcpy(&value, &exchange.taken, sizeof value);
    return value;
}

template <typename T> inline T __shfl_sync(unsigned mask, T value, int source, int width = emulator::WARP_LANES)
{
    return exchange_in_warp(emulator::shuffle, mask, value, (emulator::lane & -width) | (source & (width - 1)));
}

template <typename T> inline T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = emulator::WARP_LANES)
{
    int lane = emulator::lane;
    return exchange_in_warp(emulator::shuffle, mask, value, (lane & (width - 1)) >= (int)delta ? lane - delta : lane);
}

template <typename T>
inline T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = emulator::WARP_LANES)
{
    int lane = emulator::lane;
    bool inside = (lane & (width - 1)) + (int)delta < width;
    return exchange_in_warp(emulator::shuffle, mask, value, inside ? lane + delta : lane);
}

template <typename T> inline T __shfl_xor_sync(unsigned mask, T value, int flipped, int width = emulator::WARP_LANES)
{
    int lane = emulator::lane, source = lane ^ flipped;
    return exchange_in_warp(emulator::shuffle, mask, value, source <= (lane | (width - 1)) ? source : lane);
}

inline unsigned __ballot_sync(unsigned mask, int predicate)
{
    return exchange_in_warp(emulator::ballot, mask, (unsigned)predicate);
}

inline int __any_sync(unsigned mask, int predicate)
{
    return __ballot_sync(mask, predicate) != 0;
}

inline int __all_sync(unsigned mask, int predicate)
{
    return __ballot_sync(mask, !predicate) == 0;
}

template <typename T> inline unsigned __match_any_sync(unsigned mask, T value)
{
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof value);
    return exchange_in_warp(emulator::match_any, mask, bits);
}

/* Both signed and unsigned 32-bit values keep their order as int64_t. */
#define DEFINE_REDUCTION(operation)                                                                                    \
    template <typename T> inline if_integer<T> __reduce_##operation##_sync(unsigned mask, T value)                     \
    {                                                                                                                  \
        static_assert(sizeof value == sizeof(int));                                                                    \
        return (T)exchange_in_warp(emulator::reduce_##operation, mask, (int64_t)value);                                \
    }

DEFINE_REDUCTION(add)
DEFINE_REDUCTION(min)
DEFINE_REDUCTION(max)
DEFINE_REDUCTION(and)
DEFINE_REDUCTION(or)
DEFINE_REDUCTION(xor)
