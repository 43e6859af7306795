/* Each op alone, at sizes that fill no tile, and then whole programs, against the interpreter: on every target and in
 * both precisions. */
#include <math.h>

#include "tests/kernels/forward/rig.h"

enum { MAX_ROWS = 136, MAX_CONTEXT = 600, WIDTH = 72, N_VOCAB = 77 };

static void open_rig(struct rig *rig, void **state, struct program program)
{
    const struct subject *subject = *state;
    rig_open(rig, (struct rig_setup){
                      .target = subject->target,
                      .config = {.precision = subject->precision, .n_threads = 2},
                      .program = program,
                      .limits = {MAX_ROWS, 4, MAX_ROWS, 0, MAX_CONTEXT},
                      .n_blocks = 48,
                      .interprets = true,
                  });
}

static double tolerance(void **state)
{
    const struct subject *subject = *state;
    return subject->target->tolerance[subject->precision];
}

static void add_rows(struct rig *rig, const int32_t *tokens, int32_t first, int32_t count, int32_t logit_every)
{
    rig_add_span(rig, tokens, rig_shuffled(rig, rig->n_blocks), first, count, logit_every);
}

/* Writes a random element, and returns its value. One float16 in four is subnormal. */
static float random_element(struct rig *rig, enum dtype dtype, char *to)
{
    float value = random_signed(&rig->random);
    uint16_t half;
    if (dtype == DTYPE_FLOAT32) {
        memcpy(to, &value, sizeof value);
        return value;
    }
    if (dtype == DTYPE_BFLOAT16) {
        uint32_t bits;
        value = round_to_bits(value, 8);
        memcpy(&bits, &value, sizeof bits);
        half = (uint16_t)(bits >> 16);
    } else {
        int32_t exponent = random_below(&rig->random, 4) ? 12 + random_below(&rig->random, 3) : 0;
        int32_t fraction = random_below(&rig->random, 1024);
        half = (uint16_t)((value < 0) << 15 | exponent << 10 | fraction);
        value = copysignf(ldexpf((float)(exponent ? 1024 + fraction : fraction), MAX(exponent, 1) - 25), value);
    }
    memcpy(to, &half, sizeof half);
    return value;
}

/* An unaligned tensor with gaps between its rows. `values`, [n_outputs][n_inputs], gets what the rig should keep. */
static struct host_tensor random_tensor(struct rig *rig, enum dtype dtype, bool transposed, int32_t n_outputs,
                                        int32_t n_inputs, float *values)
{
    int64_t size = dtype == DTYPE_FLOAT32 ? 4 : 2;
    int64_t output_stride = transposed ? 1 : n_inputs + 3, input_stride = transposed ? n_outputs + 3 : 1;
    int64_t count = (n_outputs - 1) * output_stride + (n_inputs - 1) * input_stride + 1;
    char *data = (char *)rig_alloc(rig, count * size + 1, 1) + 1;
    memset(data, 0xff, count * size);
    for (int32_t output = 0; output < n_outputs; output++)
        for (int32_t input = 0; input < n_inputs; input++) {
            float value = random_element(rig, dtype, data + (output * output_stride + input * input_stride) * size);
            *values++ = rig->config.precision == PRECISION_BFLOAT16 ? round_to_bits(value, 8) : value;
        }
    return (struct host_tensor){data, dtype, n_outputs, n_inputs, output_stride, input_stride, NULL};
}

static void load_table(struct rig *rig, int32_t weight, enum dtype dtype, bool transposed)
{
    float *values = rig_alloc(rig, N_VOCAB * WIDTH, sizeof(float));
    struct matrix_source source = {{random_tensor(rig, dtype, transposed, N_VOCAB, WIDTH, values)}, .n_parts = 1};
    rig_load_from(rig, weight, values, &source);
}

