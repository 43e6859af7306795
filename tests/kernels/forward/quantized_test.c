/* Matrices that are stored quantized, and those that int4 rounds, against the interpreter and against plain C. A test's
 * state is the name of an instruction set. */
#include <math.h>
#include <stdio.h>

#include "tests/kernels/forward/adapters.h"
#include "tests/kernels/forward/random_quantized.h"

enum { GROUP = 32, MAX_ROWS = 128 };

/* Into a second piece, and a quarter of the way into a group. */
enum { WIDTH = 328, N_OUTPUTS = 40 };

static const struct backend_config rounding = {.precision = PRECISION_BFLOAT16, .n_threads = 2};
static const struct backend_config exact = {.precision = PRECISION_FLOAT32, .n_threads = 2};

static void open_rig(struct rig *rig, const char *set, struct backend_config config, struct program program)
{
    rig_open(rig, (struct rig_setup){
                      .target = &(struct target){.open = cpu_backend_open, .instruction_set = set},
                      .config = config,
                      .program = program,
                      .limits = {MAX_ROWS, 1, MAX_ROWS, 0, MAX_ROWS},
                      .n_blocks = MAX_ROWS / KV_BLOCK_TOKENS,
                      .interprets = true,
                  });
}

/* With one product, whose matrix is weight 1. */
static void open_product(struct rig *rig, const char *set, struct backend_config config, int32_t n_inputs,
                         int32_t n_outputs, enum epilogue epilogue)
{
    struct program program = {0};
    add_linear(&program, n_inputs, (struct value){.width = n_outputs}, epilogue, false, 1);
    open_rig(rig, set, config, program);
}

static const float *multiply(struct rig *rig, const float *input, int32_t n_rows)
{
    rig_write(rig, rig->program.op->input, input, n_rows);
    rig_add_span(rig, NULL, rig_shuffled(rig, rig->n_blocks), 0, n_rows, 1);
    rig_run_op(rig, 0);
    return rig_read(rig, rig->program.op->output, n_rows);
}

static void assert_same_bits(const float *actual, const float *expected, int64_t count, const char *what)
{
    for (int64_t i = 0; i < count; i++)
        if (!(actual[i] == expected[i]))
            fail_msg("%s, element %lld: got %a, expected %a", what, (long long)i, actual[i], expected[i]);
}

/* Rows that rounding leaves as they are. Each group is integers times a power of two, and reaches 127 or -127; one in
 * four is all the same extreme. Where a matrix may regroup them, every input is an extreme, times the same power. */
static float *lossless_rows(struct rig *rig, int32_t n_rows, int32_t width, bool is_regrouped)
{
    float *values = rig_alloc(rig, (size_t)n_rows * width, sizeof *values);
    for (int32_t row = 0; row < n_rows; row++)
        for (int32_t first = 0; first < width; first += GROUP) {
            int32_t count = MIN(GROUP, width - first), peak = random_below(&rig->random, count);
            int exponent = is_regrouped ? -7 : -7 - random_below(&rig->random, 4), kind = random_below(&rig->random, 8);
            for (int32_t i = 0; i < count; i++) {
                float value = kind < 2 ? (float)(kind * 254 - 127) : (float)(random_below(&rig->random, 255) - 127);
                values[row * width + first + i] =
                    ldexpf(is_regrouped || i == peak ? copysignf(127, value) : value, exponent);
            }
        }
    return values;
}

static void check_lossless(struct rig *rig, int32_t n_rows, bool is_regrouped)
{
    multiply(rig, lossless_rows(rig, n_rows, rig_width(rig, rig->program.op->input), is_regrouped), n_rows);
    rig_compare(rig, rig->program.op->output, n_rows, 1e-5, 0);
}

static void products_of_lossless_inputs_are_exact(void **state)
{
    for (int gated = 0; gated < 2; gated++) {
        struct rig rig;
        open_product(&rig, *state, rounding, gated ? 24 : WIDTH, N_OUTPUTS, gated ? EPILOGUE_SWIGLU : EPILOGUE_STORE);
        for (int i = 0; i < n_quantized_types; i++) {
            rig_load_quantized(&rig, 1, &quantized_types[i]);
            check_lossless(&rig, 1, quantized_types[i].is_scattered);
            check_lossless(&rig, 19, quantized_types[i].is_scattered);
        }
        rig_close(&rig);
    }
}

