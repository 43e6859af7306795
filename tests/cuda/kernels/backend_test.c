/* The host side of the back end, on a device that misbehaves on demand. The argument "matmuls" runs the test of
 * their fallbacks instead of the rest. */
#include "cuda/doubles.h"
#include "kernels/cuda/device/buckets.h"
#include "kernels/cuda_module.h"
#include "tests/kernels/forward/rig.h"

enum { LENGTH = 40, N_BLOCKS = 3 };

static const struct toy_shape shape = {1, 40, 24, 2, 1, 16, 20};
static struct program program; /* of that shape */
static const struct backend_config config = {.program = &program, .precision = PRECISION_BFLOAT16};
static const struct step_limits limits = {LENGTH, 1, LENGTH, 0, LENGTH};
static const int32_t blocks[N_BLOCKS] = {2, 0, 1};

static int start_healthy(void **state)
{
    (void)state;
    doubles_reset(NULL);
    return 0;
}

static int left_nothing_behind(void **state)
{
    (void)state;
    return doubles_count().live_objects != 0 || doubles_count().complaints != 0;
}

struct sequence {
    struct rig rig;
    int32_t tokens[LENGTH];
};

static void sequence_open(struct sequence *sequence, backend_open_fn *open)
{
    rig_open(&sequence->rig, (struct rig_setup){
                                 .target = &(struct target){.open = open},
                                 .config = config,
                                 .program = toy_program(TOY_LLAMA, shape, LENGTH),
                                 .limits = limits,
                                 .n_blocks = N_BLOCKS,
                             });
    for (int32_t i = 0; i < LENGTH; i++)
        sequence->tokens[i] = random_below(&sequence->rig.random, shape.n_vocab);
}

static void compute(struct sequence *sequence, int32_t first, int32_t count)
{
    rig_add_span(&sequence->rig, sequence->tokens, blocks, first, count, 1);
    rig_run(&sequence->rig);
}

static void buckets_waste_little(void **state)
{
    (void)state;
    for (int32_t n_rows = 1; n_rows <= 65536; n_rows++) {
        int32_t padding = bucket_for(n_rows).n_rows - n_rows;
        assert_in_range(padding, 0, MAX(7, n_rows / (n_rows > 1024 ? 8 : 4)));
    }
    assert_true(bucket_for(4096).index < 50);
}

static void a_step_is_one_replayed_graph_and_one_wait(void **state)
{
    (void)state;
    struct sequence sequence;
    sequence_open(&sequence, cuda_backend_open);
    compute(&sequence, 0, 5);
    struct doubles_counts before = doubles_count();
    for (int32_t position = 5; position < 15; position++)
        compute(&sequence, position, 1);
    struct doubles_counts after = doubles_count();
    assert_int_equal(after.captures, before.captures);
    assert_int_equal(after.allocations, before.allocations);
    assert_int_equal(after.graph_launches, before.graph_launches + 10);
    assert_int_equal(after.syncs, before.syncs + 10);

    compute(&sequence, 15, 9);
    assert_int_equal(doubles_count().captures, before.captures + 1);
    rig_close(&sequence.rig);
}

static void a_warm_back_end_captures_nothing(void **state)
{
    (void)state;
    struct sequence sequence;
    struct error error;
    sequence_open(&sequence, cuda_backend_open);
    assert_true(sequence.rig.backend->ops->warm_up(sequence.rig.backend, &sequence.rig.bound, &error));
    int64_t captures = doubles_count().captures;
    compute(&sequence, 0, LENGTH);
    float *whole = rig_logits(&sequence.rig, LENGTH);
    for (int32_t count = 1; count < LENGTH; count += 11) {
        compute(&sequence, 0, count);
        assert_memory_equal(rig_logits(&sequence.rig, count), whole, count * shape.n_vocab * sizeof *whole);
    }
    assert_int_equal(doubles_count().captures, captures);
    rig_close(&sequence.rig);
}

static void freeing_a_weight_drops_the_graphs(void **state)
{
    (void)state;
    struct sequence sequence;
    sequence_open(&sequence, cuda_backend_open);
    struct rig *rig = &sequence.rig;
    struct error error;
    struct vector *spare = rig->backend->ops->load_vector(rig->backend, (const float[]){1}, 1, &error);
    assert_non_null(spare);
    compute(&sequence, 0, 1);
    int64_t captures = doubles_count().captures;
    rig->backend->ops->free_vector(rig->backend, spare);
    compute(&sequence, 1, 1);
    assert_int_equal(doubles_count().captures, captures + 1);
    rig_close(rig);
}

/* Whether a sequence's logits have the same bits in one step as in steps of growing size. `first_row` gets position
 * 0's. */