static void embed_gathers_every_kind_of_tensor_exactly(void **state)
{
    struct rig rig;
    struct program program = {0};
    for (int kind = 0; kind < 6; kind++)
        add_embed(&program, N_VOCAB, WIDTH, kind >= 3, kind % 4 ? 1 : 8);
    open_rig(&rig, state, program);
    for (int kind = 0; kind < 6; kind++) {
        const struct op *op = &rig.program.op[kind];
        load_table(&rig, op->embed.tokens, kind % 3, kind % 2);
        if (op->embed.positions)
            load_table(&rig, op->embed.positions, kind % 3, false);
        add_rows(&rig, rig_shuffled(&rig, N_VOCAB), 2, N_VOCAB - 2, 0);
        rig_run_op(&rig, kind);
        const float *actual = rig_read(&rig, op->output, N_VOCAB - 2);
        for (int32_t i = 0; i < (N_VOCAB - 2) * WIDTH; i++)
            assert_true(actual[i] == (float)rig.interpreter->value[op->output].number[i]);
    }
    rig_close(&rig);
}

static void select_copies_the_wanted_rows(void **state)
{
    enum { N_ROWS = 41, EVERY = 3 };
    struct rig rig;
    struct program program = {0};
    int32_t input = program_add_value(&program, (struct value){.width = WIDTH, .is_given = true});
    int32_t output = program_add_value(&program, (struct value){.width = WIDTH, .rows = ROWS_OF_LOGITS});
    program_add_op(&program, (struct op){.kind = OP_SELECT, .input = input, .output = output});
    open_rig(&rig, state, program);
    rig_write(&rig, input, rig_random(&rig, N_ROWS * WIDTH, 1), N_ROWS);
    add_rows(&rig, NULL, 0, N_ROWS, EVERY);
    rig_run_op(&rig, 0);
    rig_compare(&rig, output, divide_up(N_ROWS, EVERY), 0, 0);
    rig_close(&rig);
}

static void norm_matches(void **state)
{
    enum { N_ROWS = 41, EVERY = 3 };
    struct rig rig;
    struct program program = {0};
    for (int kind = 0; kind < 4; kind++)
        add_norm(&program, (struct value){.width = WIDTH, .rows = kind < 2 ? ROWS_OF_TOKENS : ROWS_OF_LOGITS},
                 kind % 2);
    open_rig(&rig, state, program);
    float *input = rig_random(&rig, N_ROWS * WIDTH, 1);
    for (int32_t i = 0; i < N_ROWS * WIDTH; i++)
        input[i] += 0.5f;
    for (int kind = 0; kind < 4; kind++) {
        const struct op *op = &rig.program.op[kind];
        rig_load(&rig, op->norm.weight, rig_random(&rig, WIDTH, 1));
        if (op->norm.bias)
            rig_load(&rig, op->norm.bias, rig_random(&rig, WIDTH, 1));
        rig_write(&rig, op->input, input, N_ROWS);
        add_rows(&rig, NULL, 0, N_ROWS, EVERY);
        rig_run_op(&rig, kind);
        rig_compare(&rig, op->output, kind < 2 ? N_ROWS : divide_up(N_ROWS, EVERY), tolerance(state), 0);
    }
    rig_close(&rig);
}

/* `kind` varies the parts' types and orientation. */
static void load_parts(struct rig *rig, const struct op *op, int kind)
{
    struct weight_shape shape = rig->program.weight[op->linear.matrix];
    bool gated = op->linear.epilogue == EPILOGUE_SWIGLU;
    float *values = rig_alloc(rig, (size_t)shape.n_outputs * shape.n_inputs, sizeof(float));
    struct matrix_source source = {.n_parts = gated                                   ? 2
                                              : op->linear.epilogue == EPILOGUE_STORE ? 3
                                                                                      : 1,
                                   .gated = gated};
    for (int32_t i = 0, first = 0; i < source.n_parts; first += source.part[i++].n_outputs) {
        int32_t count = i + 1 == source.n_parts ? shape.n_outputs - first : shape.n_outputs / (gated ? 2 : 5);
        source.part[i] =
            random_tensor(rig, (kind + i) % 3, kind % 2, count, shape.n_inputs, values + first * shape.n_inputs);
    }
    rig_load_from(rig, op->linear.matrix, values, &source);
}

static void check_linear(void **state, struct rig *rig, int32_t index, int32_t n_rows)
{
    const struct op *op = &rig->program.op[index];
    rig_write(rig, op->input, rig_random(rig, (size_t)n_rows * rig_width(rig, op->input), 1), n_rows);
    rig_write(rig, op->output, rig_random(rig, (size_t)n_rows * rig_width(rig, op->output), 1), n_rows);
    add_rows(rig, NULL, 0, n_rows, 1);
    rig_run_op(rig, index);
    rig_compare(rig, op->output, n_rows, tolerance(state), 0);
}

