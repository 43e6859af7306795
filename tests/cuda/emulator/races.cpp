#include "cuda/emulator/races.h"

#include <sys/mman.h>

namespace emulator
{

namespace
{

enum Access { READ, WRITE, ATOMIC, N_ACCESSES };
const char *const VERBS[N_ACCESSES] = {"read", "written", "changed by an atomic"};

/* Blocks are numbered on from launch to launch, so nothing needs clearing. For each kind of access, a byte has the
 * first block of the launch that made one: if that is not the running block, another came before it. */
struct Byte {
    uint32_t first_block[N_ACCESSES];
};

constexpr size_t PIECE_BYTES = 64 << 10;

struct Watched {
    Range range;
    Byte **piece; /* each mapped when first touched */
} watched[2];
int n_watched;
uint32_t n_blocks, first_of_launch;
thread_local bool is_running;

template <typename T> T *map_zeros(size_t count)
{
    void *memory = mmap(nullptr, count * sizeof(T), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        abort();
    return static_cast<T *>(memory);
}

void note_byte(Watched &memory, size_t offset, Access access)
{
    Byte *&piece = memory.piece[offset / PIECE_BYTES];
    if (!piece)
        piece = map_zeros<Byte>(PIECE_BYTES);
    uint32_t *first = piece[offset % PIECE_BYTES].first_block;
    for (int earlier = 0; earlier < N_ACCESSES; earlier++)
        if ((access == WRITE || access != earlier) && first[earlier] >= first_of_launch && first[earlier] != n_blocks)
            fault("a race between blocks: a byte is %s that another has %s", VERBS[access], VERBS[earlier]);
    if (first[access] < first_of_launch)
        first[access] = n_blocks;
}

inline void note(const void *address, size_t bytes, Access access)
{
    for (Watched *memory = watched; memory < watched + n_watched; memory++)
        if (memory->range.holds(address, bytes) && is_running)
            for (size_t i = 0; i < bytes; i++)
                note_byte(*memory, (const unsigned char *)address - memory->range.start + i, access);
}

} // namespace

void watch_for_races([[maybe_unused]] Range range)
{
#ifdef WITH_THREAD_SANITIZER
    watched[n_watched] = {range, map_zeros<Byte *>(range.bytes / PIECE_BYTES)};
    n_watched++;
#endif
}

void begin_watched_launch()
{
    first_of_launch = n_blocks + 1;
    is_running = true;
}

void begin_watched_block()
{
    n_blocks++;
}

void end_watched_launch()
{
    is_running = false;
}

void note_atomic(const void *address, size_t bytes)
{
    note(address, bytes, ATOMIC);
}

} // namespace emulator

/* The linker sends the sanitizer's hooks here (--wrap). Each ends in a tail call, so reports still name the kernel. */
#ifdef WITH_THREAD_SANITIZER
#define WRAP(name, bytes, access)                                                                                      \
    extern "C" void __real___tsan_##name(void *address, size_t count);                                                 \
    extern "C" void __wrap___tsan_##name(void *address, size_t count)                                                  \
    {                                                                                                                  \
        emulator::note(address, bytes, emulator::access);                                                              \
        __real___tsan_##name(address, count);                                                                          \
    }
#define WRAP_BOTH(ending, bytes) WRAP(read##ending, bytes, READ) WRAP(write##ending, bytes, WRITE)

WRAP_BOTH(1, 1)
WRAP_BOTH(2, 2)
WRAP_BOTH(4, 4)
WRAP_BOTH(8, 8)
WRAP_BOTH(16, 16)
WRAP_BOTH(_range, count)
#endif
