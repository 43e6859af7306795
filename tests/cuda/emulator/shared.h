/* Shared memory, and what the symbol table tells of a kernel. */
#pragma once

#include <vector>

#include "cuda/emulator/emulator.h"

namespace emulator
{

struct Range {
    unsigned char *start;
    size_t bytes;

    bool holds(const void *address, size_t length) const
    {
        size_t offset = (uintptr_t)address - (uintptr_t)start;
        return offset <= bytes && length <= bytes - offset;
    }
};

struct Kernel {
    std::string name;
    std::vector<Range> variables; /* its own __shared__ ones, and those of every inlined function */
    size_t own_shared_bytes;
};

const Kernel &describe_kernel(const void *address);

bool is_poison(const unsigned char *start, size_t bytes);

/* That of one launch, which its blocks use in turn. */
class SharedMemory
{
  public:
    explicit SharedMemory(const Launch &launch);
    ~SharedMemory();
    void poison();
    bool overrun() const;
};

} // namespace emulator