static bool keeps_its_bits(backend_open_fn *open, enum matmul_behaviour behaviour, float *first_row)
{
    doubles_reset(&(struct doubles_setup){.matmul = behaviour});
    struct sequence sequence;
    sequence_open(&sequence, open);
    size_t row_bytes = shape.n_vocab * sizeof(float);
    compute(&sequence, 0, LENGTH);
    const char *whole = (const char *)rig_logits(&sequence.rig, LENGTH);
    memcpy(first_row, whole, row_bytes);
    bool same = true;
    for (int32_t first = 0, count = 1; first < LENGTH; first += count, count *= 3) {
        compute(&sequence, first, count);
        same &=
            memcmp(whole + first * row_bytes, (const char *)rig_logits(&sequence.rig, count), count * row_bytes) == 0;
    }
    rig_close(&sequence.rig);
    assert_int_equal(doubles_count().complaints, 0);
    return same;
}

static void matmuls_keep_their_bits_whatever_cublas_does(void **state)
{
    (void)state;
    float healthy[20], logits[20];
    assert_true(keeps_its_bits(cuda_backend_open, MATMUL_STABLE, healthy));
    for (enum matmul_behaviour behaviour = MATMUL_VARIES_BY_COUNT; behaviour <= MATMUL_WRONG; behaviour++) {
        assert_true(keeps_its_bits(cuda_backend_open, behaviour, logits));
        for (size_t i = 0; i < COUNT_OF(logits); i++)
            assert_float_equal(logits[i], healthy[i], 0.02);
    }
    assert_false(keeps_its_bits(cuda_backend_open_unpinned, MATMUL_STABLE, logits));
}

/* Opens, loads one weight of each kind, reserves and closes. */
static bool start(const struct backend_config *asked, const struct doubles_setup *setup, struct error *error)
{
    static const float values[8] = {0};
    doubles_reset(setup);
    struct backend *backend = cuda_backend_open(asked, error);
    if (!backend)
        return false;
    struct matrix_source source = {{{values, DTYPE_FLOAT32, 1, 8, 8, 1, NULL}}, .n_parts = 1};
    struct matrix *matrix = backend->ops->load_matrix(backend, &source, error);
    struct vector *vector = matrix ? backend->ops->load_vector(backend, values, 3, error) : NULL;
    bool ok = vector && backend->ops->reserve(backend, &limits, (struct pools){.n_blocks = N_BLOCKS}, error);
    backend->ops->free_vector(backend, vector);
    backend->ops->free_matrix(backend, matrix);
    backend->ops->close(backend);
    return ok;
}

static void assert_refused(const struct backend_config *asked, struct doubles_setup setup, const char *words)
{
    struct error error = {0};
    assert_false(start(asked, &setup, &error));
    if (!strstr(error.message, words))
        fail_msg("\"%s\" is not in: %s", words, error.message);
    assert_int_equal(doubles_count().live_objects, 0);
    assert_int_equal(doubles_count().complaints, 0);
}

static void the_self_check_notices_each_broken_kernel(void **state)
{
    (void)state;
    static const char *const kernels[] = {
        "convert_kernel",
        "embed_kernel",
        "norm_kernel",
        "epilogue_kernel",
        "rope_kernel",
        "store_kv_kernel",
        "merge_kernel",
        "tensor_attention_kernel",
        "exact_attention_kernel",
        "mma_product_kernel",
        "fma_product_kernel",
        "grouping_kernel",
        "pointwise_kernel",
        "route_kernel",
        "combine_kernel",
        "join_kernel",
        "conv_kernel",
        "save_conv_kernel",
        "recurrent_scan_kernel",
        "rounding_kernel",
        "round_inputs_kernel",
        "few_integer_product_kernel",
        "many_integer_product_kernel",
    };
    for (size_t i = 0; i < COUNT_OF(kernels); i++)
        assert_refused(&config, (struct doubles_setup){.skipped_kernel = kernels[i]}, "self-check");
    assert_refused(&config, (struct doubles_setup){.wrong_mma = 1}, "self-check: a product");
}

static void an_op_that_cannot_run_is_refused_by_name(void **state)
{
    (void)state;
    struct program odd = toy_program(TOY_LLAMA, shape, LENGTH);
    odd.op[0].kind = OP_KIND_COUNT;
    assert_refused(&(struct backend_config){.program = &odd}, (struct doubles_setup){0},
                   "op 0 (unknown): the CUDA back end has no such op");
    program_free(&odd);
}

/* Its dense matrices alone would fit. */
static void a_model_too_large_is_refused_with_both_figures(void **state)
{
    (void)state;
    struct program large = {0};
    struct op op = {OP_LINEAR, add_given(&large, (struct value){.width = 1024}),
                    .linear = {1, .scale = 1, .n_stacked = 40}};
    op.output = add_given(&large, (struct value){.width = 40 * 1024});
    for (int i = 0; i < op.linear.n_stacked; i++)
        add_weight(&large, 1024, 1024);
    program_add_op(&large, op);
    assert_refused(&(struct backend_config){.program = &large}, (struct doubles_setup){.memory_mib = 64},
                   "the weights take 80 MiB or more, and 64 are free");
    program_free(&large);
}

