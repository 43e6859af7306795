/* The int8 matmul and embedding against double precision: exact where rounding loses nothing, and within half a step of
 * each group elsewhere. Then the promise of backend.h, in int8. A test's state is the name of an instruction set. */
#include <math.h>
#include <stdio.h>

#include "kernels/cpu/instruction_set.h"
#include "tests/kernels/forward/toy_model.h"

enum { GROUP = 32, MAX_ROWS = 128 };

/* The widths end a quarter, a half and three quarters of the way into a group. */
static const struct model_shape awkward = {1, 72, 56, 5, 1, 16, 77};

static void open_rig(struct rig *rig, void **state, struct model_shape shape)
{
    rig_open(rig, &(struct target){.open = cpu_backend_open, .instruction_set = *state},
             (struct backend_config){.shape = shape, .n_threads = 2, .quantization = QUANTIZATION_INT8},
             (struct step_limits){MAX_ROWS, 1, MAX_ROWS, 0, MAX_ROWS}, MAX_ROWS / KV_BLOCK_TOKENS);
}

/* The embedding, if there is one, and otherwise the matmul. */
struct one_op {
    struct embed_op embed;
    struct linear_op linear;
};

static void enqueue(const void *model, struct backend *backend)
{
    const struct one_op *op = model;
    if (op->embed.tokens)
        backend->ops->embed(backend, &op->embed);
    else
        backend->ops->linear(backend, &op->linear);
}

