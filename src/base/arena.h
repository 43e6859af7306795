/* Allocations that never move and are freed together. A zeroed arena is empty. One thread at a time. */
#pragma once

#include "base/util.h"

struct arena {
    struct arena_chunk *newest;
    struct arena_guest *guests;
    int64_t n_bytes; /* all that it holds: its chunks, and the guests that were counted */
};

/* Zeroed, and aligned for any type. NULL only when memory runs out, even for a count of 0. */
void *arena_alloc(struct arena *arena, size_t count, size_t size);
/* A copy that is followed by a NUL. */
void *arena_copy(struct arena *arena, const void *bytes, size_t length);
/* Makes freeing the arena call `release(object)`. False when memory runs out, and it has then been called at once. */
bool arena_adopt(struct arena *arena, void *object, void (*release)(void *object));
/* The same, and counts `n_bytes` for the object. */
bool arena_adopt_counted(struct arena *arena, void *object, void (*release)(void *object), size_t n_bytes);
void arena_free(struct arena *arena);