static void many_experts_take_few_allocations_and_give_them_back(void **state)
{
    (void)state;
    enum { N_EXPERTS = 600, N_OUTPUTS = 1024, N_INPUTS = 40, EXPERT_BYTES = N_OUTPUTS * N_INPUTS * 2 };
    static const uint16_t values[N_OUTPUTS * N_INPUTS];
    struct matrix_source source = {{{values, DTYPE_BFLOAT16, N_OUTPUTS, N_INPUTS, N_INPUTS, 1, NULL}}, .n_parts = 1};
    struct matrix *expert[N_EXPERTS];
    struct error error;
    struct backend *backend = cuda_backend_open(&config, &error);
    assert_non_null(backend);
    int64_t n_allocations = doubles_count().allocations, n_free = backend->ops->free_bytes(backend);
    for (int i = 0; i < N_EXPERTS; i++)
        assert_non_null(expert[i] = backend->ops->load_matrix(backend, &source, &error));
    assert_in_range(doubles_count().allocations - n_allocations, 1, N_EXPERTS / 10);
    assert_in_range(n_free - backend->ops->free_bytes(backend), N_EXPERTS * EXPERT_BYTES,
                    N_EXPERTS * EXPERT_BYTES / 8 * 9);
    for (int i = 0; i < N_EXPERTS; i++)
        backend->ops->free_matrix(backend, expert[i * 7 % N_EXPERTS]);
    assert_int_equal(backend->ops->free_bytes(backend), n_free);
    backend->ops->close(backend);
}

static void the_capacity_fills_the_share_and_no_more(void **state)
{
    (void)state;
    enum { MEMORY_MIB = 256, BLOCK_BYTES = 2 * KV_BLOCK_TOKENS * 16 * 2 };
    struct error error;
    int64_t n_blocks[2];
    for (int i = 0; i < 2; i++) {
        doubles_reset(&(struct doubles_setup){.memory_mib = MEMORY_MIB});
        struct backend_config shared = config;
        shared.memory_utilization = i ? 1.0f : 0.75f;
        struct backend *backend = cuda_backend_open(&shared, &error);
        assert_non_null(backend);
        n_blocks[i] = backend->ops->cache_room(backend, &limits).wise_bytes / BLOCK_BYTES;
        assert_true(backend->ops->reserve(backend, &limits, (struct pools){.n_blocks = (int32_t)n_blocks[i]}, &error));
        backend->ops->close(backend);
    }
    assert_int_equal((n_blocks[1] - n_blocks[0]) * BLOCK_BYTES, (MEMORY_MIB << 20) / 4);
    assert_true(n_blocks[1] * BLOCK_BYTES > (MEMORY_MIB << 20) / 2);
}

static void a_fault_fails_the_step(void **state)
{
    (void)state;
    struct sequence sequence;
    struct error error;
    sequence_open(&sequence, cuda_backend_open);
    compute(&sequence, 0, 1);
    doubles_reset(&(struct doubles_setup){.failing_graph_launch = 1});
    struct rig *rig = &sequence.rig;
    rig_add_span(rig, sequence.tokens, blocks, 1, 1, 1);
    assert_false(rig->backend->ops->run(rig->backend, &rig->bound, &rig->step, &error));
    assert_int_equal(error.kind, ERROR_SYSTEM);
    rig_close(rig);
}

static void a_failed_allocation_is_an_error_and_no_leak(void **state)
{
    (void)state;
    struct error error;
    assert_true(start(&config, NULL, &error));
    int64_t n_allocations = doubles_count().allocations;
    assert_true(n_allocations > 40);
    for (int64_t failing = 1; failing <= n_allocations; failing++)
        assert_refused(&config, (struct doubles_setup){.failing_allocation = failing}, "");
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, start_healthy, left_nothing_behind)

int main(int argc, char **argv)
{
    const struct CMUnitTest matmuls[] = {TEST(matmuls_keep_their_bits_whatever_cublas_does)};
    if (argc > 1 && strcmp(argv[1], "matmuls") == 0)
        return cmocka_run_group_tests(matmuls, NULL, NULL);
    const struct CMUnitTest tests[] = {
        TEST(buckets_waste_little),
        TEST(a_step_is_one_replayed_graph_and_one_wait),
        TEST(a_warm_back_end_captures_nothing),
        TEST(freeing_a_weight_drops_the_graphs),
        TEST(the_self_check_notices_each_broken_kernel),
        TEST(an_op_that_cannot_run_is_refused_by_name),
        TEST(a_model_too_large_is_refused_with_both_figures),
        TEST(many_experts_take_few_allocations_and_give_them_back),
        TEST(the_capacity_fills_the_share_and_no_more),
        TEST(a_fault_fails_the_step),
        TEST(a_failed_allocation_is_an_error_and_no_leak),
    };
    program = toy_program(TOY_LLAMA, shape, LENGTH);
    int n_failed = cmocka_run_group_tests(tests, NULL, NULL);
    program_free(&program);
    return n_failed;
}
