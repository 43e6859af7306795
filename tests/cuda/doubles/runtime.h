/* What the doubles share. Each entry point holds a `Call` while it runs. */
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "cuda/doubles.h"

namespace doubles
{

constexpr int N_MULTIPROCESSORS = 4;
constexpr size_t DEFAULT_SHARED_BYTES = 48 << 10;

struct Device {
    std::mutex lock;
    doubles_setup setup = {};
    doubles_counts counts = {};
    cudaError_t fault = cudaSuccess; /* once set, every call fails with it */
    std::string complaint;
    std::map<const void *, size_t> allowed_dynamic_shared; /* by kernel */

    int compute_capability() const;
    size_t memory_bytes() const;
    size_t opt_in_shared_bytes() const;
};

Device &device();

class Call
{
  public:
    Call();
    /* What every call fails with at present, if anything. */
    cudaError_t status;

  private:
    std::lock_guard<std::mutex> guard;
};

/* Both note the error for cudaGetLastError, and return it. A complaint is for a rule that the caller broke. */
cudaError_t fail(cudaError_t error);
cudaError_t complain(cudaError_t error, const std::string &text);

/* Counts an allocation of any kind. False if it is the one to fail. */
bool count_allocation();

/* The live objects of one type, so that a stale or foreign handle is refused and not followed. */
template <typename Object> class Handles
{
  public:
    /* NULL if this allocation is to fail. */
    static Object *create()
    {
        if (!count_allocation())
            return nullptr;
        auto object = std::make_shared<Object>();
        all()[object.get()] = object;
        device().counts.live_objects++;
        return object.get();
    }

    static std::shared_ptr<Object> find(const void *handle)
    {
        auto entry = all().find(handle);
        return entry == all().end() ? nullptr : entry->second;
    }

    static bool destroy(const void *handle)
    {
        bool known = all().erase(handle);
        device().counts.live_objects -= known;
        return known;
    }

    static std::map<const void *, std::shared_ptr<Object>> &all()
    {
        static auto &objects = *new std::map<const void *, std::shared_ptr<Object>>;
        return objects;
    }
};

/* streams.cpp */

using Work = std::function<void()>;
cudaError_t enqueue(cudaStream_t handle, const Work &work);
bool is_capturing(cudaStream_t handle);
/* For the calls that would not be recorded: fails, and spoils the capture, if one is under way. */
cudaError_t forbid_during_capture(const char *call);
cudaError_t finish_stream(cudaStream_t handle);
cudaError_t finish_device();
void discard_queued_work();

/* memory.cpp */

enum class Space { PAGEABLE, PINNED, DEVICE, INVALID };
/* INVALID for a range that is freed or leaves its allocation. */
Space space_of(const void *start, size_t bytes);
bool is_overrun();

/* Device memory can be touched only while one of these lives. */
struct DeviceAccess {
    DeviceAccess();
    ~DeviceAccess();
};

} // namespace doubles
