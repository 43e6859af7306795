#include "base/arena.h"

#include <stdalign.h>
#include <stdlib.h>

enum { FIRST_CHUNK_BYTES = 1024, LARGEST_CHUNK_BYTES = 64 * 1024 };

struct arena_chunk {
    struct arena_chunk *older;
    size_t used, capacity;
    alignas(max_align_t) char bytes[];
};

void *arena_alloc(struct arena *arena, size_t count, size_t size)
{
    size_t length;
    if (__builtin_mul_overflow(count, size, &length) || length > SIZE_MAX / 4)
        return NULL;
    length = (size_t)round_up((int64_t)length, alignof(max_align_t));

    struct arena_chunk *chunk = arena->newest;
    if (!chunk || length > chunk->capacity - chunk->used) {
        size_t capacity = MAX(length, chunk ? MIN(chunk->capacity * 2, LARGEST_CHUNK_BYTES) : FIRST_CHUNK_BYTES);
        chunk = calloc(1, sizeof *chunk + capacity);
        if (!chunk)
            return NULL;
        chunk->older = arena->newest;
        chunk->capacity = capacity;
        arena->newest = chunk;
    }
    void *result = chunk->bytes + chunk->used;
    chunk->used += length;
    return result;
}

void *arena_copy(struct arena *arena, const void *bytes, size_t length)
{
    void *copy = arena_alloc(arena, length + 1, 1);
    if (copy && length > 0)
        memcpy(copy, bytes, length);
    return copy;
}

void arena_free(struct arena *arena)
{
    while (arena->newest) {
        struct arena_chunk *chunk = arena->newest;
        arena->newest = chunk->older;
        free(chunk);
    }
}
