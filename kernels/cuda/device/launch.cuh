/* Kernel launches and dynamic shared memory without nvcc's own syntax, so that kernels stay plain C++. Another compiler
 * has to bring its own definitions, as tests/cuda does. */
#pragma once

#include <cuda_runtime_api.h>

/* Keeps a launch's arguments out of deduction: they convert to the kernel's parameter types as in any call. */
template <typename T> struct as_declared {
    using type = T;
};

/* Once, before a kernel takes more than 48 KiB of shared memory in all. */
template <typename... Parameters> cudaError_t allow_dynamic_shared(void (*kernel)(Parameters...), size_t bytes)
{
    return cudaFuncSetAttribute((const void *)kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, (int)bytes);
}

#ifdef __CUDACC__

/* The status covers the launch alone. A fault in the kernel shows at a later call. */
template <typename... Parameters>
cudaError_t launch(void (*kernel)(Parameters...), dim3 grid, dim3 block, size_t dynamic_shared_bytes,
                   cudaStream_t stream, typename as_declared<Parameters>::type... arguments)
{
    void *addresses[] = {(void *)&arguments..., nullptr};
    return cudaLaunchKernel((const void *)kernel, grid, block, addresses, dynamic_shared_bytes, stream);
}

/* The block's dynamic shared memory, aligned to 16 bytes. */
template <typename T> __device__ __forceinline__ T *dynamic_shared()
{
    extern __shared__ __align__(16) unsigned char dynamic_shared_bytes[];
    return reinterpret_cast<T *>(dynamic_shared_bytes);
}

#endif
