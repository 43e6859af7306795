/* The int8 matmul and embedding against the interpreter: exact where rounding loses nothing, and within half a step of
 * each group elsewhere. Then the promise of backend.h, in int8. A test's state is the name of an instruction set. */
#include <math.h>
#include <stdio.h>

#include "tests/kernels/forward/rig.h"

enum { GROUP = 32, MAX_ROWS = 128 };

/* The widths in this file end a quarter, a half and three quarters of the way into a group. */
enum { WIDTH = 72, N_VOCAB = 77 };

static void open_rig(struct rig *rig, void **state, struct program program)
{
    rig_open(rig, (struct rig_setup){
                      .target = &(struct target){.open = cpu_backend_open, .instruction_set = *state},
                      .config = {.n_threads = 2, .quantization = QUANTIZATION_INT8},
                      .program = program,
                      .limits = {MAX_ROWS, 1, MAX_ROWS, 0, MAX_ROWS},
                      .n_blocks = MAX_ROWS / KV_BLOCK_TOKENS,
                      .interprets = true,
                  });
}

/* With one plain product, whose matrix is weight 1. */
static void open_product(struct rig *rig, void **state, int32_t n_inputs, int32_t n_outputs)
{
    struct program program = {0};
    add_linear(&program, n_inputs, (struct value){.width = n_outputs}, EPILOGUE_STORE, false, 1);
    open_rig(rig, state, program);
}

static const float *multiply(struct rig *rig, int32_t index, const float *input, int32_t n_rows)
{
    const struct op *op = &rig->program.op[index];
    rig_write(rig, op->input, input, n_rows);
    rig_add_span(rig, NULL, rig_shuffled(rig, rig->n_blocks), 0, n_rows, 1);
    rig_run_op(rig, index);
    return rig_read(rig, op->output, n_rows);
}

/* Each group is integers times its own power of two, and reaches 127 or -127. One group in eight is all extremes. */
static float *lossless_rows(struct rig *rig, int32_t n_rows, int32_t width)
{
    float *values = rig_alloc(rig, (size_t)n_rows * width, sizeof *values);
    for (int32_t row = 0; row < n_rows; row++)
        for (int32_t first = 0; first < width; first += GROUP) {
            int32_t count = MIN(GROUP, width - first), peak = random_below(&rig->random, count);
            int exponent = -7 - random_below(&rig->random, 4);
            bool extreme = random_below(&rig->random, 8) == 0;
            for (int32_t i = 0; i < count; i++) {
                float value = (float)(random_below(&rig->random, 255) - 127);
                values[row * width + first + i] =
                    ldexpf(extreme || i == peak ? copysignf(127, value) : value, exponent);
            }
        }
    return values;
}

static void check_lossless(struct rig *rig, int32_t index, int32_t n_rows)
{
    const struct op *op = &rig->program.op[index];
    struct weight_shape shape = rig->program.weight[op->linear.matrix];
    rig_load(rig, op->linear.matrix, lossless_rows(rig, shape.n_outputs, shape.n_inputs));
    rig_write(rig, op->output, rig_random(rig, (size_t)n_rows * rig_width(rig, op->output), 1), n_rows);
    multiply(rig, index, lossless_rows(rig, n_rows, shape.n_inputs), n_rows);
    rig_compare(rig, op->output, n_rows, 5e-7, 0);
}

static void lossless_products_are_exact(void **state)
{
    struct program program = {0};
    int32_t narrow =
        add_linear(&program, 8, (struct value){.width = 8}, EPILOGUE_ADD, false, 1); /* less than a group */
    int32_t first = add_linear(&program, WIDTH, (struct value){56, .is_multiplied = true}, EPILOGUE_SWIGLU, false, 1);
    add_linear(&program, 80, (struct value){.width = WIDTH}, EPILOGUE_ADD, false, 1);
    add_linear(&program, 56, (struct value){.width = WIDTH}, EPILOGUE_ADD, false, 0.3f);
    add_linear(&program, WIDTH, (struct value){.width = N_VOCAB, .rows = ROWS_OF_LOGITS}, EPILOGUE_STORE, false, 1);
    struct rig rig;
    open_rig(&rig, state, program);
    for (int32_t n_rows = 1; n_rows <= 14; n_rows++)
        check_lossless(&rig, first + n_rows % 4, n_rows);
    check_lossless(&rig, first, MAX_ROWS);
    check_lossless(&rig, narrow, MAX_ROWS);
    rig_close(&rig);
}

/* So many wide rows are taken in slices, and one row alone is not. */
static void slices_change_no_bit(void **state)
{
    enum { WIDE = 2808, N_ROWS = 119, N_OUTPUTS = 8 };
    struct rig rig;
    open_product(&rig, state, WIDE, N_OUTPUTS);
    const float *input = rig_random(&rig, N_ROWS * WIDE, 1), *together = multiply(&rig, 0, input, N_ROWS);
    for (int32_t row = 0; row < N_ROWS; row += 13) {
        const float *alone = multiply(&rig, 0, input + row * WIDE, 1);
        for (int32_t i = 0; i < N_OUTPUTS; i++)
            assert_true(alone[i] == together[row * N_OUTPUTS + i] && alone[i] != 0);
    }
    rig_close(&rig);
}