/* Each row alone, in plain C, is the reference. So many wide rows are taken in slices and in two blocks. */
static void rows_and_slices_leave_the_bits_of_plain_c(void **state)
{
    enum { WIDE = 2056, N_ROWS = 127, NARROW = 24 };
    struct rig rig, plain;
    open_product(&rig, *state, rounding, WIDE, NARROW, EPILOGUE_STORE);
    open_product(&plain, "c", rounding, WIDE, NARROW, EPILOGUE_STORE);
    const float *input = rig_random(&rig, N_ROWS * WIDE, 1);
    rig.interpreter = plain.interpreter = NULL;
    for (const struct quantized_type *type = quantized_types; type < quantized_types + n_quantized_types; type++) {
        plain.random = rig.random;
        rig_load_quantized(&rig, 1, type);
        rig_load_quantized(&plain, 1, type);
        int32_t n_rows = type - quantized_types < 2                             ? N_ROWS
                         : type->is_scattered || type->form.codes == CODES_E4M3 ? 119
                                                                                : 19;
        const float *together = multiply(&rig, input, n_rows);
        for (int32_t row = n_rows - 1; row >= 0; row -= row > n_rows - 4 ? 1 : 13) {
            const float *expected = multiply(&plain, input + row * WIDE, 1);
            assert_true(expected[0] != expected[1]);
            assert_same_bits(together + row * NARROW, expected, NARROW, type->name);
            assert_same_bits(multiply(&rig, input + row * WIDE, 1), expected, NARROW, type->name);
        }
    }
    rig_close(&rig);
    rig_close(&plain);
}

static void float32_has_the_bits_of_the_widened_matrix(void **state)
{
    enum { N_ROWS = 13 };
    struct rig rig;
    open_product(&rig, *state, exact, WIDTH, N_OUTPUTS, EPILOGUE_STORE);
    float *values = rig_alloc(&rig, N_OUTPUTS * WIDTH, sizeof *values), *input = rig_random(&rig, N_ROWS * WIDTH, 1);
    for (const struct quantized_type *type = quantized_types; type < quantized_types + n_quantized_types; type++) {
        struct matrix_source source = {{random_quantized(&rig, type, N_OUTPUTS, WIDTH, values)}, .n_parts = 1};
        rig_load_from(&rig, 1, values, &source);
        const float *alone = multiply(&rig, input, 1), *together = multiply(&rig, input, N_ROWS);
        rig_compare(&rig, rig.program.op->output, N_ROWS, 1e-5, 0);
        assert_same_bits(alone, together, N_OUTPUTS, type->name);
        rig_load(&rig, 1, values);
        if (!type->is_scattered) /* whose chains go through the inputs in another order */
            assert_same_bits(together, multiply(&rig, input, N_ROWS), N_ROWS * N_OUTPUTS, type->name);
    }
    rig_close(&rig);
}

/* With one embedding of `n_rows` rows, whose table is weight 1. */
static void open_table(struct rig *rig, const char *set, struct backend_config config, int32_t n_rows)
{
    struct program program = {0};
    add_embed(&program, n_rows, WIDTH, false, 1);
    open_rig(rig, set, config, program);
}

static const float *read_table(struct rig *rig, int32_t n_rows)
{
    int32_t tokens[MAX_ROWS];
    for (int32_t i = 0; i < n_rows; i++)
        tokens[i] = i;
    rig_add_span(rig, tokens, rig_shuffled(rig, rig->n_blocks), 0, n_rows, 0);
    rig_run_op(rig, 0);
    return rig_read(rig, rig->program.op->output, n_rows);
}

static void embeddings_and_the_plain_decoder_give_the_stored_weights(void **state)
{
    enum { N_ROWS = 37 };
    struct rig rig;
    open_table(&rig, *state, rounding, N_ROWS);
    float *values = rig_alloc(&rig, N_ROWS * WIDTH, sizeof *values), *widened = rig_random(&rig, N_ROWS * WIDTH, 1);
    for (const struct quantized_type *type = quantized_types; type < quantized_types + n_quantized_types; type++) {
        struct matrix_source source = {{random_quantized(&rig, type, N_ROWS, WIDTH, values)}, .n_parts = 1};
        rig_load_from(&rig, 1, values, &source);
        assert_same_bits(read_table(&rig, N_ROWS), values, N_ROWS * WIDTH, type->name);
        assert_true(quantized_widen(source.part, widened, &(struct error){0}));
        assert_same_bits(widened, values, N_ROWS * WIDTH, type->name);
    }
    rig_close(&rig);
}

