/* Device and pinned memory, and copies. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <vector>

#include "cuda/doubles/runtime.h"
#include "cuda/emulator/races.h"
#include "cuda/emulator/sanitizers.h"

namespace doubles
{

namespace
{

constexpr size_t ARENA_BYTES = (size_t)16 << 30, PAGE_BYTES = 4096, POISON_FILE_BYTES = 2 << 20;
constexpr size_t MARGIN_BYTES = 256; /* on each side of an allocation, which is then aligned to 256 bytes and no more */

void require(bool succeeded, const char *what)
{
    if (!succeeded) {
        perror(what);
        abort();
    }
}

/* Memory is private mappings of this file, so that a large KV pool is poisoned without being touched. */
int poison_file()
{
    static int file = [] {
        int created = memfd_create("poison", MFD_CLOEXEC);
        std::vector<unsigned char> bytes(POISON_FILE_BYTES, emulator::POISON);
        require(write(created, bytes.data(), bytes.size()) == (ssize_t)bytes.size(), "cuda doubles: memfd");
        return created;
    }();
    return file;
}

size_t footprint(size_t bytes)
{
    return (bytes + 2 * MARGIN_BYTES + PAGE_BYTES - 1) / PAGE_BYTES * PAGE_BYTES;
}

/* A range of addresses. A guarded one is shut by a protection key, or where there is none by mprotect, which is slow.
 */
class Arena
{
  public:
    std::map<unsigned char *, size_t> allocations;
    size_t used_bytes = 0;

    explicit Arena(bool guard) : guarded(guard), key(guard ? pkey_alloc(0, PKEY_DISABLE_ACCESS) : -1)
    {
        void *memory = mmap(nullptr, ARENA_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        require(memory != MAP_FAILED, "cuda doubles: mmap");
        range = {static_cast<unsigned char *>(memory), ARENA_BYTES};
        emulator::watch_for_races(range);
    }

    void *allocate(size_t bytes)
    {
        if (bytes >= ARENA_BYTES)
            return nullptr;
        size_t needed = footprint(bytes) + PAGE_BYTES; /* an unmapped page lies between neighbours */
        unsigned char *base = range.start;
        for (const auto &[start, length] : allocations) {
            if (base + needed <= start - MARGIN_BYTES)
                break;
            base = start - MARGIN_BYTES + footprint(length) + PAGE_BYTES;
        }
        if (!range.holds(base, needed))
            return nullptr;
        map_poison(base, footprint(bytes));
        unsigned char *start = base + MARGIN_BYTES;
        emulator::forbid_access(base, MARGIN_BYTES);
        emulator::forbid_access(start + bytes, footprint(bytes) - MARGIN_BYTES - bytes);
        allocations[start] = bytes;
        used_bytes += bytes;
        return start;
    }

    bool release(void *address)
    {
        auto entry = allocations.find(static_cast<unsigned char *>(address));
        if (entry == allocations.end())
            return false;
        auto [start, bytes] = *entry;
        unsigned char *base = start - MARGIN_BYTES;
        emulator::allow_access(base, MARGIN_BYTES);
        emulator::allow_access(start + bytes / 8 * 8, footprint(bytes) - MARGIN_BYTES - bytes / 8 * 8);
        require(mmap(base, footprint(bytes), PROT_NONE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1,
                     0) == base,
                "cuda doubles: mmap");
        used_bytes -= bytes;
        allocations.erase(entry);
        return true;
    }

    bool surrounds(const void *address) const
    {
        return range.holds(address, 1);
    }

    bool holds(const void *address, size_t bytes) const
    {
        auto after = allocations.upper_bound((unsigned char *)address);
        if (after == allocations.begin())
            return false;
        --after;
        return emulator::Range{after->first, after->second}.holds(address, bytes);
    }

    void set_open(bool open)
    {
        if (key >= 0) {
            pkey_set(key, open ? 0 : PKEY_DISABLE_ACCESS);
            return;
        }
        for (const auto &[start, bytes] : allocations)
            require(mprotect(start - MARGIN_BYTES, footprint(bytes), open ? PROT_READ | PROT_WRITE : PROT_NONE) == 0,
                    "cuda doubles: mprotect");
    }

    /* Reports each overrun once. */
    bool mend_margins()
    {
        bool overrun = false;
        for (const auto &[start, bytes] : allocations) {
            for (unsigned char *margin : {start - MARGIN_BYTES, start + bytes}) {
                if (!emulator::is_poison(margin, MARGIN_BYTES)) {
                    memset(margin, emulator::POISON, MARGIN_BYTES);
                    overrun = true;
                }
            }
        }
        return overrun;
    }

  private:
    bool guarded;
    int key;
    emulator::Range range;

    void map_poison(unsigned char *base, size_t bytes)
    {
        for (size_t done = 0; done < bytes; done += POISON_FILE_BYTES)
            require(mmap(base + done, std::min(bytes - done, POISON_FILE_BYTES),
                         guarded ? PROT_NONE : PROT_READ | PROT_WRITE, MAP_FIXED | MAP_PRIVATE | MAP_NORESERVE,
                         poison_file(), 0) != MAP_FAILED,
                    "cuda doubles: mmap");
        if (key >= 0)
            require(pkey_mprotect(base, bytes, PROT_READ | PROT_WRITE, key) == 0, "cuda doubles: pkey_mprotect");
    }
};

Arena &device_arena()
{
    static Arena &arena = *new Arena(true);
    return arena;
}

Arena &pinned_arena()
{
    static Arena &arena = *new Arena(false);
    return arena;
}

size_t free_bytes()
{
    return device().memory_bytes() - std::min(device().memory_bytes(), device_arena().used_bytes);
}

cudaError_t allocate(Arena &arena, void **pointer, size_t bytes, size_t most_bytes)
{
    if (cudaError_t error = forbid_during_capture("an allocation"))
        return error;
    void *memory = nullptr;
    if (bytes && (!count_allocation() || bytes > most_bytes || !(memory = arena.allocate(bytes))))
        return fail(cudaErrorMemoryAllocation);
    device().counts.live_objects += memory != nullptr;
    *pointer = memory;
    return cudaSuccess;
}

/* Memory is released even after a fault, so that tests can count what is left. */
cudaError_t release(Arena &arena, void *pointer)
{
    Call call;
    if (!pointer)
        return call.status;
    if (cudaError_t error = forbid_during_capture("freeing memory"))
        return error;
    cudaError_t status = finish_device();
    if (!arena.release(pointer))
        return complain(cudaErrorInvalidValue, "freeing what is not an allocation of this kind");
    device().counts.live_objects--;
    return status;
}

struct Transfer {
    unsigned char *target;
    size_t target_pitch;
    const unsigned char *source;
    size_t source_pitch, width, height;

