/* What the sanitizers have to be told. The harness itself is compiled without them, so that they check kernels and not
 * the scheduler, and the build says which one is present. */
#pragma once

#include <stddef.h>

#ifdef WITH_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>
#endif
#ifdef WITH_THREAD_SANITIZER
#include <sanitizer/tsan_interface.h>
#endif

namespace emulator
{

inline void forbid_access([[maybe_unused]] const void *start, [[maybe_unused]] size_t bytes)
{
#ifdef WITH_ADDRESS_SANITIZER
    __asan_poison_memory_region(start, bytes);
#endif
}

inline void allow_access([[maybe_unused]] const void *start, [[maybe_unused]] size_t bytes)
{
#ifdef WITH_ADDRESS_SANITIZER
    __asan_unpoison_memory_region(start, bytes);
#endif
}

/* What a fiber did before `release` happens before what another does after a later `acquire`. */
struct Ordering {
    void release()
    {
#ifdef WITH_THREAD_SANITIZER
        __tsan_release(this);
#endif
    }

    void acquire()
    {
#ifdef WITH_THREAD_SANITIZER
        __tsan_acquire(this);
#endif
    }
};

} // namespace emulator