/* The last four cannot be strips. */
static void parts_keep_their_own_types(void **state)
{
    static const struct {
        const char *type[3]; /* NULL for floats */
        int32_t n_outputs[3];
    } cases[] = {
        {{"Q4_K", "Q5_0", "Q6_K"}, {48, 16, 24}}, {{"Q8_0", "fp8", "NVFP4"}, {16, 48, 24}},
        {{"GPTQ", "GPTQ", "GPTQ"}, {16, 32, 40}}, {{"Q4_0", "Q4_0", "Q4_0"}, {40, 24, 24}},
        {{"Q4_K", NULL, "Q6_K"}, {48, 16, 24}},   {{"GPTQ", "AWQ", "GPTQ"}, {48, 16, 24}},
        {{"AWQ", "GPTQ", "GPTQ"}, {48, 16, 24}},
    };
    struct rig rig;
    open_product(&rig, *state, rounding, WIDTH, 88, EPILOGUE_STORE);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct matrix_source source = {.n_parts = 3};
        float *values = rig_random(&rig, 88 * WIDTH, 0.1f), *part = values;
        for (int j = 0; j < 3; part += cases[i].n_outputs[j++] * WIDTH) {
            int32_t n_outputs = cases[i].n_outputs[j];
            source.part[j] = (struct host_tensor){part, DTYPE_FLOAT32, n_outputs, WIDTH, WIDTH, 1, NULL};
            if (cases[i].type[j])
                source.part[j] = random_quantized(&rig, quantized_type_named(cases[i].type[j]), n_outputs, WIDTH, part);
        }
        rig_load_from(&rig, 1, values, &source);
        check_lossless(&rig, 1, true);
        check_lossless(&rig, 5, true);
    }
    rig_close(&rig);
}

static void groups_of_uneven_sizes_are_still_decoded(void **state)
{
    struct rig rig;
    open_table(&rig, *state, rounding, N_OUTPUTS);
    struct host_tensor tensor = random_quantized(&rig, quantized_type_named("GPTQ"), N_OUTPUTS, WIDTH, NULL);
    struct matrix_source source = {{tensor}, .n_parts = 1};
    int32_t *group_of = (int32_t *)tensor.quantized->group_of;
    group_of[7] = !group_of[7];
    float *values = rig_alloc(&rig, N_OUTPUTS * WIDTH, sizeof *values);
    assert_true(quantized_widen(source.part, values, &(struct error){0}));
    rig_load_from(&rig, 1, values, &source);
    assert_same_bits(read_table(&rig, N_OUTPUTS), values, N_OUTPUTS * WIDTH, "GPTQ");
    rig_close(&rig);
}

static void each_matrix_of_a_stack_has_its_own_type(void **state)
{
    enum { N_STACKED = 11, INPUTS = 544, OUTPUTS = 24 };
    struct program program = {0};
    struct op op = {OP_LINEAR, .linear = {1, .epilogue = EPILOGUE_STORE, .scale = 1, .n_stacked = N_STACKED}};
    for (int i = 0; i < N_STACKED; i++)
        add_weight(&program, OUTPUTS, INPUTS);
    op.input = add_given(&program, (struct value){.width = INPUTS * N_STACKED});
    op.output = add_given(&program, (struct value){.width = OUTPUTS * N_STACKED});
    program_add_op(&program, op);
    struct rig rig;
    open_rig(&rig, *state, rounding, program);
    for (int i = 0; i < N_STACKED; i++)
        rig_load_quantized(&rig, 1 + i, &quantized_types[i]);
    check_lossless(&rig, 1, true);
    check_lossless(&rig, 14, true);
    rig_close(&rig);
}

