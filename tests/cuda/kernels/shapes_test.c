/* Sizes that matter to these kernels and that the seam's own tests do not reach, against the interpreter. The
 * argument "quick" leaves out the slow cases. */
#include <math.h>

#include "kernels/cuda/attention/attention.h"
#include "tests/kernels/forward/rig.h"

static void open_rig(struct rig *rig, void **state, struct program program, struct step_limits limits)
{
    struct target targets[MAX_TARGETS];
    assert_int_equal(list_targets(targets), 1);
    rig_open(rig, (struct rig_setup){
                      .target = targets,
                      .config.precision = *(enum precision *)*state,
                      .program = program,
                      .limits = limits,
                      .n_blocks = divide_up(limits.max_context, KV_BLOCK_TOKENS),
                      .interprets = true,
                  });
}

static const float *assert_near(struct rig *rig, int32_t value, int32_t n_rows)
{
    return rig_compare(rig, value, n_rows, 0, rig->config.precision == PRECISION_FLOAT32 ? 1e-5 : 1e-2);
}

/* The table goes up in several pieces, and a row takes several warps, the last of them part full. */
static void a_wide_model_is_embedded_and_normed(void **state)
{
    enum { WIDTH = 1096, N_TOKENS = 333, N_ROWS = 9 };
    struct program program = {0};
    add_embed(&program, N_TOKENS, WIDTH, false, 1);
    add_norm(&program, (struct value){.width = WIDTH}, false);
    add_norm(&program, (struct value){.width = WIDTH}, true);
    struct rig rig;
    open_rig(&rig, state, program, (struct step_limits){N_ROWS, 1, 1, 0, KV_BLOCK_TOKENS});
    const float *table = rig_random(&rig, N_TOKENS * WIDTH, 1);
    float *by_column = rig_alloc(&rig, N_TOKENS * WIDTH, sizeof *by_column);
    for (int32_t i = 0; i < N_TOKENS * WIDTH; i++)
        by_column[i % WIDTH * N_TOKENS + i / WIDTH] = table[i];
    const struct host_tensor stored[] = {{table, DTYPE_FLOAT32, N_TOKENS, WIDTH, WIDTH, 1, NULL},
                                         {by_column, DTYPE_FLOAT32, N_TOKENS, WIDTH, 1, N_TOKENS, NULL}};
    const int32_t *token = rig_shuffled(&rig, N_TOKENS), block = 0;
    for (int i = 0; i < 2; i++) {
        const struct op *embed = rig.program.op, *norm = &rig.program.op[1 + i];
        rig_load_from(&rig, embed->embed.tokens, table, &(struct matrix_source){{stored[i]}, .n_parts = 1});
        rig_add_span(&rig, token, &block, 0, N_ROWS, 0);
        rig_run_op(&rig, 0);
        rig_write(&rig, norm->input, rig_compare(&rig, embed->output, N_ROWS, 0, 0), N_ROWS);
        rig_load(&rig, norm->norm.weight, rig_random(&rig, WIDTH, 1));
        rig_add_span(&rig, token, &block, 0, N_ROWS, 0);
        rig_run_op(&rig, 1 + i);
        assert_near(&rig, norm->output, N_ROWS);
    }
    rig_close(&rig);
}

/* One sequence in a cache of shuffled blocks. */
struct sequence {
    struct rig rig;
    int32_t length, qkv_width, width;
    float *qkv; /* [length][qkv_width] */
    const int32_t *blocks;
    const struct op *op; /* attend */
};

static void sequence_open(struct sequence *sequence, void **state, int32_t n_heads, int32_t n_kv_heads,
                          int32_t head_dim, int32_t length, int32_t max_tokens)
{
    struct rig *rig = &sequence->rig;
    open_rig(rig, state, attention_program(n_heads, n_kv_heads, head_dim, 10 / sqrtf((float)head_dim), false),
             (struct step_limits){max_tokens, 4, 1, 0, length});
    sequence->op = &rig->program.op[ATTEND_OP];
    sequence->length = length;
    sequence->qkv_width = rig_width(rig, sequence->op->input);
    sequence->width = rig_width(rig, sequence->op->output);
    sequence->qkv = rig_random(rig, (size_t)length * sequence->qkv_width, 1);
    sequence->blocks = rig_shuffled(rig, rig->n_blocks);
}

