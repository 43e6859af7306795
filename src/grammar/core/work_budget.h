/* Scratch memory and a limit on work, which together bound what a hostile constraint can cost. The first failure
 * sticks, and from then on nothing can be spent, so loops end and a caller needs to check only where it would use a
 * result. One thread at a time. */
#pragma once

#include "base/arena.h"
#include "base/error.h"

struct work_budget {
    struct arena arena;
    size_t n_bytes; /* taken from the arena */
    int64_t left;   /* a unit is a few nanoseconds, or four bytes */
    bool failed;
    struct error *error;
};

void work_fail(struct work_budget *budget, const char *format, ...) PRINTF_LIKE(2);
void work_fail_no_memory(struct work_budget *budget);

static inline bool work_spend(struct work_budget *budget, int64_t units)
{
    if ((budget->left -= units) < 0)
        work_fail(budget, "it is too large or too complex to compile");
    return !budget->failed;
}

/* Zeroed. NULL after any failure. */
void *work_alloc(struct work_budget *budget, size_t count, size_t size);

/* An array in a budget's arena, which moves as it grows. A zeroed one is empty. */
#define VECTOR(type)                                                                                                   \
    struct {                                                                                                           \
        type *at;                                                                                                      \
        int32_t count, capacity;                                                                                       \
    }

bool work_grow(struct work_budget *budget, void *items_pointer, int32_t *capacity, size_t item_size);

/* Appends an item, and is false if it could not. The item must not itself push to this vector. */
#define vector_push(budget, vector, ...)                                                                               \
    ((((vector).at && (vector).count < (vector).capacity) ||                                                           \
      work_grow(budget, &(vector).at, &(vector).capacity, sizeof *(vector).at)) &&                                     \
     ((vector).at[(vector).count] = (__VA_ARGS__), ++(vector).count))

typedef VECTOR(int32_t) int_vector;
typedef VECTOR(struct str) str_vector;
