#include "kernels/cuda/device/gpu.h"

#include <stdio.h>

enum { OLDEST_ARCHITECTURE = 80 }; /* bfloat16 tensor cores and cp.async */

static bool explain_driver(struct error *error)
{
    int driver = 0;
    if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0)
        return fail_as(error, ERROR_SYSTEM, "no NVIDIA driver is installed");
    return fail_as(error, ERROR_SYSTEM, "the NVIDIA driver is too old: it supports CUDA %d.%d, and this build needs %d",
                   driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
}

static bool find_device(int32_t index, struct error *error)
{
    int count = 0;
    cudaError_t status = cudaGetDeviceCount(&count);
    if (status == cudaErrorInsufficientDriver)
        return explain_driver(error);
    if (status == cudaErrorStubLibrary)
        return fail_as(error, ERROR_SYSTEM, "no NVIDIA driver is installed: libcuda is the toolkit's stub");
    if (status == cudaErrorNoDevice || (status == cudaSuccess && count == 0))
        return fail_as(error, ERROR_SYSTEM, "the NVIDIA driver sees no GPU");
    return cuda_ok(status, "looking for a GPU", error) &&
           (index < count ||
            fail_as(error, ERROR_SYSTEM, "there is no GPU %d: the NVIDIA driver sees %d, from 0", index, count));
}

bool gpu_open(struct gpu *gpu, int32_t index, struct error *error)
{
    *gpu = (struct gpu){.index = index};
    struct cudaDeviceProp properties;
    if (!find_device(index, error) ||
        !cuda_ok(cudaGetDeviceProperties(&properties, index), "reading the GPU's properties", error))
        return false;
    snprintf(gpu->name, sizeof gpu->name, "%.63s", properties.name);
    gpu->architecture = 10 * properties.major + properties.minor;
    gpu->n_multiprocessors = properties.multiProcessorCount;
    gpu->shared_bytes = (int32_t)properties.sharedMemPerBlockOptin;
    if (gpu->architecture < OLDEST_ARCHITECTURE)
        return fail_as(error, ERROR_SYSTEM, "%s is too old: it has compute capability %d.%d, and %d.0 is needed",
                       gpu->name, properties.major, properties.minor, OLDEST_ARCHITECTURE / 10);
    return gpu_enter(gpu, error) &&
           cuda_ok(cudaRuntimeGetVersion(&gpu->runtime_version), "reading its version", error) &&
           cuda_ok(cudaMemGetInfo(&gpu->free_bytes_at_open, &gpu->total_bytes), "measuring free memory", error) &&
           cuda_ok(cudaStreamCreateWithFlags(&gpu->stream, cudaStreamNonBlocking), "creating a stream", error);
}

void gpu_close(struct gpu *gpu)
{
    if (gpu->stream)
        cuda_ignore(cudaStreamDestroy(gpu->stream));
    gpu->stream = NULL;
}

bool gpu_enter(const struct gpu *gpu, struct error *error)
{
    return cuda_ok(cudaSetDevice(gpu->index), "selecting the GPU", error);
}

bool gpu_wait(const struct gpu *gpu, const char *action, struct error *error)
{
    return cuda_ok(cudaStreamSynchronize(gpu->stream), action, error);
}

bool gpu_free_bytes(size_t *bytes, struct error *error)
{
    size_t total;
    return cuda_ok(cudaMemGetInfo(bytes, &total), "measuring free memory", error);
}

void *gpu_allocate(const struct gpu *gpu, size_t bytes, const char *purpose, struct error *error)
{
    void *memory = NULL;
    size_t free_bytes;
    cudaError_t status = cudaMalloc(&memory, bytes);
    if (status != cudaErrorMemoryAllocation)
        return cuda_ok(status, "allocating memory", error) ? memory : NULL;
    cuda_ignore(status);
    if (gpu_free_bytes(&free_bytes, error))
        fail_as(error, ERROR_SYSTEM,
                "%s has too little memory for %s: %.1f MiB more are needed, and %.1f of %.0f are free", gpu->name,
                purpose, in_mebibytes(bytes), in_mebibytes(free_bytes), in_mebibytes(gpu->total_bytes));
    return NULL;
}

void *gpu_allocate_pinned(size_t bytes, struct error *error)
{
    void *memory = NULL;
    return cuda_ok(cudaMallocHost(&memory, bytes), "allocating pinned host memory", error) ? memory : NULL;
}

void gpu_release(void *memory)
{
    if (memory)
        cuda_ignore(cudaFree(memory));
}

void gpu_release_pinned(void *memory)
{
    if (memory)
        cuda_ignore(cudaFreeHost(memory));
}

bool gpu_download(const struct gpu *gpu, void *host, const void *device, size_t bytes, struct error *error)
{
    const char *action = "copying results to the host";
    return cuda_ok(cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, gpu->stream), action, error) &&
           gpu_wait(gpu, action, error);
}