static void sequence_store(struct sequence *sequence)
{
    struct rig *rig = &sequence->rig;
    for (int32_t first = 0; first < sequence->length; first += rig->limits.max_tokens) {
        int32_t count = MIN(rig->limits.max_tokens, sequence->length - first);
        rig_write(rig, sequence->op->input, sequence->qkv + first * sequence->qkv_width, count);
        rig_add_span(rig, NULL, sequence->blocks, first, count, 0);
        rig_run_op(rig, STORE_KV_OP);
    }
}

/* The rows of the `count` positions before `end`, computed as one span. */
static const float *attend_to_end(struct sequence *sequence, int32_t end, int32_t count)
{
    rig_write(&sequence->rig, sequence->op->input, sequence->qkv + (end - count) * sequence->qkv_width, count);
    rig_add_span(&sequence->rig, NULL, sequence->blocks, end - count, count, 0);
    rig_run_op(&sequence->rig, ATTEND_OP);
    return rig_read(&sequence->rig, sequence->op->output, count);
}

/* The first and last positions of a chunk at the sequence's end, in it and each alone. */
static void check_both_schedules(struct sequence *sequence, int32_t count)
{
    sequence_store(sequence);
    const float *chunk = attend_to_end(sequence, sequence->length, count);
    assert_near(&sequence->rig, sequence->op->output, count);
    for (int32_t row = 0; row < count; row += count - 1) {
        int32_t position = sequence->length - count + row;
        assert_memory_equal(attend_to_end(sequence, position + 1, 1), chunk + row * sequence->width,
                            sequence->width * sizeof(float));
    }
    rig_close(&sequence->rig);
}

static void check_head_size(void **state, int32_t head_dim)
{
    struct sequence sequence;
    sequence_open(&sequence, state, 3, 1, head_dim, 69, 48);
    check_both_schedules(&sequence, 47);
}

static void heads_that_fill_a_kernel_or_leave_a_part_half_empty(void **state)
{
    check_head_size(state, 128);
    check_head_size(state, 144);
    check_head_size(state, 272);
}

static void every_head_size(void **state)
{
    for (int32_t head_dim = 16; head_dim <= MAX_HEAD_DIM; head_dim += 16)
        check_head_size(state, head_dim);
}

static void more_splits_than_a_merge_loads_at_once(void **state)
{
    struct sequence sequence;
    sequence_open(&sequence, state, 9, 1, 16, 9 * ATTENTION_SPLIT_KEYS + 3, 64);
    check_both_schedules(&sequence, 8);
}

static void a_group_larger_than_a_warp_takes(void **state)
{
    struct sequence sequence;
    sequence_open(&sequence, state, 19, 1, 16, ATTENTION_SPLIT_KEYS + 1, 64);
    check_both_schedules(&sequence, 3); /* narrow too, with rows that see nothing of the second split */
}

static void a_value_that_is_not_finite_reaches_only_later_positions(void **state)
{
    enum { LENGTH = 18, BAD = 7 };
    struct sequence sequence;
    sequence_open(&sequence, state, 1, 1, 16, LENGTH, LENGTH);
    sequence.qkv[(BAD + 1) * sequence.qkv_width - 1] = INFINITY;
    sequence_store(&sequence);
    const float *actual = attend_to_end(&sequence, LENGTH, LENGTH);
    assert_near(&sequence.rig, sequence.op->output, BAD);
    for (int32_t position = BAD; position < LENGTH; position++)
        assert_true(isnan(actual[position * sequence.width]));
    rig_close(&sequence.rig);
}

/* 128 tokens with 129 splits each are more than a step keeps partial results for, so the span turns wide. */
static void a_span_without_room_for_partials_keeps_its_bits(void **state)
{
    struct sequence sequence;
    sequence_open(&sequence, state, 1, 1, 16, 128 * ATTENTION_SPLIT_KEYS + 20, 128);
    check_both_schedules(&sequence, 128);
}

