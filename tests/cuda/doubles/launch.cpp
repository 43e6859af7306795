/* Kernel launches, and the limits on them. */
#include "cuda/doubles/launch.h"

#include <sys/mman.h>

#include "cuda/doubles/runtime.h"
#include "cuda/emulator/shared.h"

/* Whether a live allocation starts there. Only a sanitizer's runtime defines it. */
extern "C" __attribute__((weak)) int __sanitizer_get_ownership(const volatile void *address);

namespace doubles
{

namespace
{

bool fits(dim3 size, dim3 most)
{
    return size.x && size.y && size.z && size.x <= most.x && size.y <= most.y && size.z <= most.z;
}

size_t dynamic_shared_limit(const void *kernel)
{
    auto raised = device().allowed_dynamic_shared.find(kernel);
    if (raised != device().allowed_dynamic_shared.end())
        return raised->second;
    return DEFAULT_SHARED_BYTES - emulator::describe_kernel(kernel).own_shared_bytes;
}

/* A number can hardly be mistaken for a pointer: it would have to lie in a mapping, and above 2^46, where Linux puts
 * those of a position-independent program. */
bool is_host_pointer(uintptr_t word)
{
    unsigned char resident;
    void *page = (void *)(word & ~(uintptr_t)4095); // NOLINT(performance-no-int-to-ptr)
    return word >> 46 == 1 && mincore(page, 1, &resident) == 0;
}

/* Two 32-bit counts side by side fall inside a vast mapping, our arena or a sanitizer's, when the second, a vocabulary
 * of 32,600 say, happens to be the upper half of its address. But a sanitizer's heap starts at such round addresses. */
bool may_be_two_counts(uintptr_t word)
{
    const void *address = (const void *)word; // NOLINT(performance-no-int-to-ptr)
    return (uint32_t)word < 1 << 18 && !(__sanitizer_get_ownership && __sanitizer_get_ownership(address));
}

std::string bad_pointer_among(const std::vector<uintptr_t> &words)
{
    for (uintptr_t word : words) {
        if (may_be_two_counts(word))
            continue;
        Space space = space_of((const void *)word, 0); // NOLINT(performance-no-int-to-ptr)
        if (space == Space::INVALID)
            return "an argument points at freed memory, or outside its allocation";
        if (space == Space::PAGEABLE && is_host_pointer(word))
            return "an argument is a host pointer";
    }
    return "";
}

/* Pointers are checked now and not at the launch, because a graph may outlive the memory that it names. */
void execute(const emulator::Launch &launch, const std::vector<uintptr_t> &words)
{
    Device &d = device();
    const std::string &name = emulator::describe_kernel(launch.kernel).name;
    if (++d.counts.launches == d.setup.failing_launch) {
        d.fault = cudaErrorLaunchFailure;
        return;
    }
    if (d.setup.skipped_kernel && name.find(d.setup.skipped_kernel) != std::string::npos)
        return;
    emulator::mma_is_wrong = d.setup.wrong_mma;
    std::string problem = bad_pointer_among(words);
    if (problem.empty())
        problem = emulator::run(launch);
    if (!problem.empty())
        d.fault = complain(cudaErrorIllegalAddress, name + ": " + problem);
}

} // namespace

cudaError_t enqueue_launch(const emulator::Launch &launch, const std::vector<uintptr_t> &words, cudaStream_t stream)
{
    Call call;
    if (call.status)
        return call.status;
    if (device().compute_capability() < 80)
        return fail(cudaErrorNoKernelImageForDevice);
    const std::string &name = emulator::describe_kernel(launch.kernel).name;
    if (!fits(launch.grid, {INT32_MAX, 65535, 65535}) || !fits(launch.block, {1024, 1024, 64}) ||
        launch.block.x * launch.block.y * launch.block.z > emulator::MAX_THREADS)
        return complain(cudaErrorInvalidConfiguration, name + ": the grid or the block is empty or too large");
    if (launch.dynamic_shared_bytes > dynamic_shared_limit(launch.kernel))
        return complain(cudaErrorInvalidValue, name + ": more dynamic shared memory than the kernel is allowed");
    return enqueue(stream, [launch, words] { execute(launch, words); });
}

} // namespace doubles

using namespace doubles;

cudaError_t cudaFuncSetAttribute(const void *func, cudaFuncAttribute attr, int value)
{
    Call call;
    if (call.status || attr == cudaFuncAttributePreferredSharedMemoryCarveout)
        return call.status;
    if (attr != cudaFuncAttributeMaxDynamicSharedMemorySize)
        return complain(cudaErrorInvalidValue, "the doubles lack function attribute " + std::to_string(attr));
    const emulator::Kernel &kernel = emulator::describe_kernel(func);
    if (value < 0 || value + kernel.own_shared_bytes > device().opt_in_shared_bytes())
        return complain(cudaErrorInvalidValue, kernel.name + ": more shared memory than the device has for a block");
    device().allowed_dynamic_shared[func] = value;
    return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attr, const void *func)
{
    Call call;
    if (call.status)
        return call.status;
    if (device().compute_capability() < 80)
        return fail(cudaErrorNoKernelImageForDevice);
    *attr = {};
    attr->maxThreadsPerBlock = emulator::MAX_THREADS;
    attr->sharedSizeBytes = emulator::describe_kernel(func).own_shared_bytes;
    attr->maxDynamicSharedSizeBytes = dynamic_shared_limit(func);
    attr->binaryVersion = attr->ptxVersion = device().compute_capability();
    return cudaSuccess;
}
