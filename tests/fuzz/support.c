#include "fuzz/support.h"

#include <ftw.h>
#include <sanitizer/asan_interface.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

#include "base/arena.h"
#include "base/file.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);

/* libFuzzer learns from the keys that jansson compares, so a random hash would make each run differ. */
int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    json_object_seed(1);
    return 0;
}

void fuzz_fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    abort();
}

void require_refusal(const struct error *error)
{
    if (error->kind != ERROR_INVALID || !error->message[0])
        fuzz_fail("expected a refusal, not an error of kind %d: \"%s\"", error->kind, error->message);
}

uint64_t fuzz_seed(struct str input)
{
    return XXH3_64bits(input.data, input.length);
}

json_t *fuzz_json(const char *text)
{
    struct buffer quoted = {0};
    for (; *text; text++)
        buffer_append_byte(&quoted, *text == '\'' ? '"' : *text);
    struct error error;
    json_t *value = json_input_parse(buffer_str(&quoted), SIZE_MAX, &error);
    if (!value)
        fuzz_fail("%s", error.message);
    buffer_free(&quoted);
    return value;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static void remove_scratch_folder(void)
{
    nftw(scratch_folder(), remove_entry, 2, FTW_DEPTH | FTW_PHYS);
}

const char *scratch_folder(void)
{
    static char folder[PATH_MAX];
    if (!folder[0]) {
        struct error error;
        const char *parent = getenv("TMPDIR");
        require(path_join(folder, parent ? parent : "/tmp", "tombola-fuzz-XXXXXX", &error) && mkdtemp(folder));
        atexit(remove_scratch_folder);
    }
    return folder;
}

const char *scratch_write(const char *name, struct str contents)
{
    static char path[PATH_MAX];
    struct error error;
    require(path_join(path, scratch_folder(), name, &error));
    remove(path); /* ext4 flushes a file that is truncated and written again */
    FILE *file = fopen(path, "wb");
    require(file && fwrite(contents.data, 1, contents.length, file) == contents.length && fclose(file) == 0);
    return path;
}

/* To ASan an arena's chunk is one object. The linker sends its callers here, for a poisoned gap after each piece. */
/* NOLINTBEGIN(bugprone-reserved-identifier) */
void *__real_arena_alloc(struct arena *arena, size_t count, size_t size);
void *__wrap_arena_alloc(struct arena *arena, size_t count, size_t size);
void *__wrap_arena_copy(struct arena *arena, const void *bytes, size_t length);

void *__wrap_arena_alloc(struct arena *arena, size_t count, size_t size)
{
    enum { GAP_BYTES = 16 };
    size_t length;
    if (__builtin_mul_overflow(count, size, &length) || length > SIZE_MAX - GAP_BYTES)
        return NULL;
    char *piece = __real_arena_alloc(arena, length + GAP_BYTES, 1);
    if (piece)
        ASAN_POISON_MEMORY_REGION(piece + length, GAP_BYTES);
    return piece;
}

void *__wrap_arena_copy(struct arena *arena, const void *bytes, size_t length)
{
    void *copy = __wrap_arena_alloc(arena, length + 1, 1);
    return copy && length > 0 ? memcpy(copy, bytes, length) : copy;
}
/* NOLINTEND(bugprone-reserved-identifier) */
