/* Fails the allocations that a test asks for, through the file that TOMBOLA_FAULT_PLAN names. The linker's --wrap sends
 * the program's calls here, and leaves those within libc, libmicrohttpd and PCRE2 alone.
 *
 * Arenas and buffers allocate only now and then, but with other input any of their calls could be the one, so each
 * counts as an allocation. */
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <jansson.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/buffer.h"
#include "grammar/grammar.h"

/* NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp): the linker sets these names */
#define WRAPPER(type, name, ...)                                                                                       \
    type __real_##name(__VA_ARGS__);                                                                                   \
    type __wrap_##name(__VA_ARGS__);                                                                                   \
    type __wrap_##name(__VA_ARGS__)
#define CALLER __builtin_return_address(0)

extern const char __executable_start[], etext[];

/* tests/support/failing_allocator.py has the same modes and fields. */
enum mode { MODE_OFF, MODE_NTH, MODE_FROM_NTH, MODE_NEW_SITE };

static struct plan {
    _Atomic int64_t mode, nth;
    _Atomic int64_t n_seen, n_failed;
    _Atomic int64_t site; /* of the first failure, as an offset into the program */
} * plan;

static atomic_bool *has_failed_at;                    /* [the size of the program's code] */
static _Thread_local const void *buffer_user;         /* who called the buffer function that is running */
static _Thread_local int32_t n_jansson_fallible = -1; /* of its next allocations; -1 for all */

static bool is_armed(void)
{
    return plan && plan->mode != MODE_OFF;
}

static bool should_fail(const void *caller)
{
    if (!is_armed())
        return false;
    int64_t mode = plan->mode, nth = ++plan->n_seen, site = (const char *)caller - __executable_start;
    bool fails = (mode == MODE_NTH && nth == plan->nth) || (mode == MODE_FROM_NTH && nth >= plan->nth) ||
                 (mode == MODE_NEW_SITE && plan->n_failed == 0 && !atomic_exchange(&has_failed_at[site], true));
    if (!fails)
        return false;
    if (plan->n_failed++ == 0)
        plan->site = site;
    errno = ENOMEM;
    return true;
}

WRAPPER(void *, malloc, size_t size)
{
    return should_fail(CALLER) ? NULL : __real_malloc(size);
}

WRAPPER(void *, calloc, size_t count, size_t size)
{
    return should_fail(CALLER) ? NULL : __real_calloc(count, size);
}

WRAPPER(void *, realloc, void *old, size_t size)
{
    return should_fail(buffer_user ? buffer_user : CALLER) ? NULL : __real_realloc(old, size);
}

WRAPPER(void *, aligned_alloc, size_t alignment, size_t size)
{
    return should_fail(CALLER) ? NULL : __real_aligned_alloc(alignment, size);
}

WRAPPER(void *, mmap64, void *address, size_t length, int protection, int flags, int file, off_t offset)
{
    return should_fail(CALLER) ? MAP_FAILED : __real_mmap64(address, length, protection, flags, file, offset);
}

/* Arenas. */

WRAPPER(void *, arena_alloc, struct arena *arena, size_t count, size_t size)
{
    return should_fail(CALLER) ? NULL : __real_arena_alloc(arena, count, size);
}

WRAPPER(void *, arena_copy, struct arena *arena, const void *bytes, size_t length)
{
    return should_fail(CALLER) ? NULL : __real_arena_copy(arena, bytes, length);
}

WRAPPER(bool, arena_adopt, struct arena *arena, void *object, void (*release)(void *object))
{
    if (!should_fail(CALLER))
        return __real_arena_adopt(arena, object, release);
    release(object);
    return false;
}

WRAPPER(bool, arena_adopt_counted, struct arena *arena, void *object, void (*release)(void *object), size_t n_bytes)
{
    if (!should_fail(CALLER))
        return __real_arena_adopt_counted(arena, object, release, n_bytes);
    release(object);
    return false;
}

/* Buffers forget the room that nobody asked for, so that each append has to grow them unless it was reserved. */

