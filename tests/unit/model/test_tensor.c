/* Reading tensors from a file, and telling one save from another. */
#include "support/unit.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "weights/saves.h"
#include "weights/tensor.h"

enum { LEAD_BYTES = 13, TENSOR_BYTES = (3 << 20) + 6 }; /* unaligned, and long enough for several threads */

struct fixture {
    char path[PATH_MAX];
    struct arena arena;
    struct watched_file file;
    char stored[LEAD_BYTES + TENSOR_BYTES], read[TENSOR_BYTES];
};

static int set_up(void **state)
{
    struct fixture *fixture = *state = calloc(1, sizeof *fixture);
    const char *parent = getenv("TMPDIR");
    struct error error;
    if (!fixture || !path_join(fixture->path, parent ? parent : "/tmp", "tombola-XXXXXX", &error))
        return -1;
    return close(mkstemp(fixture->path));
}

static int tear_down(void **state)
{
    struct fixture *fixture = *state;
    int status = unlink(fixture->path);
    arena_free(&fixture->arena);
    free(fixture);
    return status;
}

static struct stored_tensor store(struct fixture *fixture)
{
    struct error error;
    FILE *file = fopen(fixture->path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(fixture->stored, sizeof fixture->stored, 1, file), 1);
    fclose(file);
    const char *folder = *fixture->path == '/' ? "" : ".";
    assert_true(watched_file_begin(&fixture->file, &fixture->arena, folder, fixture->path, &error));
    return (struct stored_tensor){.name = "t", .file = &fixture->file, .bytes = {LEAD_BYTES, TENSOR_BYTES}};
}

static uint64_t read_part(struct fixture *fixture, const struct stored_tensor *tensor, struct extent part)
{
    uint64_t hash;
    struct error error;
    assert_true(stored_tensor_read(tensor, part, fixture->read, &hash, &error));
    assert_int_equal(memcmp(fixture->read, fixture->stored + LEAD_BYTES + part.offset, part.length), 0);
    return hash;
}

static void any_part_is_read_and_hashed_by_its_contents(void **state)
{
    enum { MIB = 1 << 20 };
    struct fixture *fixture = *state;
    char *data = fixture->stored + LEAD_BYTES;
    uint64_t seed = 1, hash;
    for (size_t i = 0; i < TENSOR_BYTES; i++)
        data[i] = (char)random_below(&seed, 256);
    memcpy(data + (size_t)2 * MIB, data, MIB);
    struct stored_tensor tensor = store(fixture);
    read_part(fixture, &tensor, (struct extent){0, TENSOR_BYTES});
    read_part(fixture, &tensor, (struct extent){TENSOR_BYTES - 5, 5});
    assert_int_equal(read_part(fixture, &tensor, (struct extent){0, MIB}),
                     read_part(fixture, &tensor, (struct extent){(size_t)2 * MIB, MIB}));
    /* The same two mebibytes, in the other order. */
    assert_int_not_equal(read_part(fixture, &tensor, (struct extent){0, (size_t)2 * MIB}),
                         read_part(fixture, &tensor, (struct extent){MIB, (size_t)2 * MIB}));
    struct error error;
    tensor.bytes.length -= 1;
    assert_false(stored_tensor_read(&tensor, (struct extent){1, TENSOR_BYTES - 1}, fixture->read, &hash, &error));
}

/* Every sign and exponent of each type, at either end of a word and in a lone last half. */
static void exactly_the_values_that_are_not_finite_are_refused(void **state)
{
    enum { N_CASES = 1 << 10, CASE_BYTES = 8 }; /* a case has its bits in the second half of its first word */
    struct fixture *fixture = *state;
    for (size_t i = 0; i < N_CASES; i++)
        memcpy(fixture->stored + LEAD_BYTES + i * CASE_BYTES + 2, &(uint16_t){i << 6}, 2);
    struct stored_tensor tensor = store(fixture);
    tensor.loadable = true;
    static const struct {
        enum dtype dtype;
        struct extent part;
    } views[] = {
        {DTYPE_FLOAT32, {0, 8}},  {DTYPE_FLOAT16, {0, 8}},  {DTYPE_FLOAT16, {2, 4}},  {DTYPE_FLOAT16, {2, 2}},
        {DTYPE_BFLOAT16, {0, 8}}, {DTYPE_BFLOAT16, {2, 4}}, {DTYPE_BFLOAT16, {2, 2}},
    };
    for (size_t v = 0; v < COUNT_OF(views); v++)
        for (size_t i = 0; i < N_CASES; i++) {
            struct extent part = {i * CASE_BYTES + views[v].part.offset, views[v].part.length};
            float values[4] = {0};
            uint64_t hash;
            struct error error;
            tensor.dtype = views[v].dtype;
            widen_to_floats(tensor.dtype, (struct str){fixture->stored + LEAD_BYTES + part.offset, part.length},
                            values);
            assert_int_equal(stored_tensor_read(&tensor, part, fixture->read, &hash, &error),
                             isfinite(values[0]) && isfinite(values[1]));
        }
}

static void any_thread_may_find_the_nan(void **state)
{
    struct fixture *fixture = *state;
    for (size_t at = TENSOR_BYTES - 2; at > 0; at = at / 8 * 2) {
        memset(fixture->stored, 0, sizeof fixture->stored);
        memset(fixture->stored + LEAD_BYTES + at, 0xff, 2);
        struct stored_tensor tensor = store(fixture);
        tensor.loadable = true;
        tensor.dtype = DTYPE_BFLOAT16;
        uint64_t hash;
        struct error error;
        assert_false(stored_tensor_read(&tensor, (struct extent){0, TENSOR_BYTES}, fixture->read, &hash, &error));
        assert_string_equal(error.message, "tensor t holds a NaN or an infinity");
    }
}

static bool add_save(struct save_history *history, ino_t folder, int64_t oldest, int64_t newest, int64_t index)
{
    struct error error;
    struct save_times save = {.inode = folder, .oldest_shard = oldest, .newest_shard = newest, .index = index};
    return save_history_add(history, save, &error);
}

static void a_partial_save_is_told_in_each_of_the_latest_folders(void **state)
{
    (void)state;
    struct save_history history = {0};
    for (ino_t folder = 0; folder <= SAVES_REMEMBERED; folder++)
        assert_true(add_save(&history, folder, 11, 12, 10));
    for (ino_t folder = 1; folder <= SAVES_REMEMBERED; folder++) {
        assert_false(add_save(&history, folder, 12, 21, 10));
        assert_true(add_save(&history, folder, 11, 12, 10)); /* untouched */
        assert_true(add_save(&history, folder, 12, 21, 22)); /* one shard, and then the index */
        assert_true(add_save(&history, folder, 31, 32, 30)); /* a copy of all, the index first */
        assert_true(add_save(&history, folder, 1, 2, 0));    /* an old save, with its times */
    }
    assert_true(add_save(&history, 0, 12, 21, 10)); /* forgotten */
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(any_part_is_read_and_hashed_by_its_contents, set_up, tear_down),
        cmocka_unit_test_setup_teardown(exactly_the_values_that_are_not_finite_are_refused, set_up, tear_down),
        cmocka_unit_test_setup_teardown(any_thread_may_find_the_nan, set_up, tear_down),
        cmocka_unit_test(a_partial_save_is_told_in_each_of_the_latest_folders),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
