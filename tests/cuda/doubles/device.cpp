/* The device's description, its errors, and the tests' controls. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include <utility>

#include "cuda/doubles/runtime.h"
#include "cuda/emulator/emulator.h"

namespace doubles
{

namespace
{

thread_local cudaError_t last_error;

void set_field(doubles_setup &setup, const std::string &name, const char *value)
{
    const std::map<std::string, int64_t *> numbers = {
        {"no_driver", &setup.no_driver},
        {"no_device", &setup.no_device},
        {"compute_capability", &setup.compute_capability},
        {"memory_mib", &setup.memory_mib},
        {"failing_allocation", &setup.failing_allocation},
        {"failing_launch", &setup.failing_launch},
        {"failing_sync", &setup.failing_sync},
        {"failing_graph_launch", &setup.failing_graph_launch},
        {"wrong_mma", &setup.wrong_mma},
        {"matmul", &setup.matmul},
        {"seed", &setup.seed},
        {"report", &setup.report},
    };
    if (name == "fault_file") {
        setup.fault_file = value;
    } else if (name == "skipped_kernel") {
        setup.skipped_kernel = value;
    } else if (!numbers.count(name) || sscanf(value, "%" SCNd64, numbers.at(name)) != 1) {
        fprintf(stderr, "cuda doubles: TOMBOLA_DOUBLES has a bad field: %s\n", name.c_str());
        abort();
    }
}

void print_counts()
{
    const doubles_counts &n = device().counts;
    fprintf(stderr,
            "cuda doubles: launches=%" PRId64 " matmuls=%" PRId64 " captures=%" PRId64 " graph_launches=%" PRId64
            " syncs=%" PRId64 " allocations=%" PRId64 " live_objects=%" PRId64 " complaints=%" PRId64 "\n",
            n.launches, n.matmuls, n.captures, n.graph_launches, n.syncs, n.allocations, n.live_objects, n.complaints);
}

Device *device_from_environment()
{
    static char text[4096]; /* the setup's strings point into it */
    const char *variable = getenv("TOMBOLA_DOUBLES");
    snprintf(text, sizeof text, "%s", variable ? variable : "");
    auto *fresh = new Device;
    for (char *rest = text[0] ? text : nullptr; rest;) {
        char *value = strsep(&rest, ","), *name = strsep(&value, "=");
        set_field(fresh->setup, name, value ? value : "");
    }
    emulator::reseed(fresh->setup.seed);
    if (fresh->setup.report)
        atexit(print_counts);
    return fresh;
}

struct ErrorText {
    const char *name, *description;
};

ErrorText text_of(cudaError_t error)
{
#define TEXT(name, description)                                                                                        \
    case name:                                                                                                         \
        return                                                                                                         \
        {                                                                                                              \
#name, description                                                                                         \
        }
    switch (error) {
        TEXT(cudaSuccess, "no error");
        TEXT(cudaErrorInvalidValue, "invalid argument");
        TEXT(cudaErrorMemoryAllocation, "out of memory");
        TEXT(cudaErrorInvalidConfiguration, "invalid configuration argument");
        TEXT(cudaErrorInsufficientDriver, "CUDA driver version is insufficient for CUDA runtime version");
        TEXT(cudaErrorNoDevice, "no CUDA-capable device is detected");
        TEXT(cudaErrorInvalidDevice, "invalid device ordinal");
        TEXT(cudaErrorNoKernelImageForDevice, "no kernel image is available for execution on the device");
        TEXT(cudaErrorInvalidResourceHandle, "invalid resource handle");
        TEXT(cudaErrorIllegalAddress, "an illegal memory access was encountered");
        TEXT(cudaErrorLaunchFailure, "unspecified launch failure");
        TEXT(cudaErrorStreamCaptureUnsupported, "operation not permitted when stream is capturing");
        TEXT(cudaErrorStreamCaptureInvalidated, "operation failed due to a previous error during capture");
    default:
        return {"cudaErrorUnknown", "unknown error"};
    }
}

cudaError_t check_ordinal(const Call &call, int ordinal)
{
    return call.status ? call.status : ordinal != 0 ? fail(cudaErrorInvalidDevice) : cudaSuccess;
}

} // namespace

Device &device()
{
    static Device &only = *device_from_environment();
    return only;
}

int Device::compute_capability() const
{
    return setup.compute_capability ? setup.compute_capability : 90;
}

size_t Device::memory_bytes() const
{
    return (size_t)(setup.memory_mib ? setup.memory_mib : 256) << 20;
}

size_t Device::opt_in_shared_bytes() const
{
    int sm = compute_capability();
    return (size_t)(sm < 80 ? 64 : sm == 80 || sm == 87 ? 163 : sm >= 90 && sm < 120 ? 227 : 99) << 10;
}

