/* The ops of experts, windows and recurrent layers against the interpreter: each alone, and then in whole programs. */
#include <math.h>

#include "tests/kernels/forward/rig.h"

enum { MAX_ROWS = 150, MAX_CONTEXT = 800, N_BLOCKS = 60, N_STATES = 5, N_VOCAB = 45 };

static void open_rig(struct rig *rig, void **state, struct program program)
{
    const struct subject *subject = *state;
    rig_open(rig, (struct rig_setup){
                      .target = subject->target,
                      .config = {.precision = subject->precision, .n_threads = 2},
                      .program = program,
                      .limits = {MAX_ROWS, 4, MAX_ROWS, 0, MAX_CONTEXT},
                      .n_blocks = N_BLOCKS,
                      .n_states = N_STATES,
                      .interprets = true,
                  });
}

static double tolerance(void **state)
{
    const struct subject *subject = *state;
    return subject->target->tolerance[subject->precision];
}

static int32_t add_rows(struct program *program, int32_t width)
{
    return add_given(program, (struct value){.width = width});
}

static void write_random(struct rig *rig, int32_t value, int32_t n_rows)
{
    if (value)
        rig_write(rig, value, rig_random(rig, (size_t)n_rows * rig_width(rig, value), 1), n_rows);
}

/* Once its inputs are written. */
static const float *check_op(void **state, struct rig *rig, int32_t index, int32_t n_rows)
{
    rig_add_span(rig, NULL, rig_shuffled(rig, N_BLOCKS), 0, n_rows, 0);
    rig_run_op(rig, index);
    return rig_compare(rig, rig->program.op[index].output, n_rows, tolerance(state), 0);
}

static void check_every_op(void **state, struct program program, int32_t n_rows)
{
    struct rig rig;
    open_rig(&rig, state, program);
    for (int32_t i = 0; i < rig.program.n_ops; i++) {
        const struct op *op = &rig.program.op[i];
        write_random(&rig, op->output, n_rows);
        write_random(&rig, op->input, n_rows);
        write_random(&rig, op->other, n_rows);
        check_op(state, &rig, i, n_rows);
    }
    rig_close(&rig);
}

static void ops_along_a_row_match(void **state)
{
    enum { WIDTH = 40 };
    struct program program = {0};
    for (int kind = 0; kind < 8; kind++) {
        struct op op = {OP_POINTWISE, add_rows(&program, kind == 1 ? 1 : WIDTH),
                        .pointwise = {kind % ACTIVATION_COUNT, .scale = 0.7f}};
        op.other = kind == 0 ? 0 : add_rows(&program, kind == 3 ? 3 * WIDTH : WIDTH);
        op.output =
            kind == 4 ? op.other : add_given(&program, (struct value){.width = WIDTH, .is_multiplied = kind % 2});
        op.pointwise.adds = kind >= 4;
        op.pointwise.other_offset = kind == 3 ? WIDTH : 0;
        op.pointwise.factor = kind == 6 ? add_weight(&program, 1, 0) : 0;
        program_add_op(&program, op);
    }
    for (int adds = 0; adds < 2; adds++) {
        struct op op = {OP_COMBINE, add_rows(&program, 3 * WIDTH), .combine = {adds, 0.3f}};
        op.other = add_rows(&program, 2 * 3);
        op.output = add_given(&program, (struct value){.width = WIDTH, .is_multiplied = !adds});
        program_add_op(&program, op);
    }
    struct op join = {OP_JOIN, add_rows(&program, 3 * 24), .join = {3}};
    join.other = add_rows(&program, 3 * 8);
    join.output = add_rows(&program, 3 * 32);
    program_add_op(&program, join);
    for (int32_t n_weights = 32; n_weights <= 96; n_weights += 64) {
        struct op op = {OP_NORM, add_rows(&program, 96), .norm = {.epsilon = 0.01f, .group_width = 32}};
        op.norm.weight = add_weight(&program, n_weights, 0);
        op.output = add_given(&program, (struct value){.width = 96, .is_multiplied = n_weights == 96});
        program_add_op(&program, op);
    }
    check_every_op(state, program, 29);
}

