/* In float32 the CUDA back end gives the CPU's very bits, and the CPU's name for them. */
#include "cuda/doubles.h"
#include "kernels/cuda/known_answer.h"
#include "kernels/cuda_module.h"
#include "tests/kernels/forward/rig.h"

static struct backend *open_cpu_scratch(const struct backend_config *config, const struct step_limits *limits,
                                        struct pools pools, struct error *error)
{
    struct backend *backend = cpu_backend_open(config, error);
    assert_true(backend && backend->ops->reserve(backend, limits, pools, error));
    return backend;
}

static void the_known_answer_is_that_of_the_cpu(void **state)
{
    (void)state;
    struct error error;
    if (!known_answer_check(&(struct backend_config){0}, open_cpu_scratch, &error))
        fail_msg("%s", error.message);
}

enum { MAX_CHUNKS = 5 };

struct trial {
    enum toy_style style;
    struct toy_shape shape;
    int32_t chunk[MAX_CHUNKS]; /* the tokens of each step */
};

static void check_trial(const struct trial *trial, struct backend_config config)
{
    int32_t length = 0, longest = 0;
    for (int i = 0; i < MAX_CHUNKS; i++) {
        length += trial->chunk[i];
        longest = MAX(longest, trial->chunk[i]);
    }
    doubles_shuffle(length);
    struct rig rig[2];
    const struct target targets[] = {{.open = cpu_backend_open}, {.open = cuda_backend_open}};
    config.n_threads = 1;
    for (int i = 0; i < 2; i++)
        rig_open(&rig[i], (struct rig_setup){
                              .target = &targets[i],
                              .config = config,
                              .program = toy_program(trial->style, trial->shape, length),
                              .limits = {longest, 1, longest, 0, length},
                              .n_blocks = divide_up(length, KV_BLOCK_TOKENS),
                              .n_states = 1,
                          });
    assert_string_equal(rig[0].backend->identity, rig[1].backend->identity);
    int32_t *tokens = rig_alloc(rig, length, sizeof *tokens), *blocks = rig_shuffled(rig, rig->n_blocks);
    for (int32_t i = 0; i < length; i++)
        tokens[i] = random_below(&rig->random, trial->shape.n_vocab);
    for (int32_t step = 0, first = 0; first < length; first += trial->chunk[step++]) {
        int32_t count = trial->chunk[step];
        for (int i = 0; i < 2; i++) {
            rig_add_span(&rig[i], tokens, blocks, first, count, 1)->save[0].n_tokens = count;
            rig_run(&rig[i]);
        }
        if (memcmp((const void *)rig_logits(&rig[0], count), (const void *)rig_logits(&rig[1], count),
                   count * trial->shape.n_vocab * sizeof(float)) != 0)
            fail_msg("style %d differs in the %d positions from %d", trial->style, count, first);
    }
    rig_close(&rig[0]);
    rig_close(&rig[1]);
}

/* Between them: three splits of keys, both shapes of tile, sums of several slices, and the largest heads. */
static const struct trial trials[] = {
    {TOY_SPARSE, {4, 24, 24, 2, 1, 16, 21}, {250, 270, 1, 40, 3}},
    {TOY_HYBRID, {4, 72, 136, 2, 1, 16, 70}, {37, 1, 2}},
    {TOY_MIXED, {5, 24, 16, .n_vocab = 21}, {19, 1}},
    {TOY_GPT2, {1, 8216, 8, 1, 1, 16, 9}, {2}},
    {TOY_QWEN, {1, 40, 24, 2, 1, 576, 20}, {17, 1}},
};

static void float32_has_the_bits_of_the_cpu(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(trials); i++)
        check_trial(&trials[i], (struct backend_config){.precision = PRECISION_FLOAT32});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_known_answer_is_that_of_the_cpu),
        cmocka_unit_test(float32_has_the_bits_of_the_cpu),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
