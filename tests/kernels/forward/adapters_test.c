/* Adapters against the interpreter, which merges them into the matrices: op by op, and then in whole programs. */
#include <math.h>

#include "tests/kernels/forward/adapters.h"

enum { N_SPANS = 6, N_ROWS = 31, MAX_CONTEXT = 64, N_BLOCKS = 8, N_VOCAB = 45 };

static void open_rig(struct rig *rig, void **state, struct program program)
{
    const struct subject *subject = *state;
    rig_open(rig, (struct rig_setup){
                      .target = subject->target,
                      .config = {.precision = subject->precision, .n_threads = 3, .adapters = {3, TEST_MAX_RANK}},
                      .program = program,
                      .limits = {N_ROWS, N_SPANS, N_ROWS, 0, MAX_CONTEXT},
                      .n_blocks = N_BLOCKS,
                      .n_states = 1,
                      .interprets = true,
                  });
}

/* Runs of every length that the kernels treat apart, with an adapter that comes back and rows that have none. */
static void add_spans(struct rig *rig, const struct test_adapter *const adapter[3])
{
    static const struct {
        int32_t n_tokens, adapter;
    } spans[N_SPANS] = {{1, 0}, {3, -1}, {15, 1}, {2, 2}, {7, 0}, {3, 1}};
    const int32_t *blocks = rig_shuffled(rig, N_BLOCKS);
    for (int i = 0; i < N_SPANS; i++) {
        struct span *span = rig_add_span(rig, rig_shuffled(rig, N_VOCAB), blocks, i, spans[i].n_tokens, 0);
        rig_use_adapter(rig, span, spans[i].adapter < 0 ? NULL : adapter[spans[i].adapter]);
    }
}

static void every_epilogue_and_table_matches(void **state)
{
    struct program program = {0};
    add_embed(&program, N_VOCAB, 40, true, 1.5f);
    static const enum epilogue epilogues[] = {EPILOGUE_STORE, EPILOGUE_ADD, EPILOGUE_GELU, EPILOGUE_SWIGLU};
    for (int i = 0; i < 8; i++)
        add_linear(&program, i % 2 ? 72 : 32, (struct value){.width = 8 + 24 * i}, epilogues[i / 2], i % 3,
                   i < 4 ? 0.6f : 1);
    struct rig rig;
    open_rig(&rig, state, program);
    const struct test_adapter *adapter[] = {rig_make_adapter(&rig, 1, 1), rig_make_adapter(&rig, 2, TEST_MAX_RANK),
                                            rig_make_adapter(&rig, 3, 8)};
    const struct subject *subject = *state;
    for (int32_t i = 0; i < rig.program.n_ops; i++) {
        const struct op *op = &rig.program.op[i];
        for (int32_t value = op->input, n_left = 2; value && n_left-- > 0; value = op->output)
            rig_write(&rig, value, rig_random(&rig, (size_t)N_ROWS * rig_width(&rig, value), 1), N_ROWS);
        add_spans(&rig, adapter);
        rig_run_op(&rig, i);
        rig_compare(&rig, op->output, N_ROWS, subject->target->tolerance[subject->precision], 2e-6);
    }
    rig_close(&rig);
}

/* In bfloat16 a near tie in a router may fall either way, and the other tests cover that precision. */
static void whole_programs_match(void **state)
{
    enum { LENGTH = 9 };
    const struct subject *subject = *state;
    static const enum toy_style styles[] = {TOY_SPARSE, TOY_HYBRID};
    for (size_t style = 0; subject->precision == PRECISION_FLOAT32 && style < COUNT_OF(styles); style++) {
        struct rig rig;
        open_rig(&rig, state,
                 toy_program(styles[style], (struct toy_shape){4, 24, 24, 2, 1, 16, N_VOCAB}, MAX_CONTEXT));
        const int32_t *tokens = rig_shuffled(&rig, N_VOCAB), *blocks = rig_shuffled(&rig, N_BLOCKS);
        for (int i = 0; i < 3; i++)
            rig_use_adapter(&rig, rig_add_span(&rig, tokens, blocks + i, 0, LENGTH, LENGTH - 1),
                            i == 1 ? NULL : rig_make_adapter(&rig, 1 + i, 5));
        rig_run(&rig);
        const float *logits = rig_compare(&rig, rig.program.logits, 3 * 2, 0, 2e-4);
        assert_true(fabsf(logits[0] - logits[2 * N_VOCAB]) > 0.01f);
        rig_close(&rig);
    }
}

int main(void)
{
    struct target targets[MAX_TARGETS];
    struct CMUnitTest tests[] = {
        cmocka_unit_test(every_epilogue_and_table_matches),
        cmocka_unit_test(whole_programs_match),
    };
    return run_on_every_subject(tests, COUNT_OF(tests), targets, list_targets(targets));
}