static int32_t add_route(struct program *program, struct route_op route, int32_t n_experts, int32_t n_chosen)
{
    struct op op = {OP_ROUTE, add_rows(program, n_experts), .route = route};
    op.output = add_rows(program, 2 * n_chosen);
    return program_add_op(program, op);
}

static void routes_match(void **state)
{
    struct program program = {0};
    add_route(&program, (struct route_op){.scale = 1}, 7, 3);
    add_route(&program, (struct route_op){.renormalizes = true, .scale = 1}, 5, 5);
    add_route(&program, (struct route_op){.scale = 2, .expert_scales = add_weight(&program, 130, 0)}, 130, 1);
    add_route(&program, (struct route_op){.is_sigmoid = true, .scale = 1}, 9, 2);
    struct route_op grouped = {
        true, add_weight(&program, 20, 0), .n_groups = 5, .n_open_groups = 2, .renormalizes = true, .scale = 2.5f};
    add_route(&program, grouped, 20, 4);
    check_every_op(state, program, 50);
}

static void ties_go_to_the_lower_expert_and_a_nan_spoils_only_weights(void **state)
{
    static const float logits[][6] = {
        {0, 1, 0, 1, 1, 0}, {2, 2, 2, 2, 2, 2}, {0, 0, 0, 0, 0, NAN}, {1, 0, 0, 0, 0, -INFINITY}};
    struct rig rig;
    struct program program = {0};
    add_route(&program, (struct route_op){.renormalizes = true, .scale = 1}, 6, 2);
    open_rig(&rig, state, program);
    rig_write(&rig, rig.program.op->input, logits[0], 2);
    const float *routes = check_op(state, &rig, 0, 2);
    assert_memory_equal(routes, ((const float[]){1, 3, 0.5f, 0.5f, 0, 1, 0.5f, 0.5f}), 8 * sizeof(float));

    rig.interpreter = NULL;
    rig_write(&rig, rig.program.op->input, logits[2], 2);
    rig_add_span(&rig, NULL, rig_shuffled(&rig, N_BLOCKS), 0, 2, 0);
    rig_run_op(&rig, 0);
    routes = rig_read(&rig, rig.program.op->output, 2);
    for (int row = 0; row < 2; row++, routes += 4)
        assert_true(routes[0] == 0 && routes[1] == 1 && isnan(routes[2]) && isnan(routes[3]));
    rig_close(&rig);
}

enum { N_EXPERTS = 7, UNCHOSEN = 3 };

struct stack_case {
    enum epilogue epilogue;
    int32_t n_inputs, n_outputs;
    int32_t n_chosen; /* 0 takes all in order */
    bool splits_input, has_bias;
};

static void add_stack(struct program *program, struct stack_case it)
{
    int32_t n_segments = it.n_chosen ? it.n_chosen : N_EXPERTS,
            n_outputs = it.n_outputs * (epilogue_is_gated(it.epilogue) ? 2 : 1);
    struct op op = {OP_LINEAR,
                    .linear = {program->n_weights + 1, .epilogue = it.epilogue, .scale = 1, .n_stacked = N_EXPERTS}};
    op.linear.limit = it.epilogue == EPILOGUE_CLAMPED_SWIGLU || it.epilogue == EPILOGUE_SOFT_CAP ? 0.8f : 0;
    op.linear.alpha = it.epilogue == EPILOGUE_CLAMPED_SWIGLU ? 1.7f : 0;
    op.linear.bias = it.has_bias ? op.linear.matrix + N_EXPERTS : 0;
    for (int i = 0; i < (it.has_bias ? 2 : 1) * N_EXPERTS; i++)
        add_weight(program, n_outputs, i < N_EXPERTS ? it.n_inputs : 0);
    op.input = add_given(program, (struct value){.width = it.n_inputs * (it.splits_input ? n_segments : 1),
                                                 .is_multiplied = !it.splits_input});
    op.other = it.n_chosen ? add_rows(program, 2 * it.n_chosen) : 0;
    op.output = add_given(program, (struct value){.width = it.n_outputs * n_segments, .is_multiplied = !it.n_chosen});
    program_add_op(program, op);
}

