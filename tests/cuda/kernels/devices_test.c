/* What only a pretended device can show: addresses past 32 bits, in memory that is mapped but hardly touched, and GPUs
 * with less shared memory. */
#include "cuda/doubles.h"
#include "kernels/cuda/layers/layers.h"
#include "kernels/cuda_module.h"
#include "tests/kernels/forward/rig.h"

enum { LENGTH = 70, N_BLOCKS = 5, N_VOCAB = 12, MEMORY_MIB = 15 << 10 };

static const int64_t FAR_ELEMENTS = INT64_C(1) << 31;

/* The rig fills every slot that it knows of, so the pools are made larger behind its back. */
static struct pools far_pools;
static const struct backend_ops *cuda_ops;

static bool reserve_far(struct backend *backend, const struct step_limits *limits, struct pools pools,
                        struct error *error)
{
    pools.n_blocks += far_pools.n_blocks;
    pools.n_states += far_pools.n_states;
    return cuda_ops->reserve(backend, limits, pools, error);
}

static struct backend *open_far(const struct backend_config *config, struct error *error)
{
    static struct backend_ops ops;
    struct backend *backend = cuda_backend_open(config, error);
    assert_non_null(backend);
    cuda_ops = backend->ops;
    ops = *cuda_ops;
    ops.reserve = reserve_far;
    backend->ops = &ops;
    return backend;
}

struct trial {
    enum toy_style style;
    struct toy_shape shape;
    enum precision precision;
};

/* The logits of a prompt, and then of one more token, in the last blocks and the last slot. */
static void compute(struct trial trial, struct doubles_setup setup, struct pools far, float logits[LENGTH][N_VOCAB])
{
    setup.memory_mib = MEMORY_MIB;
    doubles_reset(&setup);
    far_pools = far;
    struct rig rig;
    rig_open(&rig, (struct rig_setup){
                       .target = &(struct target){.open = open_far},
                       .config.precision = trial.precision,
                       .program = toy_program(trial.style, trial.shape, LENGTH),
                       .limits = {LENGTH, 1, LENGTH, 0, LENGTH},
                       .n_blocks = N_BLOCKS,
                       .n_states = 1,
                   });
    int32_t tokens[LENGTH], blocks[N_BLOCKS];
    for (int32_t i = 0; i < LENGTH; i++) {
        tokens[i] = random_below(&rig.random, N_VOCAB);
        blocks[i / KV_BLOCK_TOKENS] = far.n_blocks + i / KV_BLOCK_TOKENS;
    }
    for (int32_t first = 0, count = LENGTH - 1; first < LENGTH; first += count, count = 1) {
        struct span *span = rig_add_span(&rig, tokens, blocks, first, count, 1);
        span->state = far.n_states;
        span->save[0] = (struct state_save){count, far.n_states};
        rig_run(&rig);
        memcpy(logits + first, rig_logits(&rig, count), count * sizeof *logits);
    }
    rig_close(&rig);
    assert_int_equal(doubles_count().complaints, 0);
    assert_true(isfinite(logits[LENGTH - 1][0]));
}

static void assert_same_logits(struct trial trial, struct doubles_setup setup, struct pools far)
{
    float expected[LENGTH][N_VOCAB], actual[LENGTH][N_VOCAB];
    compute(trial, (struct doubles_setup){0}, (struct pools){0}, expected);
    compute(trial, setup, far, actual);
    assert_memory_equal(actual, expected, sizeof actual);
}

static void blocks_past_32_bits_give_the_same_logits(void **state)
{
    (void)state;
    struct pools far = {.n_blocks = (int32_t)(FAR_ELEMENTS / (2 * KV_BLOCK_TOKENS * 16))};
    for (enum precision precision = PRECISION_FLOAT32; precision <= PRECISION_BFLOAT16; precision++)
        assert_same_logits((struct trial){TOY_LLAMA, {1, 16, 8, 1, 1, 16, N_VOCAB}, precision},
                           (struct doubles_setup){0}, far);
}

static void states_past_32_bits_give_the_same_logits(void **state)
{
    (void)state;
    struct trial trial = {TOY_HYBRID, {3, 16, 8, 1, 1, 16, N_VOCAB}, PRECISION_FLOAT32};
    struct program program = toy_program(trial.style, trial.shape, LENGTH);
    int64_t slot_floats = 0;
    for (int32_t i = 1; i <= program.n_states; i++)
        slot_floats += program.state[i].n_floats;
    program_free(&program);
    assert_same_logits(trial, (struct doubles_setup){0},
                       (struct pools){.n_states = (int32_t)divide_up(FAR_ELEMENTS, MAX(slot_floats, 1))});
}

/* Gemma 4's table of inputs for each layer has 2.8 billion elements. */
static void a_token_past_32_bits_is_embedded(void **state)
{
    (void)state;
    enum { WIDTH = 8 };
    doubles_reset(&(struct doubles_setup){.memory_mib = MEMORY_MIB});
    static const uint16_t halves[WIDTH] = {0x3f80, 0x4000, 0x4040, 0x4080, 0xbf80, 0xc000, 0xc040, 0xc080};
    static const float expected[WIDTH] = {1, 2, 3, 4, -1, -2, -3, -4};
    const int32_t token = (int32_t)(FAR_ELEMENTS / WIDTH);
    struct embed_args args = {
        .tokens.rows = {.stride = WIDTH, .is_bfloat16 = true},
        .output.stride = WIDTH,
        .n_rows = 1,
        .width = WIDTH,
        .scale = 1,
    };
    float actual[WIDTH];
    void *on_device = NULL;
    assert_false(cudaMalloc(&args.tokens.rows.data, rows_bytes(args.tokens.rows, token + 1)) ||
                 cudaMalloc(&args.output.data, sizeof actual) || cudaMalloc(&on_device, sizeof token));
    args.token = on_device;
    assert_false(cudaMemcpy(rows_from(args.tokens.rows, token).data, halves, sizeof halves, cudaMemcpyHostToDevice) ||
                 cudaMemcpy(on_device, &token, sizeof token, cudaMemcpyHostToDevice) || launch_embed(&args, NULL) ||
                 cudaMemcpy(actual, args.output.data, sizeof actual, cudaMemcpyDeviceToHost));
    assert_memory_equal(actual, expected, sizeof actual);
    assert_false(cudaFree(args.tokens.rows.data) || cudaFree(args.output.data) || cudaFree(on_device));
}

/* The doubles refuse a block that asks for more than its device has. */
static void less_shared_memory_changes_no_bit(void **state)
{
    (void)state;
    for (int32_t head_dim = 128; head_dim <= MAX_HEAD_DIM; head_dim += MAX_HEAD_DIM - 128)
        for (enum precision precision = PRECISION_FLOAT32; precision <= PRECISION_BFLOAT16; precision++)
            assert_same_logits(
                (struct trial){TOY_LLAMA, {1, 16, 8, head_dim == 128 ? 3 : 1, 1, head_dim, N_VOCAB}, precision},
                (struct doubles_setup){.compute_capability = 86}, (struct pools){0});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(blocks_past_32_bits_give_the_same_logits),
        cmocka_unit_test(states_past_32_bits_give_the_same_logits),
        cmocka_unit_test(a_token_past_32_bits_is_embedded),
        cmocka_unit_test(less_shared_memory_changes_no_bit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
