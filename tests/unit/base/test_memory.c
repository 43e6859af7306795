#include <stdlib.h>

#include "base/arena.h"
#include "base/buffer.h"
#include "support/unit.h"

static void printing_is_whole_at_every_length(void **state)
{
    (void)state;
    for (int width = 1; width < 300; width++) {
        struct buffer buffer = {0};
        buffer_append_text(&buffer, "ab");
        buffer_printf(&buffer, "%*d", width, 7);
        assert_int_equal(buffer.length, 2 + width);
        assert_string_equal(buffer.data + 1 + width, "7");
        buffer_free(&buffer);
    }
}

static void a_failed_buffer_keeps_what_it_had(void **state)
{
    (void)state;
    struct buffer buffer = {0};
    buffer_append_text(&buffer, "kept");
    assert_false(buffer_reserve(&buffer, SIZE_MAX - 2));
    buffer_append_text(&buffer, "lost");
    assert_true(buffer.failed);
    assert_string_equal(buffer.data, "kept");
    buffer_free(&buffer);
}

static void arena_allocations_are_zeroed_aligned_and_apart(void **state)
{
    (void)state;
    enum { COUNT = 200 };
    struct arena arena = {0};
    uint8_t *bytes[COUNT];
    size_t length[COUNT];
    uint64_t random = 1;
    for (int i = 0; i < COUNT; i++) {
        length[i] = (size_t)random_below(&random, i % 20 == 0 ? 100000 : 100);
        bytes[i] = arena_alloc(&arena, length[i], 1);
        assert_int_equal((uintptr_t)bytes[i] % _Alignof(max_align_t), 0);
        for (size_t k = 0; k < length[i]; k++)
            assert_int_equal(bytes[i][k], 0);
        memset(bytes[i], i + 1, length[i]);
    }
    for (int i = 0; i < COUNT; i++)
        for (size_t k = 0; k < length[i]; k++)
            assert_int_equal(bytes[i][k], i + 1);
    assert_null(arena_alloc(&arena, SIZE_MAX / 2, 4));
    arena_free(&arena);
}

static void an_arena_knows_what_it_holds(void **state)
{
    (void)state;
    struct arena arena = {0};
    int64_t n_asked = 0;
    uint64_t random = 1;
    for (int i = 0; i < 1000; i++) {
        int32_t length = 16 * random_below(&random, i % 20 == 0 ? 10000 : 10);
        assert_non_null(arena_alloc(&arena, (size_t)length, 1));
        n_asked += length;
        assert_in_range(arena.n_bytes, n_asked, 2 * n_asked + (128 << 10));
    }
    int64_t n_before = arena.n_bytes;
    assert_true(arena_adopt_counted(&arena, malloc(1 << 20), free, 1 << 20));
    assert_true(arena.n_bytes >= n_before + (1 << 20));
    arena_free(&arena);
    assert_int_equal(arena.n_bytes, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(printing_is_whole_at_every_length),
        cmocka_unit_test(a_failed_buffer_keeps_what_it_had),
        cmocka_unit_test(arena_allocations_are_zeroed_aligned_and_apart),
        cmocka_unit_test(an_arena_knows_what_it_holds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
