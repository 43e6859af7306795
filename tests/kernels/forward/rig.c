#include "tests/kernels/forward/rig.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "kernels/cpu/runtime/instruction_set.h"

#define CHECK(call)                                                                                                    \
    do {                                                                                                               \
        struct error error = {0};                                                                                      \
        if (!(call)) {                                                                                                 \
            fail_msg("%s", error.message);                                                                             \
            abort(); /* not reached, which cmocka does not declare */                                                  \
        }                                                                                                              \
    } while (0)

static float random_exact(struct rig *rig, float scale)
{
    float value = random_signed(&rig->random) * scale;
    return rig->config.precision == PRECISION_BFLOAT16 ? round_to_bits(value, 8) : value;
}

void rig_fill_cache(struct rig *rig, float scale)
{
    const struct program *program = rig->config.program;
    struct step *step = &rig->step;
    int32_t n_slots = rig->n_blocks * KV_BLOCK_TOKENS, n_rows = MIN(rig->limits.max_tokens, n_slots), widest = 0;
    for (const struct op *op = program->op; op < program->op + program->n_ops; op++)
        widest = MAX(widest, op->kind == OP_STORE_KV ? rig_width(rig, op->input) : 0);
    const float *rows = rig_random(rig, (size_t)n_rows * widest, scale);
    for (int32_t i = 0; i < program->n_ops; i++) {
        if (program->op[i].kind != OP_STORE_KV)
            continue;
        rig_write(rig, program->op[i].input, rows, n_rows);
        for (int32_t slot = 0; slot < n_slots;) {
            for (; step->n_tokens < n_rows && slot < n_slots; step->n_tokens++) {
                step->token[step->n_tokens] = step->position[step->n_tokens] = 0;
                step->kv_slot[step->n_tokens] = step->window_slot[step->n_tokens] = slot++;
            }
            rig_run_op(rig, i);
        }
    }
}

void rig_open_bare(struct rig *rig, struct rig_setup setup, const struct program *program)
{
    struct step_limits limits = setup.limits;
    *rig = (struct rig){.config = setup.config, .program = setup.program, .limits = limits, .n_blocks = setup.n_blocks};
    rig->config.program = program;
    rig->config.instruction_set = setup.target->instruction_set;
    rig->config.memory_utilization = 0.5f;
    CHECK(program_check(program, &error));
    CHECK(rig->backend = setup.target->open(&rig->config, &error));
    struct pools pools = {setup.n_blocks, setup.n_blocks, setup.n_states};
    CHECK(rig->backend->ops->reserve(rig->backend, &limits, pools, &error));
    if (setup.interprets)
        rig->interpreter = interpreter_create(&rig->arena, program, &limits, pools);

    struct step *step = &rig->step;
    step->token = rig_alloc(rig, limits.max_tokens, sizeof(int32_t));
    step->position = rig_alloc(rig, limits.max_tokens, sizeof(int32_t));
    step->kv_slot = rig_alloc(rig, limits.max_tokens, sizeof(int32_t));
    step->logit_token = rig_alloc(rig, limits.max_logits, sizeof(int32_t));
    step->span = rig_alloc(rig, limits.max_spans, sizeof(struct span));
    size_t n_entries = limits.max_spans * divide_up(limits.max_context, KV_BLOCK_TOKENS);
    step->block_table = rig_alloc(rig, n_entries, sizeof(int32_t));
    step->adapter = rig_alloc(rig, 1 + limits.max_spans, sizeof *step->adapter);
    step->window_table = rig_alloc(rig, n_entries, sizeof(int32_t));
    step->window_slot = rig_alloc(rig, limits.max_tokens, sizeof(int32_t));
}

static bool is_rates(const struct program *program, int32_t weight)
{
    for (const struct op *op = program->op; op < program->op + program->n_ops; op++)
        if (op->kind == OP_SCAN && op->scan.rates == weight)
            return true;
    return false;
}

static void load_random(struct rig *rig, int32_t weight)
{
    struct weight_shape shape = rig->program.weight[weight];
    size_t count = (size_t)shape.n_outputs * MAX(shape.n_inputs, 1);
    float *values = malloc(count * sizeof *values), scale = shape.n_inputs ? 3 / sqrtf((float)shape.n_inputs) : 1.5f;
    assert_non_null(values);
    for (size_t i = 0; i < count; i++)
        values[i] = random_exact(rig, scale);
    for (size_t i = is_rates(&rig->program, weight) ? 0 : count; i < count; i++)
        values[i] = -fabsf(values[i]) / 4; /* or states would grow without bound */
    rig_load(rig, weight, values);
    free(values);
}