static void linear_matches_with_every_epilogue(void **state)
{
    static const struct {
        int32_t n_inputs;
        struct value output;
        enum epilogue epilogue;
    } shapes[] = {
        {WIDTH, {.width = 480}, EPILOGUE_STORE},
        {288, {.width = WIDTH}, EPILOGUE_ADD},
        {WIDTH, {.width = 56, .is_multiplied = true}, EPILOGUE_GELU},
        {WIDTH, {.width = 56, .is_multiplied = true}, EPILOGUE_SWIGLU},
        {WIDTH, {.width = 56, .is_multiplied = true}, EPILOGUE_STORE},
        {WIDTH, {.width = N_VOCAB, .rows = ROWS_OF_LOGITS}, EPILOGUE_STORE},
    };
    struct rig rig;
    struct program program = {0};
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        for (int kind = 0; kind < 4; kind++) {
            float scale = kind >= 2 && shapes[i].epilogue <= EPILOGUE_ADD ? 0.3f : 1;
            add_linear(&program, shapes[i].n_inputs, shapes[i].output, shapes[i].epilogue, kind % 2, scale);
        }
    open_rig(&rig, state, program);
    for (int32_t i = 0; i < rig.program.n_ops; i++) {
        load_parts(&rig, &rig.program.op[i], i);
        check_linear(state, &rig, i, 1 + i * 4 % 15);
        if (i == 13)
            check_linear(state, &rig, i, MAX_ROWS - 1);
    }
    rig_close(&rig);
}

static void linear_matches_on_long_sums(void **state)
{
    struct rig rig;
    struct program program = {0};
    add_linear(&program, 1688, (struct value){.width = 40}, EPILOGUE_ADD, true, 1);
    open_rig(&rig, state, program);
    load_parts(&rig, rig.program.op, 1);
    check_linear(state, &rig, 0, 119);
    rig_close(&rig);
}

static void store_kv_normalises_and_rotates(void **state)
{
    enum { N_ROWS = 21, HEAD_DIM = 48 };
    struct rig rig;
    open_rig(&rig, state, attention_program(6, 2, HEAD_DIM, 1, true));
    int32_t qkv = rig.program.op[STORE_KV_OP].input;
    for (int32_t i = 1; i <= rig.program.n_weights; i++)
        rig_load(&rig, i, rig_random(&rig, HEAD_DIM, 1));
    rig_write(&rig, qkv, rig_random(&rig, N_ROWS * rig_width(&rig, qkv), 1), N_ROWS);
    add_rows(&rig, NULL, MAX_CONTEXT - N_ROWS, N_ROWS, 0);
    rig_run_op(&rig, STORE_KV_OP);
    rig_compare(&rig, qkv, N_ROWS, tolerance(state), 0);
    rig_close(&rig);
}

/* Attends from the last `n_queries` of `length` positions. One more position follows in the same span, and is NaN. */
static void check_attention(void **state, int32_t n_heads, int32_t n_kv_heads, int32_t head_dim, int32_t length,
                            int32_t n_queries)
{
    struct rig rig;
    open_rig(&rig, state, attention_program(n_heads, n_kv_heads, head_dim, 8 / sqrtf((float)head_dim), false));
    const struct op *op = &rig.program.op[ATTEND_OP];
    int32_t width = rig_width(&rig, op->input), first = length - n_queries;
    const int32_t *blocks = rig_shuffled(&rig, rig.n_blocks);
    float *qkv = rig_random(&rig, (size_t)(length + 1) * width, 1);
    for (int32_t i = 0; i < width; i++)
        qkv[length * width + i] = NAN;
    for (int32_t done = 0; done <= length; done += MAX_ROWS) {
        rig_write(&rig, op->input, qkv + done * width, MIN(MAX_ROWS, length + 1 - done));
        rig_add_span(&rig, NULL, blocks, done, MIN(MAX_ROWS, length + 1 - done), 0);
        rig_run_op(&rig, STORE_KV_OP);
    }
    /* Rows with no slot must leave the cache alone. */
    rig_write(&rig, op->input, qkv + length * width, 1);
    rig_add_span(&rig, NULL, blocks, 0, 1, 0);
    rig.step.kv_slot[0] = -1;
    rig_run_op(&rig, STORE_KV_OP);

    rig_write(&rig, op->input, qkv + first * width, n_queries + 1);
    rig_add_span(&rig, NULL, blocks, first, n_queries + 1, 0);
    rig_run_op(&rig, ATTEND_OP);
    /* A rounded weight moves by at most 2^-8 of itself, and the values lie within 1 of 0. */
    const struct subject *subject = *state;
    bool rounded = subject->target->rounds_weights && subject->precision == PRECISION_BFLOAT16;
    rig_compare(&rig, op->output, n_queries, tolerance(state), rounded ? 0x1p-8 : 0);
    assert_true(isnan(rig_read(&rig, op->output, n_queries + 1)[n_queries * n_heads * head_dim]));
    rig_close(&rig);
}

