/* Twins of kernels/cuda/device/ptx.cuh. Each lane touches memory here, in the kernel's own code, where sanitizers see
 * it. */
#pragma once

#include "cuda/emulator/emulator.h"
#include "cuda/intrinsics.h"
#include "kernels/portable_math.h"

inline uint32_t pack_bf16x2(float low, float high)
{
    return (uint32_t)bfloat16_from_float(high) << 16 | bfloat16_from_float(low);
}

inline float flushed(float x)
{
    return fabsf(x) < 0x1p-126f ? copysignf(0.0f, x) : x;
}

inline float approximate_exp2(float x)
{
    return flushed(exp2f(x));
}

inline float approximate_inverse(float x)
{
    return flushed(1.0f / flushed(x));
}

inline void mma_m16n8k16_bf16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1)
{
    emulator::MmaFragments fragments = {{a[0], a[1], a[2], a[3]}, {b0, b1}, {c[0], c[1], c[2], c[3]}};
    emulator::warp_collective(emulator::mma, emulator::ALL_LANES, &fragments);
    memcpy(c, fragments.c, sizeof c);
}

inline void mma_m16n8k32_int8(int (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1)
{
    emulator::IntegerFragments fragments = {{a[0], a[1], a[2], a[3]}, {b0, b1}, {c[0], c[1], c[2], c[3]}};
    emulator::warp_collective(emulator::integer_mma, emulator::ALL_LANES, &fragments);
    memcpy(c, fragments.c, sizeof c);
}

inline void load_matrices(emulator::Collective operation, uint32_t (&fragment)[4], const void *row)
{
    emulator::require_shared_chunk(row, "ldmatrix");
    emulator::MatrixRow operand;
    operand.row = *static_cast<const uint4 *>(row);
    emulator::warp_collective(operation, emulator::ALL_LANES, &operand);
    memcpy(fragment, operand.fragment, sizeof fragment);
}

inline void ldmatrix_x4(uint32_t (&fragment)[4], const void *row)
{
    load_matrices(emulator::ldmatrix, fragment, row);
}

inline void ldmatrix_x4_trans(uint32_t (&fragment)[4], const void *row)
{
    load_matrices(emulator::ldmatrix_transposed, fragment, row);
}

/* A real copy may land at any time up to its wait, so the target holds poison for all of that time. */
inline void cp_async_16(void *shared, const void *global, bool wanted = true)
{
    emulator::require_shared_chunk(shared, "cp.async");
    emulator::start_copy({static_cast<uint4 *>(shared), wanted ? static_cast<const uint4 *>(global) : nullptr});
    *static_cast<uint4 *>(shared) = {~0u, ~0u, ~0u, ~0u};
}

inline void cp_async_commit()
{
    emulator::commit_copies();
}

template <int Pending> inline void cp_async_wait()
{
    for (emulator::Copy copy; (copy = emulator::next_due_copy(Pending)).target;)
        *copy.target = copy.source ? *copy.source : uint4{0, 0, 0, 0};
}
