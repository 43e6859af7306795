#include "grammar/core/work_budget.h"

#include <stdarg.h>
#include <stdio.h>

void work_fail(struct work_budget *budget, const char *format, ...)
{
    if (budget->failed)
        return;
    char message[sizeof budget->error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    error_fill(budget->error, ERROR_INVALID, NULL, "%s", message);
    budget->failed = true;
}

void work_fail_no_memory(struct work_budget *budget)
{
    if (!budget->failed)
        fail_no_memory(budget->error);
    budget->failed = true;
}

void *work_alloc(struct work_budget *budget, size_t count, size_t size)
{
    if (!work_spend(budget, (int64_t)(count * size / 4) + 4))
        return NULL;
    void *memory = arena_alloc(&budget->arena, count, size);
    if (!memory)
        work_fail_no_memory(budget);
    budget->n_bytes += count * size;
    return memory;
}

bool work_grow(struct work_budget *budget, void *items_pointer, int32_t *capacity, size_t item_size)
{
    int32_t larger = MAX(*capacity * 2, 8);
    void *old, *items = work_alloc(budget, (size_t)larger, item_size);
    if (!items)
        return false;
    memcpy(&old, items_pointer, sizeof old);
    if (old)
        memcpy(items, old, (size_t)*capacity * item_size);
    memcpy(items_pointer, &items, sizeof items);
    *capacity = larger;
    return true;
}