void rig_open(struct rig *rig, struct rig_setup setup)
{
    if (!setup.program.logits)
        setup.program.logits = program_add_value(&setup.program, (struct value){8, ROWS_OF_LOGITS, .is_given = true});
    rig_open_bare(rig, setup, &rig->program);
    rig->weight = rig_alloc(rig, 1 + rig->program.n_weights, sizeof *rig->weight);
    rig->bound = (struct bound_program){&rig->program, rig->weight};
    for (int32_t i = 1; i <= rig->program.n_weights; i++)
        load_random(rig, i);
    rig_fill_cache(rig, NAN);
    rig->random = 1;
}

void rig_close(struct rig *rig)
{
    backend_free_weights(rig->backend, &rig->program, rig->weight);
    for (int32_t i = 0; i < rig->n_adapters; i++)
        rig->backend->ops->free_adapter(rig->backend, rig->adapter[i]);
    rig->backend->ops->close(rig->backend);
    program_free(&rig->program);
    arena_free(&rig->arena);
}

void *rig_alloc(struct rig *rig, size_t count, size_t size)
{
    void *memory = arena_alloc(&rig->arena, count, size);
    assert_non_null(memory);
    return memory;
}

void rig_load_from(struct rig *rig, int32_t weight, const float *values, const struct matrix_source *source)
{
    struct backend *backend = rig->backend;
    union weight *loaded = &rig->weight[weight];
    if (source) {
        backend->ops->free_matrix(backend, loaded->matrix);
        CHECK(loaded->matrix = backend->ops->load_matrix(backend, source, &error));
    } else {
        backend->ops->free_vector(backend, loaded->vector);
        CHECK(loaded->vector =
                  backend->ops->load_vector(backend, values, rig->program.weight[weight].n_outputs, &error));
    }
    if (rig->interpreter)
        interpreter_set_weight(rig->interpreter, weight, values);
}

bool rig_is_gated(const struct rig *rig, int32_t weight)
{
    for (const struct op *op = rig->program.op; op < rig->program.op + rig->program.n_ops; op++)
        if (op->kind == OP_LINEAR && weight >= op->linear.matrix &&
            weight < op->linear.matrix + MAX(op->linear.n_stacked, 1))
            return epilogue_is_gated(op->linear.epilogue);
    return false;
}

void rig_load(struct rig *rig, int32_t weight, const float *values)
{
    struct weight_shape shape = rig->program.weight[weight];
    struct matrix_source source = {.gated = rig_is_gated(rig, weight)};
    source.n_parts = source.gated ? 2 : 1;
    for (int32_t i = 0, n_outputs = shape.n_outputs / source.n_parts; i < source.n_parts; i++) {
        const float *part = values + (int64_t)i * n_outputs * shape.n_inputs;
        source.part[i] = (struct host_tensor){part, DTYPE_FLOAT32, n_outputs, shape.n_inputs, shape.n_inputs, 1, NULL};
    }
    rig_load_from(rig, weight, values, shape.n_inputs ? &source : NULL);
}

float round_to_bits(float value, int n_bits)
{
    int exponent = 0;
    float fraction = frexpf(value, &exponent);
    return ldexpf(nearbyintf(fraction * (float)(1 << n_bits)), exponent - n_bits);
}

