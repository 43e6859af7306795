/* Turns the status of a CUDA call into a `struct error`. Compiles as C and as C++, where it also gives the project's C
 * headers their linkage: include it before them. */
#pragma once

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "base/error.h"
#include "kernels/backend.h"

/* `action` says what was being done: "allocating the KV cache". */
static inline bool cuda_ok(cudaError_t status, const char *action, struct error *error)
{
    if (status == cudaSuccess)
        return true;
    return fail_as(error, ERROR_SYSTEM, "CUDA failed while %s: %s (%s)", action, cudaGetErrorString(status),
                   cudaGetErrorName(status));
}

/* For clean-up, where a lost device fails every call and nothing more can be done about it. */
static inline void cuda_ignore(cudaError_t status)
{
    if (status != cudaSuccess)
        (void)cudaGetLastError();
}

#ifdef __cplusplus
}
#endif
