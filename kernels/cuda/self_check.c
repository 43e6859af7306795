#include "kernels/cuda/self_check.h"

#include "base/arena.h"
#include "kernels/cuda/attention.h"
#include "kernels/cuda/probe.h"

enum {
    N_ROWS = 3,
    N_VOCAB = 13,
    D_FFN = 24,
    MAX_ROWS = 72,                     /* enough to take the wide schedule with one head in a group */
    LENGTH = ATTENTION_SPLIT_KEYS + 7, /* of the sequence that is attended to */
    N_BLOCKS = LENGTH / KV_BLOCK_TOKENS + 1,
    N_DECODED = 3,
    MAX_HEAD_DIM = 256,
    MAX_WEIGHTS = 16,
};

static const float epsilon = 1e-3f;

struct self_check_setup self_check_setup_for(const struct backend_config *model)
{
    struct self_check_setup setup = {*model, {MAX_ROWS, N_DECODED, N_ROWS, 0, LENGTH}, N_BLOCKS};
    struct model_shape *shape = &setup.config.shape;
    int32_t group = shape->n_heads / shape->n_kv_heads, n_kv_heads = MIN(shape->n_kv_heads, 2);
    *shape = (struct model_shape){1, shape->d_model, D_FFN, group * n_kv_heads, n_kv_heads, shape->head_dim, N_VOCAB};
    return setup;
}

/* After the first failure, every helper below does nothing and returns NULL. */
struct check {
    struct backend *backend;
    const struct model_shape *shape;
    bool is_bfloat16;
    struct arena arena;
    uint32_t seed;
    struct matrix *matrix[MAX_WEIGHTS];
    struct vector *vector[MAX_WEIGHTS];
    int32_t n_matrices, n_vectors;

    struct step step; /* being built, in these arrays */
    int32_t token[MAX_ROWS], position[MAX_ROWS], kv_slot[MAX_ROWS], block_table[N_BLOCKS];
    struct span span[N_DECODED];

    bool ok;
    struct error *error;
};

static void *allocate(struct check *check, size_t count, size_t size)
{
    void *memory = check->ok ? arena_alloc(&check->arena, count, size) : NULL;
    check->ok = check->ok && (memory || fail_no_memory(check->error));
    return memory;
}

/* Exact in the back end's precision. */
static float *random_values(struct check *check, int32_t count, float scale)
{
    float *values = allocate(check, count, sizeof *values);
    check->seed++;
    for (int32_t i = 0; values && i < count; i++) {
        float value = scale * probe_uniform(check->seed, 0, i);
        values[i] = check->is_bfloat16 ? bfloat16_to_float(bfloat16_from_float(value)) : value;
    }
    return values;
}

static const struct matrix *load_matrix(struct check *check, const struct matrix_source *source)
{
    struct matrix *matrix = check->ok ? check->backend->ops->load_matrix(check->backend, source, check->error) : NULL;
    check->ok = matrix != NULL;
    return check->matrix[check->n_matrices++] = matrix;
}

static const struct vector *load_vector(struct check *check, const float *values, int32_t count)
{
    struct backend *backend = check->backend;
    struct vector *vector = check->ok ? backend->ops->load_vector(backend, values, count, check->error) : NULL;
    check->ok = vector != NULL;
    return check->vector[check->n_vectors++] = vector;
}

static void free_weights(struct check *check)
{
    while (check->n_matrices > 0)
        check->backend->ops->free_matrix(check->backend, check->matrix[--check->n_matrices]);
    while (check->n_vectors > 0)
        check->backend->ops->free_vector(check->backend, check->vector[--check->n_vectors]);
}

static void write_rows(struct check *check, enum activation which, const float *rows, int32_t n_rows)
{
    check->ok = check->ok && check->backend->ops->write_activation(check->backend, which, rows, n_rows, check->error);
}

static float *read_rows(struct check *check, enum activation which, int32_t n_rows)
{
    float *rows = allocate(check, (size_t)n_rows * activation_width(check->shape, which), sizeof *rows);
    check->ok = check->ok && check->backend->ops->read_activation(check->backend, which, rows, n_rows, check->error);
    return check->ok ? rows : NULL;
}

static int32_t token_at(int32_t position)
{
    return (5 * position + 2) % N_VOCAB;
}