static bool reserve_exactly(struct buffer *buffer, size_t extra, const void *caller)
{
    bool __real_buffer_reserve(struct buffer *, size_t);
    size_t old_capacity = buffer->capacity;
    buffer_user = caller;
    bool reserved = __real_buffer_reserve(buffer, extra);
    buffer_user = NULL;
    if (is_armed() && buffer->capacity != old_capacity)
        buffer->capacity = buffer->length + extra + 1;
    return reserved;
}

WRAPPER(bool, buffer_reserve, struct buffer *buffer, size_t extra)
{
    return reserve_exactly(buffer, extra, CALLER);
}

WRAPPER(void, buffer_append, struct buffer *buffer, const void *bytes, size_t length)
{
    if (length > 0)
        reserve_exactly(buffer, length, CALLER);
    __real_buffer_append(buffer, bytes, length);
}

WRAPPER(void, buffer_append_byte, struct buffer *buffer, char byte)
{
    reserve_exactly(buffer, 1, CALLER);
    __real_buffer_append_byte(buffer, byte);
}

WRAPPER(void, buffer_append_text, struct buffer *buffer, const char *terminated)
{
    if (terminated[0])
        reserve_exactly(buffer, strlen(terminated), CALLER);
    __real_buffer_append_text(buffer, terminated);
}

PRINTF_LIKE(2) void __wrap_buffer_printf(struct buffer *buffer, const char *format, ...);
void __wrap_buffer_printf(struct buffer *buffer, const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0)
        abort();
    reserve_exactly(buffer, (size_t)length, CALLER);
    __real_buffer_append(buffer, text, (size_t)length);
    free(text);
}

/* Jansson's values. Its parser can abort, and its printer can drop part of a key, when an allocation fails midway, so
 * those two fail only at their first. */

static const void *jansson_user(void)
{
    void *frames[12];
    int n_frames = backtrace(frames, COUNT_OF(frames));
    bool in_library = false;
    for (int i = 0; i < n_frames; i++) {
        bool is_ours = (const char *)frames[i] >= __executable_start && (const char *)frames[i] < etext;
        if (is_ours && in_library)
            return frames[i];
        in_library = !is_ours && i > 0; /* a sanitizer's backtrace is itself a frame */
    }
    return __executable_start;
}

static void *allocate_for_jansson(size_t size)
{
    bool is_fallible = n_jansson_fallible != 0;
    n_jansson_fallible -= n_jansson_fallible > 0;
    return is_fallible && is_armed() && should_fail(jansson_user()) ? NULL : __real_malloc(size);
}

WRAPPER(json_t *, json_loadb, const char *text, size_t length, size_t flags, json_error_t *error)
{
    n_jansson_fallible = 1;
    json_t *value = __real_json_loadb(text, length, flags, error);
    n_jansson_fallible = -1;
    return value;
}

WRAPPER(json_t *, json_loads, const char *text, size_t flags, json_error_t *error)
{
    n_jansson_fallible = 1;
    json_t *value = __real_json_loads(text, flags, error);
    n_jansson_fallible = -1;
    return value;
}

WRAPPER(char *, json_dumps, const json_t *value, size_t flags)
{
    n_jansson_fallible = 1;
    char *text = __real_json_dumps(value, flags);
    n_jansson_fallible = -1;
    return text;
}

/* So small a cache is evicted from and collected all the time, and collecting allocates too. */
WRAPPER(struct grammar_compiler *, grammar_compiler_create, const struct tokenizer *tokenizer, int32_t n_vocab)
{
    struct grammar_compiler *compiler = __real_grammar_compiler_create(tokenizer, n_vocab);
    if (compiler)
        grammar_compiler_limit_cache(compiler, 128 << 10);
    return compiler;
}

__attribute__((constructor)) static void open_plan(void)
{
    const char *path = getenv("TOMBOLA_FAULT_PLAN");
    int file = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    has_failed_at = __real_calloc((size_t)(etext - __executable_start), sizeof *has_failed_at);
    plan = __real_mmap64(NULL, sizeof *plan, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (!has_failed_at || plan == MAP_FAILED) {
        fputs("TOMBOLA_FAULT_PLAN must name a file to share with the test\n", stderr);
        _exit(EXIT_FAILURE);
    }
    close(file);
    json_set_alloc_funcs(allocate_for_jansson, free);
}
/* NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */
