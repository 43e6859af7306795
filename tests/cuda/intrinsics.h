/* CUDA's intrinsics that concern one thread alone. Fast math and float atomics are missing on purpose. */
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

#include <type_traits>

#include "cuda/emulator/emulator.h"

template <typename To, typename From> inline To same_bits(From value)
{
    static_assert(sizeof(To) == sizeof(From));
    To result;
    memcpy(&result, &value, sizeof result);
    return result;
}

template <typename T> using if_integer = std::enable_if_t<std::is_integral_v<T>, T>;

// clang-format off
inline unsigned __float_as_uint(float x) { return same_bits<unsigned>(x); }
inline int __float_as_int(float x) { return same_bits<int>(x); }
inline float __uint_as_float(unsigned x) { return same_bits<float>(x); }
inline float __int_as_float(int x) { return same_bits<float>(x); }
inline long long __double_as_longlong(double x) { return same_bits<long long>(x); }
inline double __longlong_as_double(long long x) { return same_bits<double>(x); }

inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline float __frcp_rn(float x) { return 1.0f / x; }
inline float __fsqrt_rn(float x) { return sqrtf(x); }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return (uint64_t)a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return (__uint128_t)a * b >> 64; }

template <typename T> inline T __ldg(const T *address) { return *address; }
template <typename T> inline T __ldcg(const T *address) { return *address; }
template <typename T> inline T __ldcs(const T *address) { return *address; }
template <typename T> inline void __stcg(T *address, T value) { *address = value; }
template <typename T> inline void __stcs(T *address, T value) { *address = value; }

/* Blocks run one after another, and a fence alone orders nothing within one. */
inline void __threadfence() {}
inline void __threadfence_block() {}

inline float min(float a, float b) { return fminf(a, b); }
inline float max(float a, float b) { return fmaxf(a, b); }
// clang-format on

template <typename A, typename B, typename T = std::common_type_t<A, B>> inline if_integer<T> min(A a, B b)
{
    return (T)a < (T)b ? (T)a : (T)b;
}

template <typename A, typename B, typename T = std::common_type_t<A, B>> inline if_integer<T> max(A a, B b)
{
    return (T)a > (T)b ? (T)a : (T)b;
}

inline unsigned __brev(unsigned x)
{
    unsigned reversed = 0;
    for (int bit = 0; bit < 32; bit++)
        reversed |= (x >> bit & 1) << (31 - bit);
    return reversed;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector)
{
    uint64_t bytes = (uint64_t)high << 32 | low;
    unsigned result = 0;
    for (int byte = 0; byte < 4; byte++)
        result |= (unsigned)(bytes >> 8 * (selector >> 4 * byte & 7) & 0xff) << 8 * byte;
    return result;
}

inline int __dp4a(int a, int b, int sum)
{
    for (int shift = 0; shift < 32; shift += 8)
        sum += (int8_t)(a >> shift) * (int8_t)(b >> shift);
    return sum;
}

/* Fibers never interrupt each other. The accesses are marked atomic, and relaxed, for ThreadSanitizer alone. */
#define DEFINE_ATOMIC(name, result)                                                                                    \
    template <typename T> inline T name(T *address, if_integer<T> value)                                               \
    {                                                                                                                  \
        emulator::note_atomic(address, sizeof(T));                                                                     \
        T old = __atomic_load_n(address, __ATOMIC_RELAXED);                                                            \
        __atomic_store_n(address, (T)(result), __ATOMIC_RELAXED);                                                      \
        return old;                                                                                                    \
    }

DEFINE_ATOMIC(atomicAdd, (uint64_t)old + (uint64_t)value)
DEFINE_ATOMIC(atomicSub, (uint64_t)old - (uint64_t)value)
DEFINE_ATOMIC(atomicMin, min(old, value))
DEFINE_ATOMIC(atomicMax, max(old, value))
DEFINE_ATOMIC(atomicAnd, (old & value))
DEFINE_ATOMIC(atomicOr, old | value)
DEFINE_ATOMIC(atomicXor, old ^ value)
DEFINE_ATOMIC(atomicExch, value)
DEFINE_ATOMIC(atomicInc, old >= value ? 0 : old + 1)

template <typename T> inline T atomicCAS(T *address, if_integer<T> expected, if_integer<T> value)
{
    emulator::note_atomic(address, sizeof(T));
    __atomic_compare_exchange_n(address, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    return expected;
}
