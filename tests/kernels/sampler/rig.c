#include "kernels/sampler/rig.h"

#include <stdlib.h>

enum { RIG_MAX_LOGITS = 2 * RIG_MAX_ROWS };

struct rig {
    struct arena arena;
    struct program program; /* no op, and logits that the rig writes */
    struct bound_program bound;
    struct backend *backend;
    int32_t n_vocab, max_rows, max_top;
    float *logits, *logits_after; /* [2 * max_rows][n_vocab] */
    struct token_logprob *top;    /* [max_rows][max_top] */
    uint64_t n_dense_biases;
};

void *must_alloc(struct arena *arena, size_t count, size_t size)
{
    void *memory = arena_alloc(arena, count, size);
    if (!memory)
        abort();
    return memory;
}

static void require(bool succeeded, const struct error *error)
{
    if (succeeded)
        return;
    fail_msg("the back end failed: %s", error->message);
    abort();
}

struct rig *rig_open(const struct target *target, int32_t n_vocab, int32_t max_rows, int32_t max_top)
{
    assert_in_range(max_rows, 1, RIG_MAX_ROWS);
    struct arena arena = {0};
    struct rig *rig = must_alloc(&arena, 1, sizeof *rig);
    *rig = (struct rig){.n_vocab = n_vocab, .max_rows = max_rows, .max_top = max_top};
    rig->logits = must_alloc(&arena, (size_t)2 * max_rows * n_vocab, sizeof(float));
    rig->logits_after = must_alloc(&arena, (size_t)2 * max_rows * n_vocab, sizeof(float));
    rig->top = must_alloc(&arena, (size_t)max_rows * max_top, sizeof *rig->top);
    rig->arena = arena;

    rig->program.logits = program_add_value(&rig->program, (struct value){n_vocab, ROWS_OF_LOGITS, .is_given = true});
    rig->bound.program = &rig->program;
    struct backend_config config = {
        .program = &rig->program,
        .precision = PRECISION_FLOAT32,
        .n_threads = target->n_threads,
        .instruction_set = target->instruction_set,
        .memory_utilization = 0.9f,
    };
    struct step_limits limits = {.max_tokens = 2 * max_rows,
                                 .max_spans = 1,
                                 .max_logits = 2 * max_rows,
                                 .max_top = max_top,
                                 .max_context = RIG_MAX_LOGITS};
    struct error error = {0};
    rig->backend = target->open(&config, &error);
    require(rig->backend &&
                rig->backend->ops->reserve(rig->backend, &limits,
                                           (struct pools){.n_blocks = RIG_MAX_LOGITS / KV_BLOCK_TOKENS}, &error),
            &error);
    return rig;
}

void rig_close(struct rig *rig)
{
    rig->backend->ops->close(rig->backend);
    program_free(&rig->program);
    struct arena arena = rig->arena;
    arena_free(&arena);
}

static bool run_script(void *context, float *logits)
{
    struct trial *trial = context;
    struct hook_script *script = &trial->script;
    script->n_calls++;
    script->thread = pthread_self();
    if (script->received)
        memcpy(script->received, logits, trial->n_vocab * sizeof *logits);
    for (int32_t i = 0; i < script->n_writes; i++)
        logits[script->write[i].token] = script->write[i].logit;
    return !script->fails;
}

static int32_t add_logits(struct rig *rig, struct step *step, const float *logits)
{
    if (!logits)
        return -1;
    memcpy(rig->logits + (size_t)step->n_logits * rig->n_vocab, logits, rig->n_vocab * sizeof *logits);
    return step->n_logits++;
}

/* Runs the step's rows as those of one sequence, every token of which has logits. */
static void run_step(struct rig *rig, struct step step)
{
    int32_t zeros[RIG_MAX_LOGITS] = {0}, ascending[RIG_MAX_LOGITS];
    for (int32_t i = 0; i < RIG_MAX_LOGITS; i++)
        ascending[i] = i;
    struct span span = {.n_tokens = step.n_logits};
    step.n_tokens = step.n_logits;
    step.token = zeros;
    step.position = step.kv_slot = step.block_table = step.logit_token = ascending;
    step.n_spans = 1;
    step.span = &span;
    step.n_table_blocks = (int32_t)divide_up(step.n_tokens, KV_BLOCK_TOKENS);

    struct backend *backend = rig->backend;
    struct error error = {0};
    require(backend->ops->write_value(backend, rig->program.logits, rig->logits, step.n_logits, &error) &&
                backend->ops->run(backend, &rig->bound, &step, &error) &&
                backend->ops->read_value(backend, rig->program.logits, rig->logits_after, step.n_logits, &error),
            &error);
    assert_int_equal(
        memcmp((void *)rig->logits, (void *)rig->logits_after, sizeof(float) * step.n_logits * rig->n_vocab), 0);
}

void rig_run(struct rig *rig, struct trial *trials, int32_t count, struct arena *arena)
{
    assert_in_range(count, 1, rig->max_rows);
    struct sample_row rows[RIG_MAX_ROWS];
    struct sample_result results[RIG_MAX_ROWS];
    memset(results, 0x55, sizeof results);
    struct step step = {.n_rows = count, .row = rows, .result = results, .top = rig->top};
    for (int32_t i = count - 1; i >= 0; i--) { /* backwards, so that a row's number is not that of its logits */
        rows[i] = trials[i].row;
        rows[i].negative_logits = add_logits(rig, &step, trials[i].negative_logits);
        rows[i].logits = add_logits(rig, &step, trials[i].logits);
        rows[i].dense_bias_id = rows[i].dense_bias ? ++rig->n_dense_biases : 0;
        rows[i].hook = trials[i].hooked ? run_script : NULL;
        rows[i].hook_context = &trials[i];
        trials[i].script.n_calls = 0;
    }
    run_step(rig, step);

    for (int32_t i = 0; i < count; i++) {
        trials[i].result = results[i];
        if (results[i].status != SAMPLE_OK || rows[i].n_top < 0)
            trials[i].result = (struct sample_result){.status = results[i].status, .token = results[i].token};
        int32_t n_top = trials[i].result.n_top;
        assert_in_range(n_top, 0, MAX(rows[i].n_top, 0));
        trials[i].top = must_alloc(arena, n_top, sizeof *rig->top);
        memcpy(trials[i].top, rig->top + (size_t)i * rig->max_top, n_top * sizeof *rig->top);
    }
}

struct trial neutral_trial(const float *logits, int32_t n_vocab)
{
    struct sample_knobs knobs = {.cfg_scale = 1, .repetition_penalty = 1, .temperature = 1, .top_p = 1};
    return (struct trial){
        .n_vocab = n_vocab, .logits = logits, .row = {.scored_token = -1, .n_top = -1, .knobs = knobs}};
}

void assert_same_outcome(const struct trial *a, const struct trial *b)
{
    assert_int_equal(a->result.status, b->result.status);
    if (a->result.status != SAMPLE_OK)
        return;
    assert_memory_equal(&a->result, &b->result, sizeof a->result);
    assert_memory_equal(a->top, b->top, a->result.n_top * sizeof *a->top);
}