/* Every row takes expert 0, so it has many tiles, and none takes UNCHOSEN, whose weights become NaN. */
static void write_routes(struct rig *rig, const struct op *op, int32_t n_rows)
{
    int32_t width = rig_width(rig, op->other);
    float *routes = rig_alloc(rig, (size_t)n_rows * width, sizeof *routes);
    for (int32_t row = 0; row < n_rows; row++)
        for (int32_t i = 1; i < width / 2; i++)
            routes[row * width + i] = (float)((i == 1 ? 1 : UNCHOSEN + 1) + random_below(&rig->random, i + 1));
    rig_write(rig, op->other, routes, n_rows);
    struct weight_shape shape = rig->program.weight[op->linear.matrix];
    rig_load(rig, op->linear.matrix + UNCHOSEN, rig_random(rig, (size_t)shape.n_outputs * shape.n_inputs, NAN));
}

static void stacks_match_with_every_epilogue(void **state)
{
    static const struct stack_case cases[] = {
        {EPILOGUE_SWIGLU, 72, 24, .n_chosen = 3},
        {EPILOGUE_STORE, 24, 40, 3, .splits_input = true, .has_bias = true},
        {EPILOGUE_CLAMPED_SWIGLU, 40, 56, 2, .has_bias = true},
        {EPILOGUE_GEGLU, 536, 8, .n_chosen = 1},
        {EPILOGUE_SQUARED_RELU, 8, 72, .n_chosen = 2},
        {EPILOGUE_SOFT_CAP, 24, 48, .splits_input = true},
    };
    struct rig rig;
    struct program program = {0};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        add_stack(&program, cases[i]);
    open_rig(&rig, state, program);
    for (int32_t i = 0; i < 2 * rig.program.n_ops; i++) {
        const struct op *op = &rig.program.op[i / 2];
        int32_t n_rows = i % 2 ? 1 : i == 0 ? MAX_ROWS - 1 : 27;
        write_random(&rig, op->input, n_rows);
        if (op->other)
            write_routes(&rig, op, n_rows);
        check_op(state, &rig, i / 2, n_rows);
    }
    rig_close(&rig);
}

struct attention_case {
    int32_t n_heads;
    struct cache_shape cache;
    int32_t length, n_queries;
    float soft_cap;
    bool has_sinks;
};

static struct program program_for(struct attention_case it)
{
    struct program program = {0};
    int32_t cache = program_add_cache(&program, it.cache), dim = it.cache.head_dim;
    int32_t heads = add_rows(&program, (it.n_heads + (it.cache.latent_dim ? 1 : 2) * it.cache.n_kv_heads) * dim);
    program_add_op(&program, (struct op){OP_STORE_KV, heads, heads, .store_kv = {cache, .n_heads = it.n_heads}});
    struct attend_op attend = {cache, it.n_heads, 8 / sqrtf((float)dim), .soft_cap = it.soft_cap};
    attend.sinks = it.has_sinks ? add_weight(&program, it.n_heads, 0) : 0;
    int32_t attended = add_rows(&program, it.n_heads * cache_value_dim(it.cache));
    program_add_op(&program, (struct op){OP_ATTEND, heads, attended, .attend = attend});
    return program;
}