static void an_adapter_adds_to_a_quantized_matrix(void **state)
{
    enum { N_ROWS = 15 };
    struct backend_config config = exact;
    config.adapters = (struct adapter_limits){1, TEST_MAX_RANK};
    struct rig rig;
    open_product(&rig, *state, config, WIDTH, N_OUTPUTS, EPILOGUE_STORE);
    rig_load_quantized(&rig, 1, quantized_type_named("Q4_K"));
    const float *plain = multiply(&rig, rig_random(&rig, N_ROWS * WIDTH, 1), N_ROWS);
    int32_t n_changed = 0;
    for (uint64_t seed = 1; seed <= 3; seed++) {
        struct span *span = rig_add_span(&rig, NULL, rig_shuffled(&rig, rig.n_blocks), 0, N_ROWS, 1);
        rig_use_adapter(&rig, span, rig_make_adapter(&rig, seed, 8));
        rig_run_op(&rig, 0);
        const float *adapted = rig_compare(&rig, rig.program.op->output, N_ROWS, 1e-5, 0);
        for (int32_t i = 0; i < N_ROWS * N_OUTPUTS; i++)
            n_changed += fabsf(adapted[i] - plain[i]) > 0.01f;
    }
    assert_true(n_changed > N_ROWS);
    rig_close(&rig);
}

static void an_input_that_is_not_finite_spoils_only_its_row(void **state)
{
    enum { N_ROWS = 5, ZEROS = 2 };
    struct rig rig;
    open_product(&rig, *state, rounding, WIDTH, N_OUTPUTS, EPILOGUE_STORE);
    rig_load_quantized(&rig, 1, quantized_type_named("Q4_K"));
    float *input = rig_random(&rig, N_ROWS * WIDTH, 1);
    input[5] = NAN;
    input[WIDTH + 300] = -INFINITY;
    memset(input + ZEROS * WIDTH, 0, WIDTH * sizeof *input);
    const float *actual = multiply(&rig, input, N_ROWS);
    for (int32_t i = 0, row = 0; i < N_ROWS * N_OUTPUTS; row = ++i / N_OUTPUTS)
        assert_true(row < ZEROS    ? isnan(actual[i])
                    : row == ZEROS ? actual[i] == 0
                                   : isfinite(actual[i]) && actual[i] != 0);
    rig_close(&rig);
}

static void common_types_take_little_more_than_their_files(void **state)
{
    static const int32_t shapes[][2] = {{2048, 2048}, {512, 1024}, {2880, 2880}, {1536, 640}};
    struct rig rig;
    open_table(&rig, *state, exact, 1);
    for (const struct quantized_type *type = quantized_types; type < quantized_types + n_quantized_types; type++)
        for (size_t i = 0; type->file_bits > 0 && i < COUNT_OF(shapes); i++) {
            struct matrix_source source = {{random_quantized(&rig, type, 1, shapes[i][1], NULL)}, .n_parts = 1};
            source.part->n_outputs = shapes[i][0];
            double bits =
                8.0 * (double)rig.backend->ops->matrix_bytes(rig.backend, &source) / shapes[i][0] / shapes[i][1];
            if (bits < type->form.bits || bits > 1.1 * type->file_bits)
                fail_msg("%s takes %.3f bits at a width of %d", type->name, bits, shapes[i][1]);
        }
    rig_close(&rig);
}

/* The squared error of ggml's Q4_0, were its scale exact: the largest weight becomes level -8. */
static double q4_0_error(const float *weights, int32_t count)
{
    double extreme = 0, sum = 0;
    for (int32_t i = 0; i < count; i++)
        extreme = fabsf(weights[i]) > fabs(extreme) ? weights[i] : extreme;
    for (int32_t i = 0; i < count && extreme != 0; i++)
        sum += pow(weights[i] - MIN(round(weights[i] * -8 / extreme), 7) * extreme / -8, 2);
    return sum;
}

