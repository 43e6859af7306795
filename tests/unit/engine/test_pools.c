#include "engine/cache/kv_store.h"
#include "engine/pools.h"
#include "support/unit.h"

enum { KIB = 1 << 10, MIB = 1 << 20 };

static const struct pool_needs usual = {.n_seats = 64, .max_tokens = 512, .max_context = 32768};

static struct pools choose(struct cache_room room, int64_t n_mib)
{
    room.wise_bytes = room.most_bytes = n_mib * MIB;
    struct pools pools;
    struct error error;
    assert_true(pools_choose(room, usual, &pools, &error));
    return pools;
}

static void a_model_with_one_kind_gets_nothing_else(void **state)
{
    (void)state;
    struct pools pools = choose((struct cache_room){.block_bytes = MIB}, 1000);
    assert_true(pools.n_blocks == 1000 && pools.n_window_blocks == 0 && pools.n_states == 0);
    assert_int_equal(choose((struct cache_room){.block_bytes = KIB}, 1000).n_blocks, 64 * 2048);
}

static void windows_let_a_context_fit_that_otherwise_would_not(void **state)
{
    (void)state;
    struct cache_room mixed = {.block_bytes = 64 * KIB, .window_block_bytes = 352 * KIB, .window = 512};
    struct pools pools = choose(mixed, 400);
    assert_true(pools.n_blocks >= 2048);
    assert_in_range(pools.n_window_blocks, 500, 1000);
    struct cache_room only_windows = {.window_block_bytes = 2 * MIB, .window = 4096};
    assert_int_equal(choose(only_windows, 2000).n_blocks, 64 * 2048);
}

static void too_little_for_one_state_is_refused_with_the_size(void **state)
{
    (void)state;
    struct cache_room room = {.block_bytes = KIB, .state_bytes = 19 * MIB, .wise_bytes = MIB, .most_bytes = 19 * MIB};
    struct pools pools;
    struct error error;
    assert_false(pools_choose(room, usual, &pools, &error));
    assert_non_null(strstr(error.message, "needs 20 MiB, and there are 19"));
    assert_int_equal(choose(room, 20).n_states, 1);
    assert_int_equal(choose(room, 20000).n_states, 3 * 64);
}

static int64_t random_size(uint64_t *random, int32_t most_bits)
{
    return 1 + random_below(random, 1 << random_below(random, most_bits));
}

static void any_split_keeps_to_the_memory_and_runs_a_lone_job(void **state)
{
    (void)state;
    int32_t n_accepted = 0;
    for (uint64_t seed = 0; seed < 100000; seed++) {
        uint64_t random = seed;
        struct cache_room room = {.window = (int32_t)random_size(&random, 14)};
        room.block_bytes = seed % 5 ? random_size(&random, 22) : 0;
        room.window_block_bytes = seed % 2 ? random_size(&random, 22) : 0;
        room.state_bytes = seed % 3 ? random_size(&random, 26) : 0;
        room.most_bytes = random_size(&random, 26) * KIB;
        room.wise_bytes = seed % 7 ? room.most_bytes / 8 * 5 : room.most_bytes;
        struct pool_needs needs = {.n_seats = 64, .max_tokens = 1 + (int32_t)random_size(&random, 13)};
        needs.max_context = (int32_t)random_size(&random, 20);
        struct pools pools;
        struct error error;
        if (!pools_choose(room, needs, &pools, &error)) {
            assert_true(room.block_bytes + room.window_block_bytes + room.state_bytes > room.most_bytes);
            continue;
        }
        n_accepted++;
        assert_in_range(pools.n_blocks * room.block_bytes + pools.n_window_blocks * room.window_block_bytes +
                            pools.n_states * room.state_bytes,
                        0, room.most_bytes);
        assert_true(pools.n_blocks > 0 && (pools.n_states > 0) == (room.state_bytes > 0));
        if (room.window_block_bytes > 0)
            assert_true(pools.n_window_blocks >=
                        MIN(pools.n_blocks, window_most_blocks(room.window, 2, needs.max_tokens)));
        else
            assert_int_equal(pools.n_window_blocks, 0);
    }
    assert_true(n_accepted > 50000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_model_with_one_kind_gets_nothing_else),
        cmocka_unit_test(windows_let_a_context_fit_that_otherwise_would_not),
        cmocka_unit_test(too_little_for_one_state_is_refused_with_the_size),
        cmocka_unit_test(any_split_keeps_to_the_memory_and_runs_a_lone_job),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
