/* Numbers distinct byte strings from 0, in order of first sight. A zeroed table is empty. */
#pragma once

#include "grammar/core/work_budget.h"

struct interned {
    const void *data; /* a copy that never moves, aligned for any type */
    uint32_t size, hash;
};

struct intern_table {
    VECTOR(struct interned) keys;
    int32_t *slots; /* [n_slots]; a key's number plus one */
    uint32_t n_slots;
};

/* -1 on failure. The key is new if the result is what `keys.count` was before. */
int32_t intern(struct work_budget *budget, struct intern_table *table, const void *data, size_t size);

/* A key that is an array of int32_t. */
struct ints {
    const int32_t *at;
    int32_t count;
};

static inline int32_t intern_ints(struct work_budget *budget, struct intern_table *table, const int32_t *at,
                                  int32_t count)
{
    return intern(budget, table, at, (size_t)count * sizeof *at);
}

static inline struct ints interned_ints(const struct intern_table *table, int32_t id)
{
    return (struct ints){table->keys.at[id].data, (int32_t)(table->keys.at[id].size / sizeof(int32_t))};
}
