#include <stdatomic.h>
#include <unistd.h>

#include "kernels/cpu/runtime/pool.h"
#include "support/unit.h"

enum { MAX_ITEMS = 40, MAX_THREADS = 7 };

/* Plain variables, so that ThreadSanitizer checks the ordering that the pool promises. */
struct tally {
    int32_t round;
    int32_t of_item[MAX_ITEMS], of_thread[MAX_THREADS];
};

static void count_item(void *context, int32_t item, int32_t thread)
{
    struct tally *tally = context;
    tally->of_item[item] += tally->round;
    tally->of_thread[thread]++;
    if (tally->round % 97 == 0)
        usleep(item % 4 * 200); /* the others, the owner among them, fall asleep */
}

static void every_item_runs_once(void **state)
{
    (void)state;
    uint64_t random = 1;
    for (int32_t n_threads = 1; n_threads <= MAX_THREADS; n_threads += n_threads < 3 ? 1 : 4) {
        struct error error;
        struct pool *pool = pool_create(n_threads, &error);
        assert_non_null(pool);
        for (int32_t round = 1; round <= 2000; round++) {
            struct tally tally = {.round = round};
            int32_t n_items = random_below(&random, MAX_ITEMS + 1), n_counted = 0;
            pool_for(pool, n_items, count_item, &tally);
            for (int32_t i = 0; i < MAX_ITEMS; i++)
                assert_int_equal(tally.of_item[i], i < n_items ? round : 0);
            for (int32_t i = 0; i < n_threads; i++)
                n_counted += tally.of_thread[i];
            assert_int_equal(n_counted, n_items);
        }
        pool_free(pool);
    }
}

/* Returns only when every thread is inside an item, so a worker that oversleeps hangs the test. */
static void meet(void *context, int32_t item, int32_t thread)
{
    (void)item;
    atomic_uint *present = context;
    atomic_fetch_or(present, 1u << thread);
    while (atomic_load(present) != 7)
        usleep(20);
}

static void sleeping_workers_wake(void **state)
{
    (void)state;
    struct error error;
    struct pool *pool = pool_create(3, &error);
    assert_non_null(pool);
    for (int round = 0; round < 100; round++) {
        atomic_uint present = 0;
        usleep(round * 10); /* before, while and after they fall asleep */
        pool_for(pool, 3, meet, &present);
        assert_int_equal(atomic_load(&present), 7);
    }
    pool_free(pool);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_item_runs_once), cmocka_unit_test(sleeping_workers_wake)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
