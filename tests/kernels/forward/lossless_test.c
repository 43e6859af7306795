/* Packed weights against plain ones, bit for bit, on values that real models do not have. */
#include "kernels/cpu/layout.h"
#include "tests/kernels/forward/rig.h"

enum { N_INPUTS = 584, N_OUTPUTS = 72, MAX_ROWS = 30 };
enum { EMBED, LINEAR };

enum spread {
    SPREAD_EVEN,
    SPREAD_WITH_ODD_ONES, /* zeros of both signs, denormals, tiny weights and outliers among ordinary ones */
    SPREAD_ALL_TINY,
    SPREAD_ANY_BITS, /* which does not pack */
    SPREAD_COUNT,
};

static uint16_t random_weight(uint64_t *random, enum spread spread)
{
    uint16_t bits = (uint16_t)random_below(random, 1 << 16), rest = bits & 0x807f;
    int32_t exponent = spread == SPREAD_ALL_TINY ? random_below(random, 9) : 118 + random_below(random, 6);
    if (spread == SPREAD_ANY_BITS || (spread == SPREAD_WITH_ODD_ONES && random_below(random, 40) == 0))
        exponent = random_below(random, spread == SPREAD_ANY_BITS ? 200 : random_below(random, 400) ? 118 : 180);
    if (spread == SPREAD_WITH_ODD_ONES && random_below(random, 20) == 0)
        return bits & (random_below(random, 2) ? 0x8000 : 0x807f);
    return (uint16_t)(rest | exponent << 7);
}

static void open_with(struct rig *rig, const struct subject *subject, const uint16_t *weights, bool is_plain)
{
    struct program program = {0};
    add_embed(&program, N_OUTPUTS, N_INPUTS, false, 1);
    add_linear(&program, N_INPUTS, (struct value){.width = N_OUTPUTS}, EPILOGUE_STORE, false, 1);
    rig_open(rig, (struct rig_setup){
                      .target = subject->target,
                      .config = {.precision = subject->precision, .n_threads = 2, .keeps_weights_plain = is_plain},
                      .program = program,
                      .limits = {N_OUTPUTS, 1, N_OUTPUTS, 0, N_OUTPUTS},
                      .n_blocks = 5,
                  });
    struct host_tensor tensor = {weights,          DTYPE_BFLOAT16, N_OUTPUTS, N_INPUTS, .output_stride = N_INPUTS,
                                 .input_stride = 1};
    for (int32_t weight = 1; weight <= 2; weight++)
        rig_load_from(rig, weight, NULL, &(struct matrix_source){{tensor}, .n_parts = 1});
}

static const void *run(struct rig *rig, int32_t index, int32_t n_rows)
{
    const struct op *op = &rig->program.op[index];
    if (op->input)
        rig_write(rig, op->input, rig_random(rig, (size_t)n_rows * N_INPUTS, 1), n_rows);
    rig_add_span(rig, rig_shuffled(rig, N_OUTPUTS), rig_shuffled(rig, rig->n_blocks), 0, n_rows, 0);
    rig_run_op(rig, index);
    return rig_read(rig, op->output, n_rows);
}

static void packed_weights_give_the_bits_of_plain_ones(void **state)
{
    static const int32_t row_counts[] = {1, 2, 3, 4, 5, 12, MAX_ROWS};
    static uint16_t weights[N_OUTPUTS * N_INPUTS];
    uint64_t random = 1;
    for (enum spread spread = 0; spread < SPREAD_COUNT; spread++) {
        for (size_t i = 0; i < COUNT_OF(weights); i++)
            weights[i] = random_weight(&random, spread);
        struct rig packed, plain;
        open_with(&packed, *state, weights, false);
        open_with(&plain, *state, weights, true);
        assert_null(plain.weight[2].matrix->notes);
        assert_int_equal(packed.weight[2].matrix->notes != NULL, spread != SPREAD_ANY_BITS);
        assert_memory_equal(run(&packed, EMBED, N_OUTPUTS), run(&plain, EMBED, N_OUTPUTS),
                            sizeof(float[N_OUTPUTS][N_INPUTS]));
        for (size_t i = 0; i < COUNT_OF(row_counts); i++)
            assert_memory_equal(run(&packed, LINEAR, row_counts[i]), run(&plain, LINEAR, row_counts[i]),
                                row_counts[i] * sizeof(float[N_OUTPUTS]));
        rig_close(&packed);
        rig_close(&plain);
    }
}

int main(void)
{
    struct target targets[MAX_TARGETS];
    struct CMUnitTest tests[] = {cmocka_unit_test(packed_weights_give_the_bits_of_plain_ones)};
    return run_on_every_subject(tests, COUNT_OF(tests), targets, list_targets(targets));
}