/* Rounding to the nearest of 255 even steps errs by at most half a step, and by 1/12 of a step squared on average. */
static void assert_rounded(const float *actual, const float *exact, int32_t n_rows, int32_t width, double most,
                           double mean_square)
{
    double squares = 0;
    for (int32_t at = 0; at < n_rows * width; at++) {
        int32_t first = at - at % width % GROUP, end = MIN(first + GROUP, at - at % width + width);
        double step = 0;
        for (int32_t i = first; i < end; i++)
            step = MAX(step, fabsf(exact[i]) / 127.0);
        double error = (actual[at] - exact[at]) / step;
        if (!(fabs(error) <= most))
            fail_msg("element %d: got %.9g for %.9g", at, actual[at], exact[at]);
        squares += error * error;
    }
    assert_true(squares / (n_rows * width) > 0.05 && squares / (n_rows * width) < mean_square);
}

static void weights_are_rounded_better_than_by_the_plain_scale(void **state)
{
    struct rig rig;
    struct program program = {0};
    add_embed(&program, N_VOCAB, WIDTH, false, 1);
    open_rig(&rig, state, program);
    int32_t width = WIDTH, n_vocab = N_VOCAB, tokens[MAX_ROWS];
    float *table = rig_random(&rig, (size_t)n_vocab * width, 1),
          *turned = rig_alloc(&rig, n_vocab * width, sizeof(float));
    for (int32_t row = 0; row < n_vocab; row++) {
        tokens[row] = row;
        for (int32_t i = 0; i < width; i++)
            turned[i * n_vocab + row] = table[row * width + i] *= ldexpf(1, row - 40 + 5 * (i / GROUP));
    }
    struct matrix_source source = {{{turned, DTYPE_FLOAT32, n_vocab, width, 1, n_vocab, NULL}}, .n_parts = 1};
    rig_add_span(&rig, tokens, rig_shuffled(&rig, rig.n_blocks), 0, n_vocab, 0);
    rig_load_from(&rig, rig.program.op->embed.tokens, table, &source);
    rig_run_op(&rig, 0);
    assert_rounded(rig_read(&rig, rig.program.op->output, n_vocab), table, n_vocab, width, 0.516, 0.076);
    rig_close(&rig);
}

/* 127 times the identity, which int8 holds exactly. */
static void load_scaled_identity(struct rig *rig, int32_t width)
{
    float *weights = rig_alloc(rig, (size_t)width * width, sizeof *weights);
    for (int32_t i = 0; i < width * width; i++)
        weights[i] = i % (width + 1) ? 0 : 127;
    rig_load(rig, 1, weights);
}

static void inputs_are_rounded_to_the_nearest_step(void **state)
{
    enum { N_ROWS = 50 };
    struct rig rig;
    open_product(&rig, state, WIDTH, WIDTH);
    load_scaled_identity(&rig, WIDTH);
    float *input = rig_random(&rig, N_ROWS * WIDTH, 1);
    for (int32_t i = 0; i < N_ROWS * WIDTH; i++)
        input[i] *= ldexpf(1, i / WIDTH - 25 + 5 * (i % WIDTH / GROUP));
    const float *actual = multiply(&rig, 0, input, N_ROWS);
    for (int32_t i = 0; i < N_ROWS * WIDTH; i++)
        input[i] *= 127;
    assert_rounded(actual, input, N_ROWS, WIDTH, 0.5001, 0.087);
    rig_close(&rig);
}

static void what_is_not_finite_spoils_only_its_row_or_column(void **state)
{
    enum { N_ROWS = 6, ZEROS = 2, TINY = 3 };
    struct rig rig;
    open_product(&rig, state, WIDTH, N_VOCAB);
    int32_t width = WIDTH, n_vocab = N_VOCAB;
    float *weights = rig_random(&rig, (size_t)n_vocab * width, 1), *input = rig_random(&rig, N_ROWS * width, 1);
    for (int i = 0; i < 2; i++) {
        float *values = i ? weights : input;
        values[5] = NAN;
        values[width + 70] = -INFINITY;
        for (int32_t j = 0; j < width; j++) {
            values[ZEROS * width + j] = 0;
            values[TINY * width + j] *= 1e-39f;
        }
    }
    rig_load(&rig, 1, weights);
    const float *actual = multiply(&rig, 0, input, N_ROWS);
    for (int32_t row = 0; row < N_ROWS; row++)
        for (int32_t column = 0; column < n_vocab; column++, actual++) {
            int32_t kind = MIN(row, column);
            assert_true(kind < ZEROS   ? isnan(*actual)
                        : kind <= TINY ? *actual == 0
                                       : isfinite(*actual) && *actual != 0);
        }
    rig_close(&rig);
}