float *rig_random(struct rig *rig, size_t count, float scale)
{
    float *values = rig_alloc(rig, count, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = random_exact(rig, scale);
    return values;
}

int32_t *rig_shuffled(struct rig *rig, int32_t count)
{
    int32_t *numbers = rig_alloc(rig, count, sizeof *numbers);
    for (int32_t i = 0; i < count; i++) {
        int32_t place = random_below(&rig->random, i + 1);
        numbers[i] = numbers[place];
        numbers[place] = i;
    }
    return numbers;
}

static int32_t widest_window(const struct program *program)
{
    int32_t window = 0;
    for (int32_t i = 1; i <= program->n_caches; i++)
        window = MAX(window, program->cache[i].window);
    return window;
}

struct span *rig_add_span(struct rig *rig, const int32_t *tokens, const int32_t *blocks, int32_t first, int32_t count,
                          int32_t logit_every)
{
    struct step *step = &rig->step;
    assert_true(step->n_spans < rig->limits.max_spans && step->n_tokens + count <= rig->limits.max_tokens);
    assert_true(first + count <= rig->limits.max_context);
    struct span *span = &step->span[step->n_spans++];
    *span = (struct span){.first_token = step->n_tokens, .n_tokens = count, .first_block = step->n_table_blocks};
    int32_t *window_blocks = step->window_table + span->first_block,
            oldest = first + 1 - widest_window(rig->config.program);
    for (int32_t i = 0; i < divide_up(first + count, KV_BLOCK_TOKENS); i++) {
        step->block_table[step->n_table_blocks++] = blocks[i];
        window_blocks[i] = (i + 1) * KV_BLOCK_TOKENS > MIN(oldest, first) ? rig->n_blocks - 1 - blocks[i] : -(1 << 24);
    }
    for (int32_t position = first; position < first + count; position++) {
        int32_t row = step->n_tokens++;
        step->token[row] = tokens ? tokens[position] : 0;
        step->position[row] = position;
        step->kv_slot[row] = blocks[position / KV_BLOCK_TOKENS] * KV_BLOCK_TOKENS + position % KV_BLOCK_TOKENS;
        step->window_slot[row] =
            window_blocks[position / KV_BLOCK_TOKENS] * KV_BLOCK_TOKENS + position % KV_BLOCK_TOKENS;
        if (logit_every && position % logit_every == 0) {
            assert_true(step->n_logits < rig->limits.max_logits);
            step->logit_token[step->n_logits++] = row;
        }
    }
    return span;
}

static void finish_step(struct rig *rig, int32_t first_op, int32_t end_op)
{
    struct step *step = &rig->step;
    for (int32_t i = first_op; rig->interpreter && i < end_op; i++)
        interpreter_run_op(rig->interpreter, &rig->program.op[i], step);
    step->n_tokens = step->n_spans = step->n_table_blocks = step->n_logits = step->n_adapters = 0;
}

void rig_run(struct rig *rig)
{
    CHECK(rig->backend->ops->run(rig->backend, &rig->bound, &rig->step, &error));
    finish_step(rig, 0, rig->program.n_ops);
}

void rig_run_op(struct rig *rig, int32_t index)
{
    CHECK(rig->backend->ops->run_op(rig->backend, &rig->bound, index, &rig->step, &error));
    finish_step(rig, index, index + 1);
}

void rig_write(struct rig *rig, int32_t value, const float *rows, int32_t n_rows)
{
    CHECK(rig->backend->ops->write_value(rig->backend, value, rows, n_rows, &error));
    if (rig->interpreter)
        interpreter_write(rig->interpreter, value, rows, n_rows);
}

float *rig_read(struct rig *rig, int32_t value, int32_t n_rows)
{
    float *rows = rig_alloc(rig, (size_t)n_rows * rig_width(rig, value), sizeof *rows);
    CHECK(rig->backend->ops->read_value(rig->backend, value, rows, n_rows, &error));
    return rows;
}

const float *rig_compare(struct rig *rig, int32_t value, int32_t n_rows, double share, double absolute)
{
    const float *actual = rig_read(rig, value, n_rows);
    struct exact_rows exact = rig->interpreter->value[value];
    for (int32_t i = 0, width = rig_width(rig, value); i < n_rows * width; i++)
        if (!(fabs(actual[i] - exact.number[i]) <= share * exact.size[i] + absolute))
            fail_msg("row %d of %d, column %d: got %.9g, expected %.9g from terms of size %.3g", i / width, n_rows,
                     i % width, actual[i], exact.number[i], exact.size[i]);
    return actual;
}

int run_on_every_subject(struct CMUnitTest *tests, size_t count, const struct target *targets, int n_targets)
{
    int n_failed = 0;
    for (int i = 0; i < 2 * n_targets; i++) {
        struct subject subject = {&targets[i / 2], i % 2};
        printf("%s, %s\n", subject.target->name, subject.precision == PRECISION_FLOAT32 ? "float32" : "bfloat16");
        for (size_t j = 0; j < count; j++)
            tests[j].initial_state = &subject;
        n_failed += _cmocka_run_group_tests("tests", tests, count, NULL, NULL);
    }
    return n_failed != 0;
}

int run_on_every_instruction_set(struct CMUnitTest *tests, size_t count)
{
    int n_failed = 0;
    for (enum instruction_set set = 0; set < INSTRUCTION_SET_COUNT; set++) {
        const char *name = instruction_set_name(set);
        printf("%s%s\n", instruction_set_supported(set) ? "" : "SKIPPED: this machine cannot run ", name);
        for (size_t i = 0; i < count; i++)
            tests[i].initial_state = (void *)name;
        if (instruction_set_supported(set))
            n_failed += _cmocka_run_group_tests("tests", tests, count, NULL, NULL);
    }
    return n_failed != 0;
}
