/* Each op alone against double precision, at sizes that fill no tile, on every target and in both precisions. */
#include <math.h>
#include <stdio.h>

#include "tests/kernels/forward/rig.h"

struct subject {
    const struct target *target;
    enum precision precision;
};

enum { MAX_ROWS = 136, MAX_CONTEXT = 600 };

static const struct model_shape awkward = {2, 72, 56, 6, 2, 48, 77};

static void open_rig(struct rig *rig, void **state, struct model_shape shape)
{
    const struct subject *subject = *state;
    rig_open(rig, subject->target,
             (struct backend_config){.shape = shape, .precision = subject->precision, .n_threads = 2},
             (struct step_limits){MAX_ROWS, 4, MAX_ROWS, 0, MAX_CONTEXT}, 48);
}

/* `size` is how large the terms were that made `expected`. */
static void assert_close(void **state, float actual, double expected, double size)
{
    const struct subject *subject = *state;
    if (!(fabs(actual - expected) <= subject->target->tolerance[subject->precision] * size))
        fail_msg("got %.9g, expected %.9g from terms of size %.3g", actual, expected, size);
}

static void add_rows(struct rig *rig, const int32_t *tokens, int32_t first, int32_t count, int32_t logit_every)
{
    rig_add_span(rig, tokens, rig_shuffled(rig, rig->n_blocks), first, count, logit_every);
}

static void only_embed(const void *op, struct backend *backend)
{
    backend->ops->embed(backend, op);
}

static void only_norm(const void *op, struct backend *backend)
{
    backend->ops->norm(backend, op);
}

static void only_linear(const void *op, struct backend *backend)
{
    backend->ops->linear(backend, op);
}

static void only_attend(const void *op, struct backend *backend)
{
    backend->ops->attend(backend, op);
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
    return (struct host_tensor){data, dtype, n_outputs, n_inputs, output_stride, input_stride};
}

static void embed_gathers_every_kind_of_tensor_exactly(void **state)
{
    struct rig rig;
    open_rig(&rig, state, awkward);
    int32_t width = awkward.d_model, n_vocab = awkward.n_vocab;
    float *tokens = rig_alloc(&rig, n_vocab * width, sizeof(float));
    float *positions = rig_alloc(&rig, n_vocab * width, sizeof(float));
    for (int kind = 0; kind < 6; kind++) {
        struct matrix_source source = {{random_tensor(&rig, kind % 3, kind % 2, n_vocab, width, tokens)}, 1, false};
        struct embed_op op = {rig_matrix(&rig, &source), NULL};
        source.part[0] = random_tensor(&rig, kind % 3, false, n_vocab, width, positions);
        op.positions = kind >= 3 ? rig_matrix(&rig, &source) : NULL;

        const int32_t *token = rig_shuffled(&rig, n_vocab);
        add_rows(&rig, token, 2, n_vocab - 2, 0);
        rig_run(&rig, only_embed, &op);
        const float *actual = rig_read(&rig, ACTIVATION_RESIDUAL, n_vocab - 2);
        for (int32_t at = 2; at < n_vocab; at++)
            for (int32_t i = 0; i < width; i++)
                assert_true(*actual++ ==
                            tokens[token[at] * width + i] + (op.positions ? positions[at * width + i] : 0));
    }
    rig_close(&rig);
}

static void reference_norm(const float *row, int32_t width, bool subtract_mean, double epsilon, const float *weight,
                           double *normed)
{
    double mean = 0, variance = 0;
    for (int32_t i = 0; subtract_mean && i < width; i++)
        mean += row[i] / (double)width;
    for (int32_t i = 0; i < width; i++)
        variance += (row[i] - mean) * (row[i] - mean) / width;
    for (int32_t i = 0; i < width; i++)
        normed[i] = (row[i] - mean) / sqrt(variance + epsilon) * weight[i];
}

