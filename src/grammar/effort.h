/* Scratch memory and a budget of work. The first failure sticks, and from then on nothing can be spent, so loops end
 * and a caller needs to check only where it would use a result. */
#pragma once

#include "base/arena.h"
#include "base/error.h"

struct effort {
    struct arena arena;
    size_t n_bytes; /* taken from the arena */
    int64_t left;   /* a unit is a few nanoseconds, or four bytes */
    bool failed;
    struct error *error;
};

void effort_fail(struct effort *effort, const char *format, ...) PRINTF_LIKE(2);
void effort_fail_no_memory(struct effort *effort);

static inline bool effort_spend(struct effort *effort, int64_t units)
{
    if ((effort->left -= units) < 0)
        effort_fail(effort, "it is too large or too complex to compile");
    return !effort->failed;
}

/* Zeroed. NULL after any failure. */
void *effort_alloc(struct effort *effort, size_t count, size_t size);

/* An array in an effort's arena, which moves as it grows. A zeroed one is empty. */
#define VECTOR(type)                                                                                                   \
    struct {                                                                                                           \
        type *at;                                                                                                      \
        int32_t count, capacity;                                                                                       \
    }

bool effort_grow(struct effort *effort, void *items_pointer, int32_t *capacity, size_t item_size);

/* Appends an item, and is false if it could not. The item must not itself push to this vector. */
#define vector_push(effort, vector, ...)                                                                               \
    ((((vector).at && (vector).count < (vector).capacity) ||                                                           \
      effort_grow(effort, &(vector).at, &(vector).capacity, sizeof *(vector).at)) &&                                   \
     ((vector).at[(vector).count] = (__VA_ARGS__), ++(vector).count))

typedef VECTOR(int32_t) int_vector;
typedef VECTOR(struct str) str_vector;
