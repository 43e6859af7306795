/* All of the inline PTX, one function an instruction, for sm_80 and later. Another compiler has to bring its own
 * definitions, as tests/cuda does.
 *
 * In the layouts below, group = lane / 4 and pair = 2 * (lane % 4). A 32-bit register holds two bfloat16 neighbours,
 * the lower index in its low half. */
#pragma once

#include <stdint.h>

#ifdef __CUDACC__

__device__ __forceinline__ uint32_t shared_address(const void *pointer)
{
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

/* Rounds both to nearest, ties to even. */
__device__ __forceinline__ uint32_t pack_bf16x2(float low, float high)
{
    uint32_t packed;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(packed) : "f"(high), "f"(low));
    return packed;
}

/* These two are within 2 ulp, exact at powers of two, and give 0 for what would be subnormal. */
__device__ __forceinline__ float approximate_exp2(float x)
{
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
    return power;
}

__device__ __forceinline__ float approximate_inverse(float x)
{
    float inverse;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(x));
    return inverse;
}

/* The whole warp computes C[16][8] += A[16][16] × B[16][8].
 *   a[0] = A[group][pair, +1]       a[1] = A[group + 8][pair, +1]
 *   a[2] = A[group][pair + 8, +9]   a[3] = A[group + 8][pair + 8, +9]
 *   b0 = B[pair, +1][group]         b1 = B[pair + 8, +9][group]
 *   c[0, 1] = C[group][pair, +1]    c[2, 3] = C[group + 8][pair, +1] */
__device__ __forceinline__ void mma_m16n8k16_bf16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1)
{
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

/* The same for C[16][8] += A[16][32] × B[32][8], in signed bytes. With quad = 4 * (lane % 4):
 *   a[0] = A[group][quad, ..+3]        a[1] = A[group + 8][quad, ..+3]
 *   a[2] = A[group][quad + 16, ..+19]  a[3] = A[group + 8][quad + 16, ..+19]
 *   b0 = B[quad, ..+3][group]          b1 = B[quad + 16, ..+19][group] */
__device__ __forceinline__ void mma_m16n8k32_int8(int (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1)
{
    asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

/* The whole warp loads 8 × 8 matrices of 16-bit elements. Lane 8 * m + r points at row r of matrix m: 16 aligned bytes
 * of shared memory. Then fragment[m] = M[group][pair, +1], or with `_trans`, M[pair, +1][group]. */
__device__ __forceinline__ void ldmatrix_x4(uint32_t (&fragment)[4], const void *row)
{
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(fragment[0]), "=r"(fragment[1]), "=r"(fragment[2]), "=r"(fragment[3])
                 : "r"(shared_address(row))
                 : "memory");
}

__device__ __forceinline__ void ldmatrix_x4_trans(uint32_t (&fragment)[4], const void *row)
{
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(fragment[0]), "=r"(fragment[1]), "=r"(fragment[2]), "=r"(fragment[3])
                 : "r"(shared_address(row))
                 : "memory");
}

/* Starts a copy of 16 aligned bytes past L1; without `wanted` it reads nothing and writes zeros. The bytes are there
 * for this thread after cp_async_wait, and for other threads after a barrier that follows it. */
__device__ __forceinline__ void cp_async_16(void *shared, const void *global, bool wanted = true)
{
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared)),
                 "l"(__cvta_generic_to_global(global)), "r"(wanted ? 16 : 0)
                 : "memory");
}

/* Closes this thread's current group of copies, even an empty one. */
__device__ __forceinline__ void cp_async_commit()
{
    asm volatile("cp.async.commit_group;" ::: "memory");
}

/* Waits for all of this thread's groups but the newest `Pending`. */
template <int Pending> __device__ __forceinline__ void cp_async_wait()
{
    asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

#endif