static void norm_matches(void **state)
{
    enum { N_ROWS = 41 };
    struct rig rig;
    open_rig(&rig, state, awkward);
    int32_t width = awkward.d_model;
    float *input = rig_random(&rig, N_ROWS * width, 1), *weight = rig_random(&rig, width, 1);
    float *bias = rig_random(&rig, width, 1);
    double *normed = rig_alloc(&rig, width, sizeof *normed);
    for (int32_t i = 0; i < N_ROWS * width; i++)
        input[i] += 0.5f;
    for (int kind = 0; kind < 4; kind++) {
        bool layer_norm = kind % 2;
        int32_t every = kind < 2 ? 1 : 3, n_outputs = divide_up(N_ROWS, every);
        struct norm_op op = {kind < 2 ? ACTIVATION_NORMED : ACTIVATION_FINAL, layer_norm, 0.01f,
                             rig_vector(&rig, weight, width), layer_norm ? rig_vector(&rig, bias, width) : NULL};
        rig_write(&rig, ACTIVATION_RESIDUAL, input, N_ROWS);
        add_rows(&rig, NULL, 0, N_ROWS, 3);
        rig_run(&rig, only_norm, &op);
        const float *actual = rig_read(&rig, op.output, n_outputs);
        for (int32_t row = 0; row < n_outputs; row++) {
            reference_norm(input + row * every * width, width, layer_norm, op.epsilon, weight, normed);
            for (int32_t i = 0; i < width; i++)
                assert_close(state, *actual++, normed[i] + (layer_norm ? bias[i] : 0), 1);
        }
    }
    rig_close(&rig);
}

/* A loaded linear op, and its weights as the reference sees them. */
struct linear {
    struct linear_op op;
    int32_t n_inputs, n_outputs;
    float *weights, *bias; /* [all parts' outputs][n_inputs] and [all parts' outputs] */
};

/* `kind` varies the parts' types and orientation, and whether there is a bias. */
static struct linear random_linear(struct rig *rig, struct linear_op op, int kind)
{
    int32_t n_inputs = activation_width(&rig->config.shape, op.input);
    int32_t n_outputs = activation_width(&rig->config.shape, op.output);
    bool gated = op.epilogue == EPILOGUE_SWIGLU;
    int32_t n_columns = gated ? 2 * n_outputs : n_outputs;
    float *weights = rig_alloc(rig, (size_t)n_columns * n_inputs, sizeof(float));
    struct matrix_source source = {.n_parts = gated ? 2 : op.output == ACTIVATION_QKV ? 3 : 1, .gated = gated};
    for (int32_t i = 0, first = 0; i < source.n_parts; first += source.part[i++].n_outputs) {
        int32_t count = gated ? n_outputs : i + 1 < source.n_parts ? n_outputs / 5 : n_outputs - first;
        source.part[i] = random_tensor(rig, (kind + i) % 3, kind % 2, count, n_inputs, weights + first * n_inputs);
    }
    float *bias = rig_random(rig, n_columns, kind % 2 ? 1 : 0);
    op.matrix = rig_matrix(rig, &source);
    op.bias = kind % 2 ? rig_vector(rig, bias, n_columns) : NULL;
    return (struct linear){op, n_inputs, n_outputs, weights, bias};
}

static double reference_column(const struct linear *linear, const float *row, int32_t column, double *size)
{
    double sum = linear->bias[column];
    *size = 1;
    for (int32_t i = 0; i < linear->n_inputs; i++) {
        double term = (double)row[i] * linear->weights[column * linear->n_inputs + i];
        sum += term;
        *size += fabs(term) / 4; /* rounding errors mostly cancel */
    }
    return sum;
}

static void check_linear(void **state, struct rig *rig, const struct linear *linear, int32_t n_rows)
{
    const struct linear_op *op = &linear->op;
    const float *input = rig_random(rig, (size_t)n_rows * linear->n_inputs, 1);
    const float *before = rig_random(rig, (size_t)n_rows * linear->n_outputs, 1);
    rig_write(rig, op->input, input, n_rows);
    rig_write(rig, op->output, before, n_rows);
    add_rows(rig, NULL, 0, n_rows, op->input == ACTIVATION_FINAL);
    rig_run(rig, only_linear, op);
    const float *actual = rig_read(rig, op->output, n_rows);
    for (int32_t row = 0; row < n_rows; row++, input += linear->n_inputs)
        for (int32_t column = 0; column < linear->n_outputs; column++, actual++, before++) {
            double size, up_size, y = reference_column(linear, input, column, &size);
            if (op->epilogue == EPILOGUE_ADD)
                y += *before;
            if (op->epilogue == EPILOGUE_GELU)
                y = 0.5 * y * (1 + tanh(sqrt(2 / M_PI) * (y + 0.044715 * y * y * y)));
            if (op->epilogue == EPILOGUE_SWIGLU) {
                double up = reference_column(linear, input, linear->n_outputs + column, &up_size);
                size = size * (1 + fabs(up)) + up_size * fabs(y);
                y = y / (1 + exp(-y)) * up;
            }
            assert_close(state, *actual, y, size);
        }
}

