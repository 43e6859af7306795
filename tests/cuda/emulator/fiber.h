/* Fibers for x86-64. A switch saves six registers, where swapcontext would make a system call. */
#pragma once

#include "cuda/emulator/sanitizers.h"

extern "C" __attribute__((visibility("hidden"))) void switch_stacks(void **saved, void *next);

namespace emulator
{

class Fiber
{
  public:
    /* Sets this fiber to run `entry`, which calls `arrive` first and never returns. Forgets what it ran before. */
    void prepare(void (*entry)(), int number);

    /* Makes this fiber stand for the calling thread of the host. */
    void adopt_caller()
    {
#ifdef WITH_THREAD_SANITIZER
        race_context = __tsan_get_current_fiber();
#endif
    }

    void switch_to(Fiber &next)
    {
#ifdef WITH_ADDRESS_SANITIZER
        next.came_from = this;
        __sanitizer_start_switch_fiber(&fake_stack, next.stack, next.stack_bytes);
#endif
#ifdef WITH_THREAD_SANITIZER
        __tsan_switch_to_fiber(next.race_context, __tsan_switch_to_fiber_no_sync);
#endif
        switch_stacks(&stack_pointer, next.stack_pointer);
        arrive();
    }

    void arrive()
    {
#ifdef WITH_ADDRESS_SANITIZER
        __sanitizer_finish_switch_fiber(fake_stack, &came_from->stack, &came_from->stack_bytes);
#endif
    }

    /* For a fiber that will never run again: what it did happens before what the caller does next. */
    void abandon()
    {
#ifdef WITH_THREAD_SANITIZER
        void *caller = __tsan_get_current_fiber();
        __tsan_switch_to_fiber(race_context, __tsan_switch_to_fiber_no_sync);
        __tsan_switch_to_fiber(caller, 0);
#endif
    }

  private:
    void *stack_pointer = nullptr;
    const void *stack = nullptr;
    size_t stack_bytes = 0;
#ifdef WITH_ADDRESS_SANITIZER
    void *fake_stack = nullptr;
    Fiber *came_from = nullptr;
#endif
#ifdef WITH_THREAD_SANITIZER
    void *race_context = nullptr;
#endif
};

} // namespace emulator