static void check_attention(void **state, struct attention_case it)
{
    struct rig rig;
    open_rig(&rig, state, program_for(it));
    const struct op *op = &rig.program.op[ATTEND_OP];
    const int32_t *blocks = rig_shuffled(&rig, N_BLOCKS);
    for (int32_t done = 0; done < it.length; done += MAX_ROWS) {
        write_random(&rig, op->input, MIN(MAX_ROWS, it.length - done));
        rig_add_span(&rig, NULL, blocks, done, MIN(MAX_ROWS, it.length - done), 0);
        rig_run_op(&rig, STORE_KV_OP);
    }
    write_random(&rig, op->input, it.n_queries);
    rig_add_span(&rig, NULL, blocks, it.length - it.n_queries, it.n_queries, 0);
    rig_run_op(&rig, ATTEND_OP);
    const struct subject *subject = *state;
    bool rounded = subject->target->rounds_weights && subject->precision == PRECISION_BFLOAT16;
    rig_compare(&rig, op->output, it.n_queries, tolerance(state), rounded ? 0x1p-8 : 0);
    rig_close(&rig);
}

static void windows_sinks_caps_and_latents_match(void **state)
{
    static const struct attention_case cases[] = {
        {2, {2, 16, .window = 1}, 40, .n_queries = 40},
        {6, {2, 48, .window = 21}, 300, 60, .has_sinks = true},
        {1, {1, 16, .window = 5}, 262, 11, .soft_cap = 1.5f},
        {3, {1, 32, .window = 270}, 790, 4, .soft_cap = 3, .has_sinks = true},
        {2, {1, 16, .window = 256}, 512, .n_queries = 1},
        {2, {1, .head_dim = 512}, 35, 7, .soft_cap = 2},
        {5, {1, 576, .latent_dim = 512}, 19, .n_queries = 3},
        {14, {1, 64, .latent_dim = 48}, 270, .n_queries = 2},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        check_attention(state, cases[i]);
}

static int32_t add_scan(struct program *program, struct scan_op scan)
{
    int32_t n_values = scan.n_heads * scan.value_dim;
    scan.state = program_add_state(program, (struct state_shape){n_values * scan.key_dim});
    scan.rates = add_weight(program, scan.n_heads, 0);
    scan.step_bias = add_weight(program, scan.n_heads, 0);
    scan.skip = scan.rule == SCAN_MAMBA2 ? add_weight(program, scan.n_heads, 0) : 0;
    struct op op = {OP_SCAN, add_rows(program, n_values + 2 * scan.n_key_heads * scan.key_dim), .scan = scan};
    op.other = add_rows(program, (scan.rule == SCAN_MAMBA2 ? 1 : 2) * scan.n_heads);
    op.output = add_rows(program, n_values);
    return program_add_op(program, op);
}

static int32_t add_conv(struct program *program, int32_t width, int32_t n_taps, enum activation activation)
{
    struct op op = {OP_CONV, add_rows(program, width), .conv = {.n_taps = n_taps, .activation = activation}};
    op.conv.state = program_add_state(program, (struct state_shape){(n_taps - 1) * width});
    op.conv.taps = add_weight(program, n_taps * width, 0);
    op.conv.bias = activation ? add_weight(program, width, 0) : 0;
    op.output = add_rows(program, width);
    return program_add_op(program, op);
}

/* A save in the middle, two at one place, one over the state that is being read, and spans that share a slot. */
static void states_are_saved_and_resumed(void **state)
{
    static const struct {
        int32_t first;
        struct span span;
    } steps[][2] = {
        {{0, {.n_tokens = 37, .save = {{37, 0}, {18, 1}}}}, {0, {.n_tokens = 1, .save = {{1, 2}, {1, 3}}}}},
        {{37, {.n_tokens = 5, .state = 0, .save = {{1, 0}, {2, 4}}}}, {1, {.n_tokens = 2, .state = 3}}},
        {{38, {.n_tokens = 1, .state = 0}}, {39, {.n_tokens = 3, .state = 4}}},
        {{18, {.n_tokens = 2, .state = 1}}, {18, {.n_tokens = 17, .state = 1}}},
        {{1, {.n_tokens = 2, .state = 2}}, {1, {.n_tokens = 1, .state = 3}}},
    };
    struct rig rig;
    struct program program = {0};
    add_conv(&program, 536, 4, ACTIVATION_SILU);
    add_conv(&program, 24, 2, ACTIVATION_NONE);
    add_scan(&program, (struct scan_op){
                           .rule = SCAN_GATED_DELTA, .n_heads = 6, .n_key_heads = 2, .key_dim = 48, .value_dim = 32});
    add_scan(&program, (struct scan_op){.rule = SCAN_MAMBA2,
                                        .n_heads = 3,
                                        .n_key_heads = 1,
                                        .key_dim = 16,
                                        .value_dim = 48,
                                        .least_step = 0.4f,
                                        .most_step = 0.9f});
    open_rig(&rig, state, program);
    const int32_t *blocks = rig_shuffled(&rig, N_BLOCKS);
    for (size_t step = 0; step < COUNT_OF(steps); step++)
        for (const struct op *op = rig.program.op; op < rig.program.op + rig.program.n_ops; op++) {
            for (int i = 0; i < 2; i++) {
                struct span *span =
                    rig_add_span(&rig, NULL, blocks, steps[step][i].first, steps[step][i].span.n_tokens, 0);
                span->state = steps[step][i].span.state;
                memcpy(span->save, steps[step][i].span.save, sizeof span->save);
            }
            int32_t n_rows = rig.step.n_tokens;
            write_random(&rig, op->input, n_rows);
            write_random(&rig, op->other, n_rows);
            rig_run_op(&rig, (int32_t)(op - rig.program.op));
            rig_compare(&rig, op->output, n_rows, tolerance(state), 0);
        }
    rig_close(&rig);
}

/* In bfloat16 a near tie in a router may fall either way, so only the mean error counts there. */
static void check_program(void **state, enum toy_style style)
{
    enum { LENGTH = 43 };
    struct rig rig;
    open_rig(&rig, state, toy_program(style, (struct toy_shape){4, 40, 24, 4, 2, 16, N_VOCAB}, MAX_CONTEXT));
    const int32_t *tokens = rig_shuffled(&rig, N_VOCAB), *blocks = rig_shuffled(&rig, N_BLOCKS);
    double largest = 0, total = 0, count = 0;
    for (int32_t first = 0, n_tokens = LENGTH - 2; first < LENGTH; first += n_tokens, n_tokens = 1) {
        rig_add_span(&rig, tokens, blocks, first, n_tokens, first ? 1 : 2)->save[0].n_tokens = n_tokens;
        int32_t n_logits = rig.step.n_logits;
        rig_run(&rig);
        const float *actual = rig_logits(&rig, n_logits);
        for (int32_t i = 0; i < n_logits * N_VOCAB; i++, count++) {
            double error = fabs(actual[i] - rig.interpreter->value[rig.program.logits].number[i]);
            largest = MAX(largest, error);
            total += error;
        }
    }
    if (!(rig.config.precision == PRECISION_FLOAT32 ? largest < 1e-4 && total >= 0 : total / count < 0.08))
        fail_msg("logits that spread by about 1 are off by %.3g, and by %.3g on average", largest, total / count);
    rig_close(&rig);
}

static void a_sparse_program_matches(void **state)
{
    check_program(state, TOY_SPARSE);
}

static void a_hybrid_program_matches(void **state)
{
    check_program(state, TOY_HYBRID);
}

int main(void)
{
    struct target targets[MAX_TARGETS];
    struct CMUnitTest tests[] = {
        cmocka_unit_test(ops_along_a_row_match),
        cmocka_unit_test(routes_match),
        cmocka_unit_test(ties_go_to_the_lower_expert_and_a_nan_spoils_only_weights),
        cmocka_unit_test(stacks_match_with_every_epilogue),
        cmocka_unit_test(windows_sinks_caps_and_latents_match),
        cmocka_unit_test(states_are_saved_and_resumed),
        cmocka_unit_test(a_sparse_program_matches),
        cmocka_unit_test(a_hybrid_program_matches),
    };
    return run_on_every_subject(tests, COUNT_OF(tests), targets, list_targets(targets));
}