Call::Call() : guard(device().lock)
{
    const Device &d = device();
    status = d.setup.no_driver ? cudaErrorInsufficientDriver : d.setup.no_device ? cudaErrorNoDevice : d.fault;
    fail(status);
}

cudaError_t fail(cudaError_t error)
{
    if (error)
        last_error = error;
    return error;
}

cudaError_t complain(cudaError_t error, const std::string &text)
{
    fprintf(stderr, "cuda doubles: %s\n", text.c_str());
    device().complaint = text;
    device().counts.complaints++;
    return fail(error);
}

bool count_allocation()
{
    return ++device().counts.allocations != device().setup.failing_allocation;
}

} // namespace doubles

using namespace doubles;

void doubles_reset(const doubles_setup *setup)
{
    Call call;
    Device &d = device();
    discard_queued_work();
    d.setup = setup ? *setup : doubles_setup{};
    int64_t live_objects = d.counts.live_objects;
    d.counts = {};
    d.counts.live_objects = live_objects;
    d.fault = last_error = cudaSuccess;
    d.complaint.clear();
    d.allowed_dynamic_shared.clear();
    emulator::reseed(d.setup.seed);
}

void doubles_shuffle(uint64_t seed)
{
    Call call;
    emulator::reseed(seed);
}

doubles_counts doubles_count()
{
    Call call;
    return device().counts;
}

const char *doubles_last_complaint()
{
    return device().complaint.c_str();
}

cudaError_t cudaGetLastError()
{
    Call call;
    return std::exchange(last_error, cudaSuccess);
}

cudaError_t cudaPeekAtLastError()
{
    Call call;
    return last_error;
}

const char *cudaGetErrorName(cudaError_t error)
{
    return text_of(error).name;
}

const char *cudaGetErrorString(cudaError_t error)
{
    return text_of(error).description;
}

cudaError_t cudaDriverGetVersion(int *driverVersion)
{
    *driverVersion = device().setup.no_driver ? 0 : CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int *runtimeVersion)
{
    *runtimeVersion = CUDART_VERSION;
    return cudaSuccess;
}

/* Like the real one, it leaves the count untouched when it fails. */
cudaError_t cudaGetDeviceCount(int *count)
{
    Call call;
    if (!call.status)
        *count = 1;
    return call.status;
}

cudaError_t cudaGetDevice(int *device)
{
    *device = 0;
    return Call().status;
}

cudaError_t cudaSetDevice(int device)
{
    return check_ordinal(Call(), device);
}

cudaError_t cudaSetDeviceFlags(unsigned flags)
{
    Call call;
    return flags & ~cudaDeviceMask ? complain(cudaErrorInvalidValue, "unknown device flags") : call.status;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *prop, int device)
{
    Call call;
    if (cudaError_t error = check_ordinal(call, device))
        return error;
    const Device &emulated = doubles::device();
    *prop = {};
    snprintf(prop->name, sizeof prop->name, "Emulated device");
    prop->major = emulated.compute_capability() / 10;
    prop->minor = emulated.compute_capability() % 10;
    prop->totalGlobalMem = emulated.memory_bytes();
    prop->multiProcessorCount = N_MULTIPROCESSORS;
    prop->warpSize = emulator::WARP_LANES;
    prop->maxThreadsPerBlock = emulator::MAX_THREADS;
    prop->maxThreadsPerMultiProcessor = 2 * emulator::MAX_THREADS;
    prop->sharedMemPerBlock = DEFAULT_SHARED_BYTES;
    prop->sharedMemPerBlockOptin = emulated.opt_in_shared_bytes();
    prop->sharedMemPerMultiprocessor = prop->sharedMemPerBlockOptin + 1024;
    prop->unifiedAddressing = prop->canMapHostMemory = 1;
    return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attr, int device)
{
    cudaDeviceProp prop;
    if (cudaError_t error = cudaGetDeviceProperties(&prop, device))
        return error;
    const std::map<cudaDeviceAttr, size_t> known = {
        {cudaDevAttrComputeCapabilityMajor, prop.major},
        {cudaDevAttrComputeCapabilityMinor, prop.minor},
        {cudaDevAttrMultiProcessorCount, prop.multiProcessorCount},
        {cudaDevAttrWarpSize, prop.warpSize},
        {cudaDevAttrMaxThreadsPerBlock, prop.maxThreadsPerBlock},
        {cudaDevAttrMaxSharedMemoryPerBlock, prop.sharedMemPerBlock},
        {cudaDevAttrMaxSharedMemoryPerBlockOptin, prop.sharedMemPerBlockOptin},
        {cudaDevAttrMaxSharedMemoryPerMultiprocessor, prop.sharedMemPerMultiprocessor},
    };
    Call call;
    if (!known.count(attr))
        return complain(cudaErrorInvalidValue, "the doubles lack device attribute " + std::to_string(attr));
    *value = known.at(attr);
    return cudaSuccess;
}