static void linear_matches_with_every_epilogue(void **state)
{
    static const struct linear_op ops[] = {
        {.input = ACTIVATION_NORMED, .output = ACTIVATION_QKV, .epilogue = EPILOGUE_STORE},
        {.input = ACTIVATION_ATTENDED, .output = ACTIVATION_RESIDUAL, .epilogue = EPILOGUE_ADD},
        {.input = ACTIVATION_NORMED, .output = ACTIVATION_HIDDEN, .epilogue = EPILOGUE_GELU},
        {.input = ACTIVATION_NORMED, .output = ACTIVATION_HIDDEN, .epilogue = EPILOGUE_SWIGLU},
        {.input = ACTIVATION_FINAL, .output = ACTIVATION_LOGITS, .epilogue = EPILOGUE_STORE},
    };
    struct rig rig;
    open_rig(&rig, state, awkward);
    for (int i = 0; i < 3 * (int)COUNT_OF(ops); i++) {
        struct linear linear = random_linear(&rig, ops[i % COUNT_OF(ops)], i);
        check_linear(state, &rig, &linear, 1 + i);
        if (i == 3)
            check_linear(state, &rig, &linear, MAX_ROWS - 1);
    }
    rig_close(&rig);
}

static void linear_matches_on_long_sums(void **state)
{
    struct rig rig;
    open_rig(&rig, state, (struct model_shape){1, 40, 1688, 1, 1, 16, 8});
    struct linear_op op = {.input = ACTIVATION_HIDDEN, .output = ACTIVATION_RESIDUAL, .epilogue = EPILOGUE_ADD};
    struct linear linear = random_linear(&rig, op, 1);
    check_linear(state, &rig, &linear, 119);
    rig_close(&rig);
}

static void store_kv_normalises_and_rotates(void **state)
{
    enum { N_ROWS = 21, FIRST = MAX_CONTEXT - N_ROWS };
    struct rig rig;
    open_rig(&rig, state, awkward);
    int32_t dim = awkward.head_dim, half = dim / 2, width = activation_width(&awkward, ACTIVATION_QKV);
    const float *input = rig_random(&rig, N_ROWS * width, 1), *frequencies = rig_random(&rig, half, 1);
    const float *query_weight = rig_random(&rig, dim, 1), *key_weight = rig_random(&rig, dim, 1);
    double *head = rig_alloc(&rig, dim, sizeof *head);
    struct store_kv_op op = {1, rig_vector(&rig, query_weight, dim), rig_vector(&rig, key_weight, dim), 0.01f,
                             rig_vector(&rig, frequencies, half)};
    rig_write(&rig, ACTIVATION_QKV, input, N_ROWS);
    add_rows(&rig, NULL, FIRST, N_ROWS, 0);
    rig_run(&rig, only_store_kv, &op);
    const float *actual = rig_read(&rig, ACTIVATION_QKV, N_ROWS);
    for (int32_t row = 0; row < N_ROWS; row++)
        for (int32_t index = 0; index < awkward.n_heads + awkward.n_kv_heads; index++) {
            int32_t at = row * width + index * dim;
            reference_norm(input + at, dim, false, op.epsilon, index < awkward.n_heads ? query_weight : key_weight,
                           head);
            for (int32_t i = 0; i < half; i++) {
                double angle = (float)(FIRST + row) * frequencies[i];
                assert_close(state, actual[at + i], head[i] * cos(angle) - head[half + i] * sin(angle), 1);
                assert_close(state, actual[at + half + i], head[half + i] * cos(angle) + head[i] * sin(angle), 1);
            }
        }
    rig_close(&rig);
}

/* `qkv` holds a whole sequence's rows, and `actual` is the result at one position. */
static void check_attended(void **state, const struct model_shape *shape, const float *qkv, int32_t position,
                           double scale, const float *actual)
{
    const struct subject *subject = *state;
    /* Each weight moves by at most 2^-8 of itself, and the values lie within 1 of 0. */
    bool rounded = subject->target->rounds_weights && subject->precision == PRECISION_BFLOAT16;
    double size = 4 + (rounded ? 0x1p-8 / subject->target->tolerance[PRECISION_BFLOAT16] : 0);
    int32_t dim = shape->head_dim, width = activation_width(shape, ACTIVATION_QKV);
    for (int32_t head = 0; head < shape->n_heads; head++) {
        const float *query = qkv + position * width + head * dim;
        const float *key = qkv + (shape->n_heads + head / (shape->n_heads / shape->n_kv_heads)) * dim;
        double mixed[256] = {0}, total = 0;
        for (int32_t seen = 0; seen <= position; seen++, key += width) {
            double score = 0;
            for (int32_t i = 0; i < dim; i++)
                score += (double)query[i] * key[i];
            double weight = exp(score * scale);
            total += weight;
            for (int32_t i = 0; i < dim; i++)
                mixed[i] += weight * key[shape->n_kv_heads * dim + i];
        }
        for (int32_t i = 0; i < dim; i++)
            assert_close(state, *actual++, mixed[i] / total, size);
    }
}

