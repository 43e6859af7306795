/* In float32 the CUDA back end gives the CPU's very bits, and the CPU's name for them: with quantized weights and
 * adapters too. Integer products give them in bfloat16 as well. */
#include <math.h>

#include "cuda/doubles.h"
#include "kernels/cuda/known_answer.h"
#include "kernels/cuda_module.h"
#include "tests/kernels/forward/adapters.h"
#include "tests/kernels/forward/random_quantized.h"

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
    const struct test_adapter *adapter[2] = {0};
    for (int i = 0; i < 2; i++) {
        for (int32_t weight = 1; config.is_stored_quantized && weight <= rig[i].program.n_weights; weight++)
            rig_load_quantized(&rig[i], weight, &quantized_types[weight % n_quantized_types]);
        if (config.adapters.max_rank > 0)
            adapter[i] = rig_make_adapter(&rig[i], 1, config.adapters.max_rank);
    }
    assert_string_equal(rig[0].backend->identity, rig[1].backend->identity);
    int32_t *tokens = rig_alloc(rig, length, sizeof *tokens), *blocks = rig_shuffled(rig, rig->n_blocks);
    for (int32_t i = 0; i < length; i++)
        tokens[i] = random_below(&rig->random, trial->shape.n_vocab);
    for (int32_t step = 0, first = 0; first < length; first += trial->chunk[step++]) {
        int32_t count = trial->chunk[step];
        for (int i = 0; i < 2; i++) {
            struct span *span = rig_add_span(&rig[i], tokens, blocks, first, count, 1);
            span->save[0].n_tokens = count;
            rig_use_adapter(&rig[i], span, adapter[i]);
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

static void check_variation(struct backend_config config)
{
    check_trial(&(struct trial){TOY_SPARSE, {4, 48, 40, 2, 1, 16, 37}, {18, 1}}, config);
    check_trial(&(struct trial){TOY_GPT2, {1, 328, 72, 1, 1, 16, 37}, {17, 1}}, config);
}

static void stored_codes_have_the_bits_of_the_cpu(void **state)
{
    (void)state;
    check_variation((struct backend_config){.is_stored_quantized = true});
}

static void integer_products_have_the_bits_of_the_cpu(void **state)
{
    (void)state;
    check_variation((struct backend_config){.quantization = QUANTIZATION_INT8});
    check_variation((struct backend_config){.quantization = QUANTIZATION_INT4});
}

static void adapters_have_the_bits_of_the_cpu(void **state)
{
    (void)state;
    check_variation((struct backend_config){.adapters = {.max_in_step = 1, .max_rank = 9}});
}

/* Even a stack of one, which cuBLAS never takes. All of its matrices have the same inputs. */
static void open_stack(struct rig *rig, backend_open_fn *open, enum precision precision, int32_t n_stacked,
                       struct weight_shape shape, int32_t n_rows)
{
    struct program program = {0};
    struct op op = {OP_LINEAR, add_given(&program, (struct value){.width = shape.n_inputs}),
                    .linear = {1, .scale = 1, .n_stacked = n_stacked}};
    for (int32_t i = 0; i < n_stacked; i++)
        add_weight(&program, shape.n_outputs, shape.n_inputs);
    op.output = add_given(&program, (struct value){.width = n_stacked * shape.n_outputs});
    program_add_op(&program, op);
    rig_open(rig, (struct rig_setup){
                      .target = &(struct target){.open = open},
                      .config = {.precision = precision, .n_threads = 1},
                      .program = program,
                      .limits = {n_rows, 1, 1, 0, n_rows},
                      .n_blocks = divide_up(n_rows, KV_BLOCK_TOKENS),
                      .interprets = open == cuda_backend_open,
                  });
}

static bool has_integer_products(const struct quantized_type *type)
{
    return type->form.codes != CODES_E4M3 && (type->form.group_inputs % 16 == 0 || type->form.group_inputs > 1 << 20);
}

static const float *multiply(struct rig *rig, const float *input, int32_t n_rows)
{
    rig_write(rig, rig->program.op->input, input, n_rows);
    rig_add_span(rig, NULL, rig_shuffled(rig, rig->n_blocks), 0, n_rows, 0);
    rig_run_op(rig, 0);
    return rig_read(rig, rig->program.op->output, n_rows);
}

/* In tiles of each height. Both precisions are held to the interpreter, and to the bits of the widened matrix. */
static void every_type_multiplies_as_its_widened_matrix(void **state)
{
    (void)state;
    enum { N_INPUTS = 328, N_OUTPUTS = 24, TALL = 400 };
    for (enum precision precision = PRECISION_FLOAT32; precision <= PRECISION_BFLOAT16; precision++) {
        struct rig rig;
        open_stack(&rig, cuda_backend_open, precision, 1, (struct weight_shape){N_OUTPUTS, N_INPUTS}, TALL);
        float *values = rig_alloc(&rig, N_OUTPUTS * N_INPUTS, sizeof *values);
        const float *input = rig_random(&rig, TALL * N_INPUTS, 1);
        for (const struct quantized_type *type = quantized_types; type < quantized_types + n_quantized_types; type++) {
            struct matrix_source source = {
                .part = {random_quantized(&rig, type, N_OUTPUTS, N_INPUTS, values)},
                .n_parts = 1,
                .is_precise = true, /* or bfloat16 would round the inputs of most */
            };
            rig_load_from(&rig, 1, values, &source);
            int32_t n_rows = type == quantized_types || type->is_scattered ? TALL : 19;
            const float *low = multiply(&rig, input, 3), *tall = multiply(&rig, input, n_rows);
            rig_compare(&rig, rig.program.op->output, n_rows, precision == PRECISION_FLOAT32 ? 2e-6 : 0x1p-8, 0);
            assert_memory_equal(low, tall, sizeof(float[3][N_OUTPUTS]));
            rig_load(&rig, 1, values);
            if (!type->is_scattered) /* whose sums go through the inputs in another order */
                assert_memory_equal(low, multiply(&rig, input, 3), sizeof(float[3][N_OUTPUTS]));
        }
        rig_close(&rig);
    }
}

/* Each type shares a matrix with the next or with itself. The last group is ragged, and few rows take the groups in
 * two turns. */
static void check_integer_types(int32_t n_inputs, bool are_mixed)
{
    enum { N_OUTPUTS = 24, TALL = 400 };
    struct rig rig[2];
    for (int i = 0; i < 2; i++)
        open_stack(&rig[i], i ? cuda_backend_open : cpu_backend_open, PRECISION_BFLOAT16, 1,
                   (struct weight_shape){N_OUTPUTS, n_inputs}, TALL);
    const float *input = rig_random(rig, (size_t)TALL * n_inputs, 1);
    for (int t = 0; t < n_quantized_types; t++) {
        const struct quantized_type *type = &quantized_types[t], *next = &quantized_types[(t + 1) % n_quantized_types];
        if (!has_integer_products(type))
            continue;
        if (!are_mixed || type->is_scattered || next->is_scattered || !has_integer_products(next))
            next = type;
        struct matrix_source source = {.n_parts = 2};
        source.part[0] = random_quantized(rig, type, 16, n_inputs, NULL);
        source.part[1] = random_quantized(rig, next, N_OUTPUTS - 16, n_inputs, NULL);
        for (int i = 0; i < 2; i++)
            rig_load_from(&rig[i], 1, input, &source); /* the interpreter's values do not matter */
        const int32_t row_counts[] = {16 - t % 16, t == 1 ? TALL : 19};
        for (int i = 0; i < (are_mixed ? 2 : 1); i++)
            if (memcmp((const void *)multiply(&rig[0], input, row_counts[i]),
                       (const void *)multiply(&rig[1], input, row_counts[i]),
                       row_counts[i] * sizeof(float[N_OUTPUTS])) != 0)
                fail_msg("%s beside %s differs in %d rows", type->name, next->name, row_counts[i]);
    }
    rig_close(&rig[0]);
    rig_close(&rig[1]);
}

static void every_integer_type_has_the_bits_of_the_cpu_in_bfloat16(void **state)
{
    (void)state;
    check_integer_types(1096, true);
    check_integer_types(1112, false); /* an even number of units, which gives nibbles their own kernel */
}

static void a_stack_may_mix_classes_and_an_infinity_spoils_only_its_row(void **state)
{
    (void)state;
    enum { N_INPUTS = 256, N_OUTPUTS = 16, N_STACKED = 4, N_ROWS = 19, WIDTH = N_STACKED * N_OUTPUTS };
    struct rig rig;
    open_stack(&rig, cuda_backend_open, PRECISION_BFLOAT16, N_STACKED, (struct weight_shape){N_OUTPUTS, N_INPUTS},
               N_ROWS);
    rig_load_quantized(&rig, 1, quantized_type_named("Q4_K"));
    rig_load_quantized(&rig, 2, quantized_type_named("fp8"));
    rig_load_quantized(&rig, 4, quantized_type_named("Q6_K"));
    float *input = rig_random(&rig, N_ROWS * N_INPUTS, 1);
    multiply(&rig, input, N_ROWS);
    const float *sound = rig_compare(&rig, rig.program.op->output, N_ROWS, 0x1p-6, 0);
    input[77] = INFINITY;
    const float *spoilt = multiply(&rig, input, 2);
    for (int32_t i = 0; i < WIDTH; i++)
        assert_false(isfinite(spoilt[i]));
    assert_memory_equal(spoilt + WIDTH, sound + WIDTH, sizeof(float[WIDTH]));
    rig_close(&rig);
}

static void an_int8_cache_has_the_bits_of_the_cpu(void **state)
{
    (void)state;
    check_trial(&(struct trial){TOY_SPARSE, {4, 48, 40, 2, 1, 16, 37}, {18, 1}},
                (struct backend_config){.has_int8_cache = true});
}

/* Returns the last row, which must have the same bits alone. Keys and values are integers that reach 127, over 64. */
static const float *attend_to_integers(struct rig *rig, bool has_int8_cache, struct cache_shape shape)
{
    enum { N_HEADS = 2, LENGTH = 41 };
    static const struct target cuda = {.open = cuda_backend_open};
    struct program program = {0};
    int32_t cache = program_add_cache(&program, shape), width = (N_HEADS + (shape.latent_dim ? 1 : 2)) * shape.head_dim;
    int32_t heads = add_given(&program, (struct value){.width = width});
    int32_t attended = add_given(&program, (struct value){.width = N_HEADS * cache_value_dim(shape)});
    program_add_op(&program, (struct op){OP_STORE_KV, heads, heads, .store_kv = {cache, .n_heads = N_HEADS}});
    program_add_op(&program, (struct op){OP_ATTEND, heads, attended, .attend = {cache, N_HEADS, .scale = 0.1f}});
    rig_open(rig, (struct rig_setup){
                      .target = &cuda,
                      .config = {.precision = PRECISION_BFLOAT16, .has_int8_cache = has_int8_cache},
                      .program = program,
                      .limits = {LENGTH, 1, 1, 0, LENGTH},
                      .n_blocks = 3,
                  });
    float *rows = rig_alloc(rig, (size_t)LENGTH * width, sizeof *rows);
    for (int32_t i = 0; i < LENGTH * width; i++)
        rows[i] = (float)(i % shape.head_dim == 3 ? 127 : random_below(&rig->random, 255) - 127) / 64;
    const int32_t *blocks = rig_shuffled(rig, rig->n_blocks);
    rig_write(rig, heads, rows, LENGTH);
    for (int32_t i = 0; i < rig->program.n_ops; i++) {
        rig_add_span(rig, NULL, blocks, 0, LENGTH, 0);
        rig_run_op(rig, i);
    }
    const float *in_chunk = rig_read(rig, attended, LENGTH) + (LENGTH - 1) * rig_width(rig, attended);
    rig_write(rig, heads, rows + (LENGTH - 1) * width, 1);
    rig_add_span(rig, NULL, blocks, LENGTH - 1, 1, 0);
    rig_run_op(rig, ATTEND_OP);
    assert_memory_equal(rig_read(rig, attended, 1), in_chunk, rig_width(rig, attended) * sizeof(float));
    assert_true(isfinite(in_chunk[0]) && in_chunk[0] != in_chunk[1]);
    return in_chunk;
}

static void tensor_cores_read_an_int8_cache_that_loses_nothing_as_a_plain_one(void **state)
{
    (void)state;
    static const struct cache_shape shapes[] = {
        {1, .head_dim = 48}, {1, 128, .window = 21}, {1, 576, .latent_dim = 512}};
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        struct rig plain, int8;
        assert_memory_equal(attend_to_integers(&plain, false, shapes[i]), attend_to_integers(&int8, true, shapes[i]),
                            2 * cache_value_dim(shapes[i]) * sizeof(float));
        rig_close(&plain);
        rig_close(&int8);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_known_answer_is_that_of_the_cpu),
        cmocka_unit_test(float32_has_the_bits_of_the_cpu),
        cmocka_unit_test(stored_codes_have_the_bits_of_the_cpu),
        cmocka_unit_test(integer_products_have_the_bits_of_the_cpu),
        cmocka_unit_test(an_int8_cache_has_the_bits_of_the_cpu),
        cmocka_unit_test(tensor_cores_read_an_int8_cache_that_loses_nothing_as_a_plain_one),
        cmocka_unit_test(adapters_have_the_bits_of_the_cpu),
        cmocka_unit_test(every_type_multiplies_as_its_widened_matrix),
        cmocka_unit_test(every_integer_type_has_the_bits_of_the_cpu_in_bfloat16),
        cmocka_unit_test(a_stack_may_mix_classes_and_an_infinity_spoils_only_its_row),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
