#include "grammar/effort.h"

#include <stdarg.h>
#include <stdio.h>

void effort_fail(struct effort *effort, const char *format, ...)
{
    if (effort->failed)
        return;
    char message[sizeof effort->error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    error_fill(effort->error, ERROR_INVALID, NULL, "%s", message);
    effort->failed = true;
}

void effort_fail_no_memory(struct effort *effort)
{
    if (!effort->failed)
        fail_no_memory(effort->error);
    effort->failed = true;
}

void *effort_alloc(struct effort *effort, size_t count, size_t size)
{
    if (!effort_spend(effort, (int64_t)(count * size / 4) + 4))
        return NULL;
    void *memory = arena_alloc(&effort->arena, count, size);
    if (!memory)
        effort_fail_no_memory(effort);
    effort->n_bytes += count * size;
    return memory;
}

bool effort_grow(struct effort *effort, void *items_pointer, int32_t *capacity, size_t item_size)
{
    int32_t larger = MAX(*capacity * 2, 8);
    void *old, *items = effort_alloc(effort, (size_t)larger, item_size);
    if (!items)
        return false;
    memcpy(&old, items_pointer, sizeof old);
    if (old)
        memcpy(items, old, (size_t)*capacity * item_size);
    memcpy(items_pointer, &items, sizeof items);
    *capacity = larger;
    return true;
}
