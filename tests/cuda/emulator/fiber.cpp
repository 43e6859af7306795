#include "cuda/emulator/fiber.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

asm(R"(
    .pushsection .text
    .globl switch_stacks
    .hidden switch_stacks
    .type switch_stacks, @function
switch_stacks:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
    .size switch_stacks, . - switch_stacks
    .popsection
)");

namespace emulator
{

/* Room for a sanitizer's report as well as the kernel. Only the pages that are touched cost memory. */
constexpr size_t STACK_BYTES = 256 << 10, GUARD_BYTES = 4096;
constexpr int SAVED_REGISTERS = 6;

void Fiber::prepare(void (*entry)(), int number)
{
    if (!stack) {
        void *memory = mmap(nullptr, GUARD_BYTES + STACK_BYTES, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
        if (memory == MAP_FAILED || mprotect(memory, GUARD_BYTES, PROT_NONE) != 0) {
            perror("cuda emulator: a fiber's stack");
            abort();
        }
        stack = static_cast<char *>(memory) + GUARD_BYTES;
        stack_bytes = STACK_BYTES;
    } else {
        allow_access(stack, stack_bytes);
    }
#ifdef WITH_THREAD_SANITIZER
    if (race_context)
        __tsan_destroy_fiber(race_context);
    race_context = __tsan_create_fiber(0);
#endif

    /* Stacks that all began at the same offset in a page would share a few cache sets. */
    size_t stagger = number * 448 % 4096;
    void **top = (void **)((char *)stack + stack_bytes - stagger);
    *--top = nullptr; /* where `entry` finds its return address */
    *--top = (void *)entry;
    for (int i = 0; i < SAVED_REGISTERS; i++)
        *--top = nullptr;
    stack_pointer = top;
}

} // namespace emulator