/* One schedule starts its fold from the sink, and the other leaves that to the merge. */
static void a_sink_counts_once_in_both_schedules(void **state)
{
    enum { LENGTH = 9, N_HEADS = 8 };
    struct program program = attention_program(N_HEADS, 1, 16, 0.1f, false);
    program.op[ATTEND_OP].attend.sinks = add_weight(&program, N_HEADS, 0);
    struct sequence sequence = {.length = LENGTH, .qkv_width = (N_HEADS + 2) * 16, .width = N_HEADS * 16};
    open_rig(&sequence.rig, state, program, (struct step_limits){LENGTH, 1, 1, 0, LENGTH});
    sequence.op = &sequence.rig.program.op[ATTEND_OP];
    sequence.qkv = rig_random(&sequence.rig, (size_t)LENGTH * sequence.qkv_width, 1);
    sequence.blocks = rig_shuffled(&sequence.rig, 1);
    check_both_schedules(&sequence, LENGTH);
}

/* Two route ops write one value, so the second stack must not reuse the first one's sorting. */
static void new_routes_are_sorted_anew(void **state)
{
    enum { WIDTH = 8, N_EXPERTS = 8, N_TOKENS = 7 };
    struct program program = {0};
    int32_t routes = add_given(&program, (struct value){.width = 2}), output = 0;
    for (int i = 0; i < 2; i++) {
        int32_t embed = add_embed(&program, N_TOKENS, WIDTH, false, 1), input = program.op[embed].output;
        program_add_op(&program, (struct op){OP_ROUTE, input, routes, .route.scale = 1});
        struct linear_op stack = {.matrix = program.n_weights + 1, .scale = 1, .n_stacked = N_EXPERTS};
        for (int expert = 0; expert < N_EXPERTS; expert++)
            add_weight(&program, WIDTH, WIDTH);
        output = add_given(&program, (struct value){.width = WIDTH});
        program_add_op(&program, (struct op){OP_LINEAR, input, output, routes, .linear = stack});
    }
    program.logits = add_given(&program, (struct value){.width = WIDTH, .rows = ROWS_OF_LOGITS});
    program_add_op(&program, (struct op){.kind = OP_SELECT, .input = output, .output = program.logits});
    struct rig rig;
    open_rig(&rig, state, program, (struct step_limits){N_TOKENS, 1, N_TOKENS, 0, KV_BLOCK_TOKENS});
    rig_add_span(&rig, rig_shuffled(&rig, N_TOKENS), rig_shuffled(&rig, 1), 0, N_TOKENS, 1);
    rig_run(&rig);
    assert_near(&rig, rig.program.logits, N_TOKENS);
    rig_close(&rig);
}

int main(int argc, char **argv)
{
    int n_failed = 0;
    for (enum precision precision = PRECISION_FLOAT32; precision <= PRECISION_BFLOAT16; precision++) {
        const struct CMUnitTest quick[] = {
            cmocka_unit_test_prestate(a_wide_model_is_embedded_and_normed, &precision),
            cmocka_unit_test_prestate(heads_that_fill_a_kernel_or_leave_a_part_half_empty, &precision),
            cmocka_unit_test_prestate(more_splits_than_a_merge_loads_at_once, &precision),
            cmocka_unit_test_prestate(a_group_larger_than_a_warp_takes, &precision),
            cmocka_unit_test_prestate(a_value_that_is_not_finite_reaches_only_later_positions, &precision),
            cmocka_unit_test_prestate(a_sink_counts_once_in_both_schedules, &precision),
            cmocka_unit_test_prestate(new_routes_are_sorted_anew, &precision),
        };
        const struct CMUnitTest slow[] = {
            cmocka_unit_test_prestate(every_head_size, &precision),
            cmocka_unit_test_prestate(a_span_without_room_for_partials_keeps_its_bits, &precision),
        };
        n_failed += cmocka_run_group_tests(quick, NULL, NULL);
        if (argc < 2 || strcmp(argv[1], "quick") != 0)
            n_failed += cmocka_run_group_tests(slow, NULL, NULL);
    }
    return n_failed != 0;
}
