/* Included ahead of every .cu file that g++ compiles: the part of CUDA C++ that our kernels may use. */
#pragma once

/* The tag marks the variable's symbol, by which emulator/shared.cpp finds and poisons it. */
#define __shared__ static __attribute__((abi_tag("shared")))
#define __launch_bounds__(...)

#include <cuda_runtime_api.h>
#include <vector_functions.h>

#include "cuda/collectives.h"
#include "cuda/doubles/launch.h"
#include "cuda/intrinsics.h"
#include "cuda/ptx.h"
#include "kernels/cuda/device/launch.cuh"

using emulator::blockDim;
using emulator::blockIdx;
using emulator::gridDim;
using emulator::threadIdx;
constexpr int warpSize = emulator::WARP_LANES;

template <typename T> T *dynamic_shared()
{
    return static_cast<T *>(emulator::dynamic_shared_memory());
}

/* Any aligned word of an argument may be a pointer. Padding is cleared first, as it may hold part of a stale one. */
template <typename T> void collect_words(T argument, std::vector<uintptr_t> &words)
{
    static_assert(std::is_trivially_copyable_v<T>, "kernel arguments are copied as bytes");
    if constexpr (alignof(T) >= alignof(void *)) {
#if __has_builtin(__builtin_clear_padding)
        __builtin_clear_padding(&argument);
#endif
        words.resize(words.size() + sizeof argument / sizeof(uintptr_t));
        memcpy(words.data() + words.size() - sizeof argument / sizeof(uintptr_t), &argument, sizeof argument);
    }
}

template <typename... Parameters>
cudaError_t launch(void (*kernel)(Parameters...), dim3 grid, dim3 block, size_t dynamic_shared_bytes,
                   cudaStream_t stream, typename as_declared<Parameters>::type... arguments)
{
    static_assert((sizeof(Parameters) + ... + 0) <= 4096, "a kernel takes at most 4 KiB of arguments");
    std::vector<uintptr_t> words;
    (collect_words(arguments, words), ...);
    emulator::Launch work = {(const void *)kernel, grid, block, dynamic_shared_bytes, [=] { kernel(arguments...); }};
    return doubles::enqueue_launch(work, words, stream);
}