static void add_span(struct check *check, int32_t first, int32_t count)
{
    struct step *step = &check->step;
    step->span[step->n_spans++] = (struct span){step->n_tokens, count, 0};
    for (int32_t position = first; position < first + count; position++, step->n_tokens++) {
        step->token[step->n_tokens] = token_at(position);
        step->position[step->n_tokens] = position;
        step->kv_slot[step->n_tokens] =
            step->block_table[position / KV_BLOCK_TOKENS] * KV_BLOCK_TOKENS + position % KV_BLOCK_TOKENS;
    }
}

/* The model that a check runs: whichever ops are set. */
struct some_ops {
    const struct embed_op *embed;
    const struct norm_op *norm;
    const struct linear_op *linear;
    const struct store_kv_op *store_kv;
    const struct attend_op *attend;
};

static void enqueue_ops(const void *model, struct backend *backend)
{
    const struct some_ops *ops = model;
    if (ops->embed)
        backend->ops->embed(backend, ops->embed);
    if (ops->norm)
        backend->ops->norm(backend, ops->norm);
    if (ops->linear)
        backend->ops->linear(backend, ops->linear);
    if (ops->store_kv)
        backend->ops->store_kv(backend, ops->store_kv);
    if (ops->attend)
        backend->ops->attend(backend, ops->attend);
}

static void run(struct check *check, struct some_ops ops)
{
    check->ok = check->ok && check->backend->ops->run(check->backend, &check->step, enqueue_ops, &ops, check->error);
    check->step.n_tokens = check->step.n_spans = 0;
}

/* The values are all near 1 in size. */
static void expect(struct check *check, const char *kernel, float actual, double expected)
{
    if (check->ok && !(fabs(actual - expected) <= (check->is_bfloat16 ? 2e-2 : 2e-4) * (1 + fabs(expected))))
        check->ok = fail_as(check->error, ERROR_SYSTEM, "the GPU failed its self-check: %s gave %.6g instead of %.6g",
                            kernel, actual, expected);
}

static void check_embedding(struct check *check)
{
    int32_t width = check->shape->d_model;
    const float *tokens = random_values(check, N_VOCAB * width, 1),
                *positions = random_values(check, N_ROWS * width, 1);
    struct embed_op op = {
        load_matrix(check, &(struct matrix_source){{{tokens, DTYPE_FLOAT32, N_VOCAB, width, width, 1}}, 1, false}),
        load_matrix(check, &(struct matrix_source){{{positions, DTYPE_FLOAT32, N_ROWS, width, 1, N_ROWS}}, 1, false}),
    };
    add_span(check, 0, N_ROWS);
    run(check, (struct some_ops){.embed = &op});
    const float *actual = read_rows(check, ACTIVATION_RESIDUAL, N_ROWS);
    for (int32_t row = 0; actual && row < N_ROWS; row++)
        for (int32_t i = 0; i < width; i++)
            expect(check, "the embedding", *actual++, tokens[token_at(row) * width + i] + positions[i * N_ROWS + row]);
}

/* The factor that brings the deviations from `mean` to a root mean square of 1. */
static double inverse_spread(const float *values, int32_t count, double mean)
{
    double squares = 0;
    for (int32_t i = 0; i < count; i++)
        squares += (values[i] - mean) * (values[i] - mean);
    return 1 / sqrt(squares / count + epsilon);
}

static void check_norm(struct check *check, bool layer_norm)
{
    int32_t width = check->shape->d_model;
    float *input = random_values(check, N_ROWS * width, 1);
    const float *weight = random_values(check, width, 1), *bias = random_values(check, width, 1);
    if (!input)
        return;
    for (int32_t i = 0; i < N_ROWS * width; i++)
        input[i] += 0.5f;
    struct norm_op op = {ACTIVATION_NORMED, layer_norm, epsilon, load_vector(check, weight, width),
                         layer_norm ? load_vector(check, bias, width) : NULL};
    write_rows(check, ACTIVATION_RESIDUAL, input, N_ROWS);
    add_span(check, 0, N_ROWS);
    run(check, (struct some_ops){.norm = &op});
    const float *actual = read_rows(check, ACTIVATION_NORMED, N_ROWS);
    for (int32_t row = 0; actual && row < N_ROWS; row++, input += width) {
        double mean = 0;
        for (int32_t i = 0; layer_norm && i < width; i++)
            mean += input[i] / (double)width;
        double scale = inverse_spread(input, width, mean);
        for (int32_t i = 0; i < width; i++)
            expect(check, "a norm", *actual++, (input[i] - mean) * scale * weight[i] + (layer_norm ? bias[i] : 0));
    }
}

