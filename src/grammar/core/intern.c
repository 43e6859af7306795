#include "grammar/core/intern.h"

#include <xxhash.h>

static bool grow_slots(struct work_budget *budget, struct intern_table *table)
{
    uint32_t n_slots = MAX(table->n_slots * 2, 32);
    int32_t *slots = work_alloc(budget, n_slots, sizeof *slots);
    if (!slots)
        return false;
    for (int32_t id = 0; id < table->keys.count; id++) {
        uint32_t at = table->keys.at[id].hash;
        while (slots[at & (n_slots - 1)])
            at++;
        slots[at & (n_slots - 1)] = id + 1;
    }
    table->slots = slots;
    table->n_slots = n_slots;
    return true;
}

int32_t intern(struct work_budget *budget, struct intern_table *table, const void *data, size_t size)
{
    if (!work_spend(budget, 4 + (int64_t)size / 16) ||
        ((uint32_t)table->keys.count * 2 >= table->n_slots && !grow_slots(budget, table)))
        return -1;
    uint32_t hash = (uint32_t)XXH3_64bits(data, size), at = hash & (table->n_slots - 1);
    for (; table->slots[at]; at = (at + 1) & (table->n_slots - 1)) {
        const struct interned *key = &table->keys.at[table->slots[at] - 1];
        if (key->hash == hash && str_equal((struct str){key->data, key->size}, (struct str){data, size}))
            return table->slots[at] - 1;
        if (!work_spend(budget, 1)) /* keys that were made to collide */
            return -1;
    }
    void *copy = work_alloc(budget, size, 1);
    if (!copy || !vector_push(budget, table->keys, (struct interned){copy, (uint32_t)size, hash}))
        return -1;
    if (size > 0)
        memcpy(copy, data, size);
    table->slots[at] = table->keys.count;
    return table->keys.count - 1;
}
