#include "kernels/cpu/runtime/memory.h"

#include <stdlib.h>
#include <sys/mman.h>

enum { HUGE_PAGE = 2 << 20, SLAB_BYTES = 256 << 20, ALIGNMENT = 128 };

struct slab {
    struct mapping mapping;
    size_t used;
    int32_t n_taken;
};

bool mapping_create(struct mapping *mapping, size_t size)
{
    size = round_up((int64_t)MAX(size, 1), HUGE_PAGE);
    char *wide =
        mmap(NULL, size + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (wide == MAP_FAILED)
        return false;
    size_t before = -(uintptr_t)wide % HUGE_PAGE;
    if (before)
        munmap(wide, before);
    munmap(wide + before + size, HUGE_PAGE - before);
    *mapping = (struct mapping){wide + before, size};
    madvise(mapping->data, size, MADV_HUGEPAGE); /* small pages will do if this is refused */
    return true;
}

void mapping_free(struct mapping *mapping)
{
    if (mapping->data)
        munmap(mapping->data, mapping->size);
    *mapping = (struct mapping){0};
}

char *slab_take(struct slab_heap *heap, size_t size, struct slab **slab)
{
    size = round_up((int64_t)size, ALIGNMENT);
    if (!heap->newest || heap->newest->mapping.size - heap->newest->used < size) {
        struct slab *fresh = calloc(1, sizeof *fresh);
        if (!fresh || !mapping_create(&fresh->mapping, MAX(size, SLAB_BYTES))) {
            free(fresh);
            return NULL;
        }
        heap->newest = fresh;
    }
    *slab = heap->newest;
    char *data = (*slab)->mapping.data + (*slab)->used;
    (*slab)->used += size;
    (*slab)->n_taken++;
    return data;
}

void slab_give_back(struct slab_heap *heap, struct slab *slab, char *data, size_t size)
{
    if (--slab->n_taken > 0) {
        /* The slab may live on for long, so return the huge pages that nothing else shares. */
        size_t before = -(uintptr_t)data % HUGE_PAGE;
        if (size >= before + HUGE_PAGE)
            madvise(data + before, (size - before) / HUGE_PAGE * HUGE_PAGE, MADV_DONTNEED);
        return;
    }
    if (heap->newest == slab)
        heap->newest = NULL;
    mapping_free(&slab->mapping);
    free(slab);
}