    Space target_space() const
    {
        return space_of(target, target_pitch * (height - 1) + width);
    }

    Space source_space() const
    {
        return space_of(source, source_pitch * (height - 1) + width);
    }

    void operator()() const
    {
        if (target_space() == Space::INVALID || source_space() == Space::INVALID) {
            device().fault = complain(cudaErrorIllegalAddress, "a copy runs after its memory was freed");
            return;
        }
        for (size_t row = 0; row < height; row++)
            memcpy(target + row * target_pitch, source + row * source_pitch, width);
    }
};

/* Returns no later than the real call may: a copy from pageable memory only stages it, even in cudaMemcpy. */
cudaError_t copy(Transfer transfer, cudaMemcpyKind kind, cudaStream_t stream, bool asynchronous)
{
    Call call;
    if (call.status || !transfer.width || !transfer.height)
        return call.status;
    if (transfer.width > transfer.target_pitch || transfer.width > transfer.source_pitch)
        return complain(cudaErrorInvalidPitchValue, "a copy's rows are wider than their pitch");
    Space to = transfer.target_space(), from = transfer.source_space();
    if (!transfer.target || !transfer.source || to == Space::INVALID || from == Space::INVALID)
        return complain(cudaErrorInvalidValue, "a copy leaves its allocation");
    if (kind != cudaMemcpyDefault && kind != 2 * (from == Space::DEVICE) + (to == Space::DEVICE))
        return complain(cudaErrorInvalidValue, "a copy's direction does not match its pointers");
    if ((to == Space::PAGEABLE || from == Space::PAGEABLE) && is_capturing(stream))
        return forbid_during_capture("a copy of pageable memory");

    if (from == Space::PAGEABLE && to == Space::DEVICE) {
        auto staged = std::make_shared<std::vector<unsigned char>>(transfer.width * transfer.height);
        Transfer{staged->data(),        transfer.width, transfer.source,
                 transfer.source_pitch, transfer.width, transfer.height}();
        transfer.source = staged->data();
        transfer.source_pitch = transfer.width;
        return enqueue(stream, [transfer, staged] { transfer(); });
    }
    bool on_device = to == Space::DEVICE && from == Space::DEVICE;
    bool on_host = to != Space::DEVICE && from != Space::DEVICE;
    cudaError_t error = enqueue(stream, transfer);
    bool waits = asynchronous ? on_host && !is_capturing(stream) : !on_device;
    return !error && waits ? finish_stream(stream) : error;
}

Transfer flat(void *target, const void *source, size_t bytes)
{
    return {static_cast<unsigned char *>(target), bytes, static_cast<const unsigned char *>(source), bytes, bytes, 1};
}

} // namespace