enum { N_SEQUENCES = 3, LENGTH = MAX_ROWS / N_SEQUENCES, SEQUENCE_BLOCKS = LENGTH / KV_BLOCK_TOKENS + 1 };

/* Runs the sequences side by side in random chunks and order, and returns [sequence][position][n_vocab] logits. */
static const float *run_in_chunks(struct rig *rig, const char *set, struct backend_config config, enum toy_style style,
                                  struct toy_shape shape, int32_t least_chunk, int32_t largest_chunk)
{
    rig_open(rig, (struct rig_setup){
                      .target = &(struct target){.open = cpu_backend_open, .instruction_set = set},
                      .config = config,
                      .program = toy_program(style, shape, LENGTH),
                      .limits = {MAX_ROWS, N_SEQUENCES, MAX_ROWS, 0, LENGTH},
                      .n_blocks = N_SEQUENCES * SEQUENCE_BLOCKS,
                  });
    int32_t n_vocab = shape.n_vocab, tokens[N_SEQUENCES * LENGTH], n_done[N_SEQUENCES] = {0};
    for (int32_t i = 0; i < N_SEQUENCES * LENGTH; i++)
        tokens[i] = random_below(&rig->random, n_vocab);
    rig->random = largest_chunk;
    const int32_t *blocks = rig_shuffled(rig, rig->n_blocks);
    float *logits = rig_alloc(rig, N_SEQUENCES * LENGTH * n_vocab, sizeof *logits);
    for (int32_t left = N_SEQUENCES * LENGTH; left > 0;) {
        int32_t place[MAX_ROWS] = {0}, n_rows = 0, *order = rig_shuffled(rig, N_SEQUENCES);
        for (const int32_t *which = order; which < order + N_SEQUENCES; which++) {
            int32_t count = least_chunk + random_below(&rig->random, largest_chunk - least_chunk + 1);
            count = MIN(count, LENGTH - n_done[*which]);
            if (count > 0)
                rig_add_span(rig, tokens + *which * LENGTH, blocks + *which * SEQUENCE_BLOCKS, n_done[*which], count,
                             1);
            for (; count > 0; count--, left--)
                place[n_rows++] = *which * LENGTH + n_done[*which]++;
        }
        if (n_rows == 0)
            continue;
        rig_run(rig);
        const float *rows = rig_logits(rig, n_rows);
        for (int32_t row = 0; row < n_rows; row++)
            memcpy(logits + place[row] * n_vocab, rows + row * n_vocab, n_vocab * sizeof *rows);
    }
    return logits;
}

/* Against plain C on one thread, in one step. */
static void check_invariance(const char *set, struct backend_config config, enum toy_style style,
                             struct toy_shape shape)
{
    static const int32_t largest_chunk[] = {1, 7, LENGTH};
    struct rig reference, rig;
    config.quantization = QUANTIZATION_INT8;
    config.n_threads = 1;
    const float *expected = run_in_chunks(&reference, "c", config, style, shape, LENGTH, LENGTH);
    int32_t count = N_SEQUENCES * LENGTH * shape.n_vocab;
    for (int32_t i = 0; i < count; i++)
        assert_true(isfinite(expected[i]) && expected[i] != 0);
    for (size_t i = 0; i < COUNT_OF(largest_chunk); i++, config.n_threads++) {
        const float *actual = run_in_chunks(&rig, set, config, style, shape, 0, largest_chunk[i]);
        assert_string_equal(rig.backend->identity, reference.backend->identity);
        assert_true(memcmp((const void *)actual, (const void *)expected, count * sizeof *actual) == 0);
        rig_close(&rig);
    }
    rig_close(&reference);
}

static void neighbours_chunks_and_threads_leave_the_bits_of_plain_c(void **state)
{
    struct backend_config narrow = {.precision = PRECISION_BFLOAT16}, wide = {.precision = PRECISION_FLOAT32};
    check_invariance(*state, narrow, TOY_LLAMA, (struct toy_shape){2, 40, 56, 3, 1, 16, 37});
    check_invariance(*state, wide, TOY_GPT2, (struct toy_shape){1, 72, 40, 1, 1, 16, 20});
}

int main(void)
{
    struct CMUnitTest tests[] = {
        cmocka_unit_test(lossless_products_are_exact),
        cmocka_unit_test(slices_change_no_bit),
        cmocka_unit_test(weights_are_rounded_better_than_by_the_plain_scale),
        cmocka_unit_test(inputs_are_rounded_to_the_nearest_step),
        cmocka_unit_test(what_is_not_finite_spoils_only_its_row_or_column),
        cmocka_unit_test(neighbours_chunks_and_threads_leave_the_bits_of_plain_c),
    };
    return run_on_every_instruction_set(tests, COUNT_OF(tests));
}