/* Attends from the last `n_queries` of `length` positions. One more position follows in the same span, and is NaN. */
static void check_attention(void **state, struct model_shape shape, int32_t length, int32_t n_queries)
{
    struct rig rig;
    open_rig(&rig, state, shape);
    int32_t width = activation_width(&shape, ACTIVATION_QKV), first = length - n_queries;
    const int32_t *blocks = rig_shuffled(&rig, rig.n_blocks);
    float *qkv = rig_random(&rig, (size_t)(length + 1) * width, 1);
    for (int32_t i = 0; i < width; i++)
        qkv[length * width + i] = NAN;
    for (int32_t done = 0; done <= length; done += MAX_ROWS) {
        rig_write(&rig, ACTIVATION_QKV, qkv + done * width, MIN(MAX_ROWS, length + 1 - done));
        rig_add_span(&rig, NULL, blocks, done, MIN(MAX_ROWS, length + 1 - done), 0);
        rig_run(&rig, only_store_kv, &(struct store_kv_op){.layer = 1});
    }
    /* Rows with no slot must leave the cache alone. */
    rig_write(&rig, ACTIVATION_QKV, qkv + length * width, 1);
    rig_add_span(&rig, NULL, blocks, 0, 1, 0);
    rig.step.kv_slot[0] = -1;
    rig_run(&rig, only_store_kv, &(struct store_kv_op){.layer = 1});

    struct attend_op op = {1, 8 / sqrtf((float)shape.head_dim)}; /* peaked */
    rig_write(&rig, ACTIVATION_QKV, qkv + first * width, n_queries + 1);
    rig_add_span(&rig, NULL, blocks, first, n_queries + 1, 0);
    rig_run(&rig, only_attend, &op);
    const float *actual = rig_read(&rig, ACTIVATION_ATTENDED, n_queries + 1);
    for (int32_t position = first; position < length; position++, actual += shape.n_heads * shape.head_dim)
        check_attended(state, &shape, qkv, position, op.scale, actual);
    assert_true(isnan(*actual));
    rig_close(&rig);
}

static void attention_matches_and_sees_nothing_later(void **state)
{
    check_attention(state, awkward, 1, 1);
    check_attention(state, awkward, 37, 37);
    check_attention(state, (struct model_shape){2, 8, 8, 3, 1, 64, 8}, 519, 10);
    check_attention(state, (struct model_shape){2, 8, 8, 4, 2, 32, 8}, 514, 4);
    check_attention(state, (struct model_shape){2, 8, 8, 2, 2, 16, 8}, 290, 61);
    check_attention(state, (struct model_shape){2, 8, 8, 7, 1, 256, 8}, 31, 9);
    check_attention(state, (struct model_shape){2, 8, 8, 50, 1, 16, 8}, 18, 3);
}

int main(void)
{
    struct target targets[MAX_TARGETS];
    int n_targets = list_targets(targets), n_failed = 0;
    for (int i = 0; i < 2 * n_targets; i++) {
        struct subject subject = {&targets[i / 2], i % 2};
        printf("%s, %s\n", subject.target->name, subject.precision == PRECISION_FLOAT32 ? "float32" : "bfloat16");
        const struct CMUnitTest tests[] = {
            cmocka_unit_test_prestate(embed_gathers_every_kind_of_tensor_exactly, &subject),
            cmocka_unit_test_prestate(norm_matches, &subject),
            cmocka_unit_test_prestate(linear_matches_with_every_epilogue, &subject),
            cmocka_unit_test_prestate(linear_matches_on_long_sums, &subject),
            cmocka_unit_test_prestate(store_kv_normalises_and_rotates, &subject),
            cmocka_unit_test_prestate(attention_matches_and_sees_nothing_later, &subject),
        };
        n_failed += cmocka_run_group_tests(tests, NULL, NULL);
    }
    return n_failed != 0;
}