static void int4_errs_less_than_q4_0(void **state)
{
    enum { N_ROWS = 77, ZEROS = 3, SPOILT = 4 };
    struct rig rig;
    open_table(&rig, *state, (struct backend_config){.quantization = QUANTIZATION_INT4}, N_ROWS);
    float *table = rig_random(&rig, N_ROWS * WIDTH, 1);
    for (int32_t i = 0; i < N_ROWS * WIDTH; i++) /* bell-shaped, and of a different size in each row */
        table[i] = i / WIDTH == ZEROS
                       ? 0
                       : ldexpf(table[i] + random_signed(&rig.random) + random_signed(&rig.random), i / WIDTH - 40);
    table[SPOILT * WIDTH] = INFINITY;
    rig_load(&rig, 1, table);
    const float *actual = read_table(&rig, N_ROWS);
    assert_true(isnan(actual[SPOILT * WIDTH]));
    double mean_ratio = 0;
    for (int32_t row = 0; row < N_ROWS; row++) {
        double ours = 0, theirs = 0;
        for (int32_t i = 0, at = row * WIDTH; row != SPOILT && i < WIDTH; i++, at++) {
            ours += pow(actual[at] - table[at], 2);
            theirs += i % GROUP ? 0 : q4_0_error(table + at, MIN(GROUP, WIDTH - i));
        }
        assert_true(ours <= theirs);
        mean_ratio += theirs > 0 ? ours / theirs / (N_ROWS - 2) : 0;
    }
    assert_true(mean_ratio > 0.7 && mean_ratio < 0.92);
    rig_close(&rig);
}

/* A model with windows and experts: its logits for one sequence, taken in chunks. */
static const float *run_model(struct rig *rig, const char *set, struct backend_config config, int32_t chunk)
{
    enum { LENGTH = 28, N_VOCAB = 37 };
    open_rig(rig, set, config, toy_program(TOY_SPARSE, (struct toy_shape){4, 48, 40, 2, 1, 16, N_VOCAB}, LENGTH));
    rig->interpreter = NULL;
    for (int32_t i = 1; config.quantization == QUANTIZATION_NONE && i <= rig->program.n_weights; i++)
        rig_load_quantized(rig, i, &quantized_types[i % n_quantized_types]);
    const int32_t *tokens = rig_shuffled(rig, N_VOCAB), *blocks = rig_shuffled(rig, rig->n_blocks);
    float *logits = rig_alloc(rig, LENGTH * N_VOCAB, sizeof *logits);
    for (int32_t first = 0; first < LENGTH; first += chunk) {
        rig_add_span(rig, tokens, blocks, first, chunk, 1);
        rig_run(rig);
        memcpy(logits + first * N_VOCAB, rig_logits(rig, chunk), chunk * sizeof(float[N_VOCAB]));
    }
    return logits;
}

static void chunks_and_threads_leave_a_model_the_bits_of_plain_c(void **state)
{
    const struct backend_config configs[] = {rounding, exact, {.quantization = QUANTIZATION_INT4}};
    for (size_t i = 0; i < COUNT_OF(configs); i++) {
        struct rig plain, rig;
        struct backend_config config = configs[i];
        config.n_threads = 1;
        const float *expected = run_model(&plain, "c", config, 28);
        assert_true(expected[0] != expected[1]);
        for (int32_t chunk = 1; chunk <= 7; chunk += 6) {
            config.n_threads++;
            assert_same_bits(run_model(&rig, *state, config, chunk), expected, 28 * 37, "the logits");
            rig_close(&rig);
        }
        rig_close(&plain);
    }
}

int main(void)
{
    struct CMUnitTest tests[] = {
        cmocka_unit_test(products_of_lossless_inputs_are_exact),
        cmocka_unit_test(rows_and_slices_leave_the_bits_of_plain_c),
        cmocka_unit_test(float32_has_the_bits_of_the_widened_matrix),
        cmocka_unit_test(embeddings_and_the_plain_decoder_give_the_stored_weights),
        cmocka_unit_test(parts_keep_their_own_types),
        cmocka_unit_test(groups_of_uneven_sizes_are_still_decoded),
        cmocka_unit_test(each_matrix_of_a_stack_has_its_own_type),
        cmocka_unit_test(an_adapter_adds_to_a_quantized_matrix),
        cmocka_unit_test(an_input_that_is_not_finite_spoils_only_its_row),
        cmocka_unit_test(common_types_take_little_more_than_their_files),
        cmocka_unit_test(int4_errs_less_than_q4_0),
        cmocka_unit_test(chunks_and_threads_leave_a_model_the_bits_of_plain_c),
    };
    return run_on_every_instruction_set(tests, COUNT_OF(tests));
}
