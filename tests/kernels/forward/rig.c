#include "tests/kernels/forward/rig.h"

#include <math.h>
#include <stdlib.h>

#define CHECK(call)                                                                                                    \
    do {                                                                                                               \
        struct error error = {0};                                                                                      \
        if (!(call)) {                                                                                                 \
            fail_msg("%s", error.message);                                                                             \
            abort(); /* not reached, which cmocka does not declare */                                                  \
        }                                                                                                              \
    } while (0)

void only_store_kv(const void *op, struct backend *backend)
{
    backend->ops->store_kv(backend, op);
}

static void store_in_every_layer(const void *shape, struct backend *backend)
{
    for (int32_t layer = 0; layer < ((const struct model_shape *)shape)->n_layers; layer++)
        only_store_kv(&(struct store_kv_op){.layer = layer}, backend);
}

void rig_fill_cache(struct rig *rig, float value)
{
    int32_t n_rows = MIN(rig->limits.max_tokens, KV_BLOCK_TOKENS);
    size_t count = (size_t)n_rows * activation_width(&rig->config.shape, ACTIVATION_QKV);
    float *rows = rig_alloc(rig, count, sizeof *rows);
    for (size_t i = 0; i < count; i++)
        rows[i] = value;
    rig_write(rig, ACTIVATION_QKV, rows, n_rows);
    for (int32_t block = 0; block < rig->n_blocks; block++)
        for (int32_t first = 0; first < KV_BLOCK_TOKENS; first += n_rows) {
            rig_add_span(rig, NULL, &block, first, MIN(n_rows, KV_BLOCK_TOKENS - first), 0);
            rig_run(rig, store_in_every_layer, &rig->config.shape);
        }
}

void rig_open(struct rig *rig, const struct target *target, struct backend_config config, struct step_limits limits,
              int32_t n_blocks)
{
    config.instruction_set = target->instruction_set;
    config.memory_utilization = 0.5f;
    *rig = (struct rig){.config = config, .limits = limits, .n_blocks = n_blocks, .random = 1};
    CHECK(rig->backend = target->open(&config, &error));
    CHECK(rig->backend->ops->reserve(rig->backend, &limits, n_blocks, &error));

    struct step *step = &rig->step;
    step->token = rig_alloc(rig, limits.max_tokens, sizeof(int32_t));
    step->position = rig_alloc(rig, limits.max_tokens, sizeof(int32_t));
    step->kv_slot = rig_alloc(rig, limits.max_tokens, sizeof(int32_t));
    step->logit_token = rig_alloc(rig, limits.max_logits, sizeof(int32_t));
    step->span = rig_alloc(rig, limits.max_spans, sizeof(struct span));
    step->block_table =
        rig_alloc(rig, limits.max_spans * divide_up(limits.max_context, KV_BLOCK_TOKENS), sizeof(int32_t));
    rig_fill_cache(rig, NAN);
}

void rig_close(struct rig *rig)
{
    for (int32_t i = 0; i < rig->n_matrices; i++)
        rig->backend->ops->free_matrix(rig->backend, rig->matrix[i]);
    for (int32_t i = 0; i < rig->n_vectors; i++)
        rig->backend->ops->free_vector(rig->backend, rig->vector[i]);
    rig->backend->ops->close(rig->backend);
    arena_free(&rig->arena);
}

void *rig_alloc(struct rig *rig, size_t count, size_t size)
{
    void *memory = arena_alloc(&rig->arena, count, size);
    assert_non_null(memory);
    return memory;
}

struct matrix *rig_matrix(struct rig *rig, const struct matrix_source *source)
{
    assert_true(rig->n_matrices < RIG_MAX_WEIGHTS);
    CHECK(rig->matrix[rig->n_matrices] = rig->backend->ops->load_matrix(rig->backend, source, &error));
    return rig->matrix[rig->n_matrices++];
}

struct vector *rig_vector(struct rig *rig, const float *values, int32_t count)
{
    assert_true(rig->n_vectors < RIG_MAX_WEIGHTS);
    CHECK(rig->vector[rig->n_vectors] = rig->backend->ops->load_vector(rig->backend, values, count, &error));
    return rig->vector[rig->n_vectors++];
}

float round_to_bits(float value, int n_bits)
{
    int exponent;
    float fraction = frexpf(value, &exponent);
    return ldexpf(nearbyintf(fraction * (float)(1 << n_bits)), exponent - n_bits);
}

float *rig_random(struct rig *rig, size_t count, float scale)
{
    float *values = rig_alloc(rig, count, sizeof *values);
    for (size_t i = 0; i < count; i++) {
        float value = random_signed(&rig->random) * scale;
        values[i] = rig->config.precision == PRECISION_BFLOAT16 ? round_to_bits(value, 8) : value;
    }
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

void rig_add_span(struct rig *rig, const int32_t *tokens, const int32_t *blocks, int32_t first, int32_t count,
                  int32_t logit_every)
{
    struct step *step = &rig->step;
    assert_true(step->n_spans < rig->limits.max_spans && step->n_tokens + count <= rig->limits.max_tokens);
    assert_true(first + count <= rig->limits.max_context);
    step->span[step->n_spans++] = (struct span){step->n_tokens, count, step->n_table_blocks};
    for (int32_t i = 0; i < divide_up(first + count, KV_BLOCK_TOKENS); i++)
        step->block_table[step->n_table_blocks++] = blocks[i];
    for (int32_t position = first; position < first + count; position++) {
        int32_t row = step->n_tokens++;
        step->token[row] = tokens ? tokens[position] : 0;
        step->position[row] = position;
        step->kv_slot[row] = blocks[position / KV_BLOCK_TOKENS] * KV_BLOCK_TOKENS + position % KV_BLOCK_TOKENS;
        if (logit_every && position % logit_every == 0) {
            assert_true(step->n_logits < rig->limits.max_logits);
            step->logit_token[step->n_logits++] = row;
        }
    }
}

void rig_run(struct rig *rig, forward_fn *forward, const void *model)
{
    struct step *step = &rig->step;
    CHECK(rig->backend->ops->run(rig->backend, step, forward, model, &error));
    step->n_tokens = step->n_spans = step->n_table_blocks = step->n_logits = 0;
}

void rig_write(struct rig *rig, enum activation which, const float *rows, int32_t n_rows)
{
    CHECK(rig->backend->ops->write_activation(rig->backend, which, rows, n_rows, &error));
}

float *rig_read(struct rig *rig, enum activation which, int32_t n_rows)
{
    float *rows = rig_alloc(rig, (size_t)n_rows * activation_width(&rig->config.shape, which), sizeof *rows);
    CHECK(rig->backend->ops->read_activation(rig->backend, which, rows, n_rows, &error));
    return rows;
}
