/* Allocations that never move and are freed together. A zeroed arena is empty. One thread at a time. */
#pragma once

#include "base/util.h"

struct arena {
    struct arena_chunk *newest;
    struct arena_guest *guests;
};

/* Zeroed, and aligned for any type. NULL only when memory runs out, even for a count of 0. */
void *arena_alloc(struct arena *arena, size_t count, size_t size);
/* A copy that is followed by a NUL. */
void *arena_copy(struct arena *arena, const void *bytes, size_t length);
/* Makes freeing the arena call `release(object)`. False when memory runs out, and it has then been called at once. */
bool arena_adopt(struct arena *arena, void *object, void (*release)(void *object));
void arena_free(struct arena *arena);