static void attention_matches_and_sees_nothing_later(void **state)
{
    check_attention(state, 6, 2, 48, 1, 1);
    check_attention(state, 6, 2, 48, 37, 37);
    check_attention(state, 3, 1, 64, 519, 10);
    check_attention(state, 4, 2, 32, 514, 4);
    check_attention(state, 2, 2, 16, 290, 61);
    check_attention(state, 7, 1, 256, 31, 9);
    check_attention(state, 50, 1, 16, 18, 3);
}

/* Two sequences: their prompts in one step, with logits for some tokens, and then a step that decodes both. Returns
 * the largest error of any logit. */
static double run_two_sequences(struct rig *rig)
{
    static const int32_t length[] = {37, 5}, blocks[][3] = {{7, 2, 40}, {11}};
    const int32_t *tokens = rig_shuffled(rig, N_VOCAB);
    double largest = 0;
    for (int decodes = 0; decodes < 2; decodes++) {
        for (int i = 0; i < 2; i++)
            rig_add_span(rig, tokens + i, blocks[i], decodes ? length[i] : 0, decodes ? 1 : length[i], decodes ? 1 : 4);
        int32_t n_logits = rig->step.n_logits;
        rig_run(rig);
        const float *actual = rig_logits(rig, n_logits);
        for (int32_t i = 0; i < n_logits * N_VOCAB; i++) {
            assert_true(isfinite(actual[i]));
            largest = MAX(largest, fabs(actual[i] - rig->interpreter->value[rig->program.logits].number[i]));
        }
    }
    return largest;
}

/* The logits spread by about 1. */
static void a_program_whose_layers_differ_matches(void **state)
{
    const struct subject *subject = *state;
    double allowed = subject->precision == PRECISION_FLOAT32 ? 2e-5 : 0.08;
    struct rig rig;
    open_rig(&rig, state, toy_program(TOY_MIXED, (struct toy_shape){5, 40, 24, .n_vocab = N_VOCAB}, MAX_CONTEXT));
    assert_int_equal(rig.program.n_ropes, 3);
    double error = run_two_sequences(&rig);
    if (!(error <= allowed))
        fail_msg("a logit is off by %.3g", error);

    /* The comparison would notice a layer that rotated by another's table. */
    const struct rope_table *rope = rig.program.rope;
    rig.interpreter->weight[rope[3].frequencies] = rig.interpreter->weight[rope[1].frequencies];
    assert_true(run_two_sequences(&rig) > 0.25);
    rig_close(&rig);
}

int main(void)
{
    struct target targets[MAX_TARGETS];
    struct CMUnitTest tests[] = {
        cmocka_unit_test(embed_gathers_every_kind_of_tensor_exactly),
        cmocka_unit_test(select_copies_the_wanted_rows),
        cmocka_unit_test(norm_matches),
        cmocka_unit_test(linear_matches_with_every_epilogue),
        cmocka_unit_test(linear_matches_on_long_sums),
        cmocka_unit_test(store_kv_normalises_and_rotates),
        cmocka_unit_test(attention_matches_and_sees_nothing_later),
        cmocka_unit_test(a_program_whose_layers_differ_matches),
    };
    return run_on_every_subject(tests, COUNT_OF(tests), targets, list_targets(targets));
}
