#include "text/template/run.h"

#include <stdarg.h>
#include <stdio.h>

bool tpl_guard(struct run *run, void (*work)(struct run *run, void *context), void *context)
{
    if (setjmp(run->exit))
        return false;
    work(run, context);
    return true;
}

void tpl_fail(struct run *run, const char *format, ...)
{
    char message[sizeof run->error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    error_fill(run->error, ERROR_INVALID, NULL, "line %d: %s", run->line, message);
    longjmp(run->exit, 1);
}

void tpl_raise(struct run *run, struct str message)
{
    int length = (int)MIN(message.length, sizeof run->error->message);
    error_fill(run->error, ERROR_INVALID, NULL, "%.*s", length, message.data);
    run->raised = true;
    longjmp(run->exit, 1);
}

void *tpl_alloc(struct run *run, size_t count, size_t size)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > (size_t)run->bytes_left)
        tpl_fail(run, "the template takes too much memory");
    run->bytes_left = MAX(run->bytes_left - round_up((int64_t)bytes, sizeof(max_align_t)), 0);
    void *memory = arena_alloc(&run->arena, count, size);
    if (!memory) {
        (void)fail_no_memory(run->error);
        longjmp(run->exit, 1);
    }
    return memory;
}

void *tpl_grow(struct run *run, void *items, size_t count, size_t size)
{
    bool full = (count & (count - 1)) == 0;
    if (items && !full)
        return items;
    void *grown = tpl_alloc(run, MAX(2 * count, 1), size);
    return items ? memcpy(grown, items, count * size) : grown;
}

bool tpl_among(struct str word, const char *words)
{
    while (*words) {
        size_t length = strcspn(words, " ");
        if (str_equal(word, (struct str){words, length}))
            return true;
        words += length + (words[length] == ' ');
    }
    return false;
}
