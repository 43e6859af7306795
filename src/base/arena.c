#include "base/arena.h"

#include <stdalign.h>
#include <stdlib.h>

enum { FIRST_CHUNK_BYTES = 1024, LARGEST_CHUNK_BYTES = 64 * 1024 };

struct arena_chunk {
    struct arena_chunk *older;
    size_t used, capacity;
    alignas(max_align_t) char bytes[];
};

struct arena_guest {
    struct arena_guest *older;
    void *object;
    void (*release)(void *object);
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
        arena->n_bytes += (int64_t)(sizeof *chunk + capacity);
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

bool arena_adopt(struct arena *arena, void *object, void (*release)(void *object))
{
    struct arena_guest *guest = arena_alloc(arena, 1, sizeof *guest);
    if (!guest) {
        release(object);
        return false;
    }
    *guest = (struct arena_guest){arena->guests, object, release};
    arena->guests = guest;
    return true;
}

bool arena_adopt_counted(struct arena *arena, void *object, void (*release)(void *object), size_t n_bytes)
{
    if (!arena_adopt(arena, object, release))
        return false;
    arena->n_bytes += (int64_t)n_bytes;
    return true;
}

void arena_free(struct arena *arena)
{
    for (; arena->guests; arena->guests = arena->guests->older)
        arena->guests->release(arena->guests->object);
    while (arena->newest) {
        struct arena_chunk *chunk = arena->newest;
        arena->newest = chunk->older;
        free(chunk);
    }
    arena->n_bytes = 0;
}