Space space_of(const void *start, size_t bytes)
{
    if (device_arena().surrounds(start))
        return device_arena().holds(start, bytes) ? Space::DEVICE : Space::INVALID;
    if (pinned_arena().surrounds(start))
        return pinned_arena().holds(start, bytes) ? Space::PINNED : Space::INVALID;
    return Space::PAGEABLE;
}

bool is_overrun()
{
    return device_arena().mend_margins() || pinned_arena().mend_margins();
}

DeviceAccess::DeviceAccess()
{
    device_arena().set_open(true);
}

DeviceAccess::~DeviceAccess()
{
    device_arena().set_open(false);
}

} // namespace doubles

using namespace doubles;

cudaError_t cudaMemGetInfo(size_t *free, size_t *total)
{
    Call call;
    if (!call.status) {
        *free = free_bytes();
        *total = device().memory_bytes();
    }
    return call.status;
}

cudaError_t cudaMalloc(void **devPtr, size_t size)
{
    Call call;
    return call.status ? call.status : allocate(device_arena(), devPtr, size, free_bytes());
}

cudaError_t cudaMallocHost(void **ptr, size_t size)
{
    Call call;
    return call.status ? call.status : allocate(pinned_arena(), ptr, size, SIZE_MAX);
}

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned)
{
    return cudaMallocHost(pHost, size);
}

cudaError_t cudaHostGetDevicePointer(void **pDevice, void *pHost, unsigned flags)
{
    Call call;
    if (flags || space_of(pHost, 1) != Space::PINNED)
        return complain(cudaErrorInvalidValue, "only pinned memory has a device pointer");
    *pDevice = pHost;
    return call.status;
}

cudaError_t cudaFree(void *devPtr)
{
    return release(device_arena(), devPtr);
}

cudaError_t cudaFreeHost(void *ptr)
{
    return release(pinned_arena(), ptr);
}

cudaError_t cudaMemcpy(void *dst, const void *src, size_t count, cudaMemcpyKind kind)
{
    return copy(flat(dst, src, count), kind, nullptr, false);
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, cudaMemcpyKind kind, cudaStream_t stream)
{
    return copy(flat(dst, src, count), kind, stream, true);
}

cudaError_t cudaMemcpy2DAsync(void *dst, size_t dpitch, const void *src, size_t spitch, size_t width, size_t height,
                              cudaMemcpyKind kind, cudaStream_t stream)
{
    return copy(
        {static_cast<unsigned char *>(dst), dpitch, static_cast<const unsigned char *>(src), spitch, width, height},
        kind, stream, true);
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream)
{
    Call call;
    if (call.status || !count)
        return call.status;
    if (space_of(devPtr, count) != Space::DEVICE)
        return complain(cudaErrorInvalidValue, "a memset is not within a device allocation");
    return enqueue(stream, [=] { memset(devPtr, value, count); });
}

cudaError_t cudaMemset(void *devPtr, int value, size_t count)
{
    return cudaMemsetAsync(devPtr, value, count, nullptr);
}