static double dot(const float *a, const float *b, int32_t count)
{
    double sum = 0;
    for (int32_t i = 0; i < count; i++)
        sum += (double)a[i] * b[i];
    return sum;
}

static void check_epilogue(struct check *check, enum activation output, enum epilogue epilogue)
{
    int32_t n_inputs = check->shape->d_model, width = activation_width(check->shape, output);
    int32_t n_parts = epilogue == EPILOGUE_SWIGLU ? 2 : 1;
    const float *input = random_values(check, N_ROWS * n_inputs, 1), *bias = random_values(check, n_parts * width, 1);
    const float *weights = random_values(check, n_parts * width * n_inputs, 3 / sqrtf((float)n_inputs));
    struct matrix_source source = {.n_parts = n_parts, .gated = n_parts == 2};
    for (int32_t i = 0; weights && i < n_parts; i++)
        source.part[i] =
            (struct host_tensor){weights + i * width * n_inputs, DTYPE_FLOAT32, width, n_inputs, n_inputs, 1};
    struct linear_op op = {ACTIVATION_NORMED, output, epilogue, load_matrix(check, &source),
                           load_vector(check, bias, n_parts * width)};
    write_rows(check, ACTIVATION_NORMED, input, N_ROWS);
    add_span(check, 0, N_ROWS);
    run(check, (struct some_ops){.linear = &op});
    const float *actual = read_rows(check, output, N_ROWS);
    for (int32_t row = 0; actual && row < N_ROWS; row++, input += n_inputs)
        for (int32_t i = 0; i < width; i++) {
            double y = bias[i] + dot(input, weights + i * n_inputs, n_inputs);
            if (epilogue == EPILOGUE_GELU)
                y *= (1 + tanh(sqrt(2 / M_PI) * (y + 0.044715 * y * y * y))) / 2;
            if (epilogue == EPILOGUE_SWIGLU)
                y *= (bias[width + i] + dot(input, weights + (width + i) * n_inputs, n_inputs)) / (1 + exp(-y));
            expect(check, "a linear layer", *actual++, y);
        }
}

static void expect_turned(struct check *check, const float *head, const float *weight, const float *frequencies,
                          int32_t position, const float *actual)
{
    int32_t half = check->shape->head_dim / 2;
    double scale = inverse_spread(head, 2 * half, 0);
    for (int32_t i = 0; i < half; i++) {
        double angle = (float)position * frequencies[i];
        double low = head[i] * scale * weight[i], high = head[half + i] * scale * weight[half + i];
        expect(check, "RoPE", actual[i], low * cos(angle) - high * sin(angle));
        expect(check, "RoPE", actual[half + i], high * cos(angle) + low * sin(angle));
    }
}

/* Writes a whole sequence to the cache. Returns its [LENGTH] rows of QKV, as attention is to see them. */
static const float *check_store_kv(struct check *check)
{
    const struct model_shape *shape = check->shape;
    int32_t dim = shape->head_dim, width = activation_width(shape, ACTIVATION_QKV);
    float *qkv = random_values(check, LENGTH * width, 1);
    const float *query_weight = random_values(check, dim, 1), *key_weight = random_values(check, dim, 1);
    const float *frequencies = random_values(check, dim / 2, 1);
    struct store_kv_op op = {0, load_vector(check, query_weight, dim), load_vector(check, key_weight, dim), epsilon,
                             load_vector(check, frequencies, dim / 2)};
    for (int32_t first = 0; check->ok && first < LENGTH; first += MAX_ROWS) {
        int32_t count = MIN(MAX_ROWS, LENGTH - first), last = count - 1;
        float *rows = qkv + first * width;
        write_rows(check, ACTIVATION_QKV, rows, count);
        add_span(check, first, count);
        run(check, (struct some_ops){.store_kv = &op});
        const float *actual = read_rows(check, ACTIVATION_QKV, count);
        if (!actual)
            break;
        for (int32_t head = 0; head < shape->n_heads + shape->n_kv_heads; head++)
            expect_turned(check, rows + last * width + head * dim, head < shape->n_heads ? query_weight : key_weight,
                          frequencies, first + last, actual + last * width + head * dim);
        memcpy(rows, actual, (size_t)count * width * sizeof *rows);
    }
    return qkv;
}

