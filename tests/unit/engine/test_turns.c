/* Endless requests for a few popular adapters, and now and then one for a rare one. */
#include "engine/schedule/turns.h"
#include "support/unit.h"

enum { N_ADAPTERS = 12, N_STEPS = 3000, LONGEST_REQUEST = 20, MOST_OPEN = 24 };

struct client {
    struct job_group group; /* first */
    int32_t n_steps_left, n_waited;
};

TAILQ_HEAD(queue, job_group);

static const char adapters[N_ADAPTERS];

/* Each group that is not held runs. Returns how many adapters they have. */
static int32_t run_step(struct queue *queue, int32_t *n_open, int32_t *longest_wait)
{
    uint32_t in_step = 0;
    for (struct job_group *group = TAILQ_FIRST(queue), *next; group; group = next) {
        next = TAILQ_NEXT(group, link);
        struct client *client = (struct client *)group;
        assert_false(group->is_held && (group->has_begun || !group->adapter));
        client->n_waited += group->is_held;
        *longest_wait = MAX(*longest_wait, client->n_waited);
        if (group->is_held)
            continue;
        group->has_begun = true;
        in_step |= group->adapter ? 1u << ((const char *)group->adapter - adapters) : 0;
        if (--client->n_steps_left == 0) {
            TAILQ_REMOVE(queue, group, link);
            --*n_open;
        }
    }
    return __builtin_popcount(in_step);
}

static void no_step_has_too_many_and_no_request_starves(void **state)
{
    (void)state;
    static struct client clients[N_STEPS];
    for (int32_t most = 1; most <= 4; most++) {
        struct turns turns;
        struct queue queue = TAILQ_HEAD_INITIALIZER(queue);
        uint64_t random = most;
        int32_t n_open = 0, longest_wait = 0, n_full_steps = 0;
        assert_true(turns_init(&turns, most));
        for (int32_t step = 0; step < N_STEPS; step++) {
            int32_t adapter = step % 200 == 100 ? N_ADAPTERS - 1 : random_below(&random, most + 1) - 1;
            clients[step] = (struct client){.n_steps_left = LONGEST_REQUEST - random_below(&random, 4)};
            clients[step].group.adapter = adapter < 0 ? NULL : (const void *)&adapters[adapter];
            if (n_open < MOST_OPEN) {
                TAILQ_INSERT_TAIL(&queue, &clients[step].group, link);
                n_open++;
            }
            turns_deal(&turns, TAILQ_FIRST(&queue));
            int32_t n_adapters = run_step(&queue, &n_open, &longest_wait);
            assert_true(n_adapters <= most);
            n_full_steps += n_adapters == most;
        }
        assert_in_range(longest_wait, 1, 4 * LONGEST_REQUEST);
        assert_true(n_full_steps > N_STEPS * 3 / 4);
        turns_destroy(&turns);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(no_step_has_too_many_and_no_request_starves)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