static const float *multiply(struct rig *rig, struct linear_op op, const float *input, int32_t n_rows)
{
    rig_write(rig, op.input, input, n_rows);
    rig_add_span(rig, NULL, rig_shuffled(rig, rig->n_blocks), 0, n_rows, 1);
    rig_run(rig, enqueue, &(struct one_op){.linear = op});
    return rig_read(rig, op.output, n_rows);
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

/* `weights` is [n_parts * n_outputs][n_inputs]. Two parts are a gate and its up. */
static struct matrix *load(struct rig *rig, const float *weights, int32_t n_parts, int32_t n_outputs, int32_t n_inputs)
{
    struct matrix_source source = {.n_parts = n_parts, .gated = n_parts == 2};
    for (int32_t i = 0; i < n_parts; i++)
        source.part[i] =
            (struct host_tensor){weights + i * n_outputs * n_inputs, DTYPE_FLOAT32, n_outputs, n_inputs, n_inputs, 1};
    return rig_matrix(rig, &source);
}

static double dot(const float *a, const float *b, int32_t count, double *size)
{
    double sum = 0;
    *size = 0;
    for (int32_t i = 0; i < count; i++) {
        sum += (double)a[i] * b[i];
        *size += fabs((double)a[i] * b[i]);
    }
    return sum;
}

static void check_lossless(struct rig *rig, struct linear_op op, int32_t n_rows)
{
    int32_t n_inputs = activation_width(&rig->config.shape, op.input), n_parts = op.epilogue == EPILOGUE_SWIGLU ? 2 : 1;
    int32_t n_outputs = activation_width(&rig->config.shape, op.output);
    const float *weights = lossless_rows(rig, n_parts * n_outputs, n_inputs),
                *input = lossless_rows(rig, n_rows, n_inputs);
    const float *before = rig_random(rig, (size_t)n_rows * n_outputs, 1);
    op.matrix = load(rig, weights, n_parts, n_outputs, n_inputs);
    rig_write(rig, op.output, before, n_rows);
    const float *actual = multiply(rig, op, input, n_rows);
    for (int32_t row = 0; row < n_rows; row++, input += n_inputs)
        for (int32_t column = 0; column < n_outputs; column++, actual++, before++) {
            double size, up_size, y = dot(input, weights + column * n_inputs, n_inputs, &size);
            if (op.epilogue == EPILOGUE_ADD)
                y += *before;
            if (op.epilogue == EPILOGUE_SWIGLU) {
                y = y / (1 + exp(-y)) * dot(input, weights + (n_outputs + column) * n_inputs, n_inputs, &up_size);
                size *= up_size;
            }
            if (!(fabs(*actual - y) <= 5e-7 * (1 + size)))
                fail_msg("row %d of %d, column %d: got %.9g, expected %.9g", row, n_rows, column, *actual, y);
        }
}

static void lossless_products_are_exact(void **state)
{
    static const struct linear_op ops[] = {
        {.input = ACTIVATION_NORMED, .output = ACTIVATION_HIDDEN, .epilogue = EPILOGUE_SWIGLU},
        {.input = ACTIVATION_ATTENDED, .output = ACTIVATION_RESIDUAL, .epilogue = EPILOGUE_ADD},
        {.input = ACTIVATION_HIDDEN, .output = ACTIVATION_RESIDUAL, .epilogue = EPILOGUE_ADD},
        {.input = ACTIVATION_FINAL, .output = ACTIVATION_LOGITS, .epilogue = EPILOGUE_STORE},
    };
    struct rig rig;
    open_rig(&rig, state, awkward);
    for (int32_t n_rows = 1; n_rows <= 14; n_rows++)
        check_lossless(&rig, ops[n_rows % COUNT_OF(ops)], n_rows);
    check_lossless(&rig, ops[0], MAX_ROWS);
    rig_close(&rig);

    open_rig(&rig, state, (struct model_shape){1, 8, 8, 1, 1, 16, 8}); /* narrower than a group */
    check_lossless(&rig, ops[2], MAX_ROWS);
    rig_close(&rig);
}

/* So many wide rows are taken in slices, and one row alone is not. */
static void slices_change_no_bit(void **state)
{
    enum { WIDTH = 2808, N_ROWS = 119, N_OUTPUTS = 8 };
    struct rig rig;
    open_rig(&rig, state, (struct model_shape){1, WIDTH, 8, 1, 1, 16, N_OUTPUTS});
    struct linear_op op = {.input = ACTIVATION_FINAL, .output = ACTIVATION_LOGITS};
    op.matrix = load(&rig, rig_random(&rig, N_OUTPUTS * WIDTH, 1), 1, N_OUTPUTS, WIDTH);
    const float *input = rig_random(&rig, N_ROWS * WIDTH, 1), *together = multiply(&rig, op, input, N_ROWS);
    for (int32_t row = 0; row < N_ROWS; row += 13) {
        const float *alone = multiply(&rig, op, input + row * WIDTH, 1);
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
    open_rig(&rig, state, awkward);
    int32_t width = awkward.d_model, n_vocab = awkward.n_vocab, tokens[MAX_ROWS];
    float *table = rig_random(&rig, (size_t)n_vocab * width, 1),
          *turned = rig_alloc(&rig, n_vocab * width, sizeof(float));
    for (int32_t row = 0; row < n_vocab; row++) {
        tokens[row] = row;
        for (int32_t i = 0; i < width; i++)
            turned[i * n_vocab + row] = table[row * width + i] *= ldexpf(1, row - 40 + 5 * (i / GROUP));
    }
    struct matrix_source source = {{{turned, DTYPE_FLOAT32, n_vocab, width, 1, n_vocab}}, 1, false};
    rig_add_span(&rig, tokens, rig_shuffled(&rig, rig.n_blocks), 0, n_vocab, 0);
    rig_run(&rig, enqueue, &(struct one_op){.embed = {rig_matrix(&rig, &source), NULL}});
    assert_rounded(rig_read(&rig, ACTIVATION_RESIDUAL, n_vocab), table, n_vocab, width, 0.516, 0.076);
    rig_close(&rig);
}

/* Multiplies by 127 times the identity, which int8 holds exactly. */
static struct linear_op scaled_identity(struct rig *rig, int32_t width)
{
    float *weights = rig_alloc(rig, (size_t)width * width, sizeof *weights);
    for (int32_t i = 0; i < width * width; i++)
        weights[i] = i % (width + 1) ? 0 : 127;
    return (struct linear_op){ACTIVATION_FINAL, ACTIVATION_LOGITS, EPILOGUE_STORE, load(rig, weights, 1, width, width),
                              NULL};
}

static void inputs_are_rounded_to_the_nearest_step(void **state)
{
    enum { WIDTH = 72, N_ROWS = 50 };
    struct rig rig;
    open_rig(&rig, state, (struct model_shape){1, WIDTH, 8, 1, 1, 16, WIDTH});
    float *input = rig_random(&rig, N_ROWS * WIDTH, 1);
    for (int32_t i = 0; i < N_ROWS * WIDTH; i++)
        input[i] *= ldexpf(1, i / WIDTH - 25 + 5 * (i % WIDTH / GROUP));
    const float *actual = multiply(&rig, scaled_identity(&rig, WIDTH), input, N_ROWS);
    for (int32_t i = 0; i < N_ROWS * WIDTH; i++)
        input[i] *= 127;
    assert_rounded(actual, input, N_ROWS, WIDTH, 0.5001, 0.087);
    rig_close(&rig);
}

static void what_is_not_finite_spoils_only_its_row_or_column(void **state)
{
    enum { N_ROWS = 6, ZEROS = 2, TINY = 3 };
    struct rig rig;
    open_rig(&rig, state, awkward);
    int32_t width = awkward.d_model, n_vocab = awkward.n_vocab;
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
    struct linear_op op = {ACTIVATION_FINAL, ACTIVATION_LOGITS, EPILOGUE_STORE, load(&rig, weights, 1, n_vocab, width),
                           NULL};
    const float *actual = multiply(&rig, op, input, N_ROWS);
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
                                  int32_t least_chunk, int32_t largest_chunk)
{
    rig_open(rig, &(struct target){.open = cpu_backend_open, .instruction_set = set}, config,
             (struct step_limits){MAX_ROWS, N_SEQUENCES, MAX_ROWS, 0, LENGTH}, N_SEQUENCES * SEQUENCE_BLOCKS);
    const struct toy_model *model = toy_model_load(rig, style);
    int32_t n_vocab = config.shape.n_vocab, tokens[N_SEQUENCES * LENGTH], n_done[N_SEQUENCES] = {0};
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
        rig_run(rig, toy_forward, model);
        const float *rows = rig_read(rig, ACTIVATION_LOGITS, n_rows);
        for (int32_t row = 0; row < n_rows; row++)
            memcpy(logits + place[row] * n_vocab, rows + row * n_vocab, n_vocab * sizeof *rows);
    }
    return logits;
}

/* Against plain C on one thread, in one step. */
static void check_invariance(const char *set, struct backend_config config, enum toy_style style)
{
    static const int32_t largest_chunk[] = {1, 7, LENGTH};
    struct rig reference, rig;
    config.quantization = QUANTIZATION_INT8;
    config.n_threads = 1;
    const float *expected = run_in_chunks(&reference, "c", config, style, LENGTH, LENGTH);
    int32_t count = N_SEQUENCES * LENGTH * config.shape.n_vocab;
    for (int32_t i = 0; i < count; i++)
        assert_true(isfinite(expected[i]) && expected[i] != 0);
    for (size_t i = 0; i < COUNT_OF(largest_chunk); i++, config.n_threads++) {
        const float *actual = run_in_chunks(&rig, set, config, style, 0, largest_chunk[i]);
        assert_string_equal(rig.backend->identity, reference.backend->identity);
        assert_true(memcmp((const void *)actual, (const void *)expected, count * sizeof *actual) == 0);
        rig_close(&rig);
    }
    rig_close(&reference);
}

static void neighbours_chunks_and_threads_leave_the_bits_of_plain_c(void **state)
{
    check_invariance(*state,
                     (struct backend_config){.shape = {2, 40, 56, 3, 1, 16, 37}, .precision = PRECISION_BFLOAT16},
                     TOY_LLAMA);
    check_invariance(*state, (struct backend_config){.shape = {1, 72, 40, 1, 1, 16, 20}}, TOY_GPT2);
}

int main(void)
{
    int n_failed = 0;
    for (enum instruction_set set = 0; set < INSTRUCTION_SET_COUNT; set++) {
        void *name = (void *)instruction_set_name(set);
        printf("%s%s\n", instruction_set_supported(set) ? "" : "SKIPPED: this machine cannot run ", (char *)name);
        const struct CMUnitTest tests[] = {
            cmocka_unit_test_prestate(lossless_products_are_exact, name),
            cmocka_unit_test_prestate(slices_change_no_bit, name),
            cmocka_unit_test_prestate(weights_are_rounded_better_than_by_the_plain_scale, name),
            cmocka_unit_test_prestate(inputs_are_rounded_to_the_nearest_step, name),
            cmocka_unit_test_prestate(what_is_not_finite_spoils_only_its_row_or_column, name),
            cmocka_unit_test_prestate(neighbours_chunks_and_threads_leave_the_bits_of_plain_c, name),
        };
        if (instruction_set_supported(set))
            n_failed += cmocka_run_group_tests(tests, NULL, NULL);
    }
    return n_failed != 0;
}