static void expect_attended(struct check *check, const float *qkv, int32_t position, float scale, const float *actual)
{
    const struct model_shape *shape = check->shape;
    int32_t dim = shape->head_dim, width = activation_width(shape, ACTIVATION_QKV);
    for (int32_t head = 0; head < shape->n_heads; head++) {
        const float *key = qkv + (shape->n_heads + head * shape->n_kv_heads / shape->n_heads) * dim;
        double sums[MAX_HEAD_DIM] = {0}, total = 0;
        for (int32_t seen = 0; seen <= position; seen++, key += width) {
            double weight = exp(scale * dot(qkv + position * width + head * dim, key, dim));
            total += weight;
            for (int32_t i = 0; i < dim; i++)
                sums[i] += weight * key[shape->n_kv_heads * dim + i];
        }
        for (int32_t i = 0; i < dim; i++)
            expect(check, "attention", *actual++, sums[i] / total);
    }
}

/* A chunk that crosses a split takes the wide schedule. Some of its positions then take the narrow one, alone. */
static void check_attention(struct check *check)
{
    static const int32_t decoded[N_DECODED] = {LENGTH - 1, ATTENTION_SPLIT_KEYS - 2, ATTENTION_SPLIT_KEYS};
    const struct model_shape *shape = check->shape;
    int32_t qkv_width = activation_width(shape, ACTIVATION_QKV), width = activation_width(shape, ACTIVATION_ATTENDED);
    int32_t count = MAX(MAX_ROWS * shape->n_kv_heads / shape->n_heads + 1, LENGTH - decoded[1]);
    count = MIN(count, MAX_ROWS);
    const float *qkv = check_store_kv(check);
    float *queries = allocate(check, (size_t)N_DECODED * qkv_width, sizeof *queries);
    if (!queries)
        return;
    struct attend_op op = {0, 5 / sqrtf((float)shape->head_dim)}; /* a few keys get most of the weight */
    write_rows(check, ACTIVATION_QKV, qkv + (LENGTH - count) * qkv_width, count);
    add_span(check, LENGTH - count, count);
    run(check, (struct some_ops){.attend = &op});
    const float *chunk = read_rows(check, ACTIVATION_ATTENDED, count);

    for (int32_t i = 0; i < N_DECODED; i++) {
        memcpy(queries + i * qkv_width, qkv + decoded[i] * qkv_width, qkv_width * sizeof *queries);
        add_span(check, decoded[i], 1);
    }
    write_rows(check, ACTIVATION_QKV, queries, N_DECODED);
    run(check, (struct some_ops){.attend = &op});
    const float *alone = read_rows(check, ACTIVATION_ATTENDED, N_DECODED);
    for (int32_t i = 0; check->ok && i < N_DECODED; i++) {
        const void *in_chunk = chunk + (decoded[i] - (LENGTH - count)) * width, *by_itself = alone + i * width;
        expect_attended(check, qkv, decoded[i], op.scale, in_chunk);
        if (check->ok && memcmp(in_chunk, by_itself, width * sizeof *alone) != 0)
            check->ok = fail_as(check->error, ERROR_SYSTEM,
                                "the GPU failed its self-check: attention gave other bits in decode than in prefill");
    }
}

bool self_check_run(struct backend *scratch, const struct self_check_setup *setup, struct error *error)
{
    struct check check = {.backend = scratch,
                          .shape = &setup->config.shape,
                          .is_bfloat16 = setup->config.precision == PRECISION_BFLOAT16,
                          .ok = true,
                          .error = error};
    check.step = (struct step){.token = check.token,
                               .position = check.position,
                               .kv_slot = check.kv_slot,
                               .span = check.span,
                               .n_table_blocks = N_BLOCKS,
                               .block_table = check.block_table};
    for (int32_t i = 0; i < N_BLOCKS; i++)
        check.block_table[i] = N_BLOCKS - 1 - i;

    check_embedding(&check);
    check_norm(&check, false);
    check_norm(&check, true);
    check_epilogue(&check, ACTIVATION_QKV, EPILOGUE_STORE);
    check_epilogue(&check, ACTIVATION_HIDDEN, EPILOGUE_GELU);
    check_epilogue(&check, ACTIVATION_HIDDEN, EPILOGUE_SWIGLU);
    check_attention(&check);
    free_weights(&check);
    arena_free(&check.arena);
    return check.ok;
}
