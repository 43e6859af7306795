#include "kernels/cuda/self_check.h"

#include "base/arena.h"
#include "kernels/cuda/attention/attention.h"
#include "kernels/cuda/product/probe.h"

enum {
    N_ROWS = 3,
    N_VOCAB = 13,
    N_OUTPUTS = 24,
    MAX_ROWS = 72,                     /* enough to take the wide schedule with one head in a group */
    LENGTH = ATTENTION_SPLIT_KEYS + 7, /* of the sequence that is attended to */
    N_BLOCKS = LENGTH / KV_BLOCK_TOKENS + 1,
    N_DECODED = 3,
    MAX_WEIGHTS = 32,
};

static const float epsilon = 1e-3f, multiplier = 0.75f;

/* One small program on a scratch back end. After the first failure, every helper below does nothing or returns NULL. */
struct check {
    struct program program;
    union weight weight[1 + MAX_WEIGHTS];
    const float *host[1 + MAX_WEIGHTS]; /* each weight's values: [n_outputs][n_inputs] */
    struct backend *backend;
    bool is_bfloat16;
    struct arena arena;
    uint32_t seed;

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

/* Matrices are scaled so that their products are near 1 in size. Every other one is stored input-major. */
static void load_weight(struct check *check, int32_t weight)
{
    struct backend *backend = check->backend;
    int32_t n_outputs = check->program.weight[weight].n_outputs, n_inputs = check->program.weight[weight].n_inputs;
    int32_t count = n_outputs * MAX(n_inputs, 1);
    const float *values =
        random_values(check, count, n_outputs == N_VOCAB || !n_inputs ? 1 : 3 / sqrtf((float)n_inputs));
    float *transposed = allocate(check, count, sizeof *transposed);
    check->host[weight] = values;
    if (!transposed)
        return;
    if (n_inputs == 0) {
        check->weight[weight].vector = backend->ops->load_vector(backend, values, count, check->error);
        check->ok = check->weight[weight].vector != NULL;
        return;
    }
    for (int32_t i = 0; i < count; i++)
        transposed[i % n_inputs * n_outputs + i / n_inputs] = values[i];
    struct host_tensor by_output = {values, DTYPE_FLOAT32, n_outputs, n_inputs, n_inputs, 1, NULL};
    struct host_tensor by_input = {transposed, DTYPE_FLOAT32, n_outputs, n_inputs, 1, n_outputs, NULL};
    struct matrix_source source = {.part = {weight % 2 ? by_output : by_input}, .n_parts = 1};
    check->weight[weight].matrix = backend->ops->load_matrix(backend, &source, check->error);
    check->ok = check->weight[weight].matrix != NULL;
}

/* Once the program is written. */
static void check_open(struct check *check, const struct backend_config *model, scratch_open_fn *open)
{
    struct program *program = &check->program;
    program->logits = program_add_value(program, (struct value){N_VOCAB, ROWS_OF_LOGITS, .is_given = true});
    struct backend_config config = *model;
    config.program = program;
    config.quantization = QUANTIZATION_NONE;
    config.has_int8_cache = false;
    struct step_limits limits = {
        .max_tokens = MAX_ROWS, .max_spans = N_DECODED, .max_logits = N_ROWS, .max_context = LENGTH};
    check->is_bfloat16 = model->precision == PRECISION_BFLOAT16;
    check->step = (struct step){
        .token = check->token,
        .position = check->position,
        .kv_slot = check->kv_slot,
        .span = check->span,
        .n_table_blocks = N_BLOCKS,
        .block_table = check->block_table,
    };
    for (int32_t i = 0; i < N_BLOCKS; i++)
        check->block_table[i] = N_BLOCKS - 1 - i;
    check->ok = program_check(program, check->error) &&
                (check->backend = open(&config, &limits, (struct pools){.n_blocks = N_BLOCKS}, check->error));
    for (int32_t i = 1; check->ok && i <= program->n_weights; i++)
        load_weight(check, i);
}

static bool check_close(struct check *check)
{
    if (check->backend) {
        backend_free_weights(check->backend, &check->program, check->weight);
        check->backend->ops->close(check->backend);
    }
    program_free(&check->program);
    arena_free(&check->arena);
    return check->ok;
}

static int32_t width_of(const struct check *check, int32_t value)
{
    return check->program.value[value].width;
}

static void write_rows(struct check *check, int32_t value, const float *rows, int32_t n_rows)
{
    check->ok = check->ok && check->backend->ops->write_value(check->backend, value, rows, n_rows, check->error);
}

static int32_t token_at(int32_t position)
{
    return (5 * position + 2) % N_VOCAB;
}

static void add_span(struct check *check, int32_t first, int32_t count)
{
    struct step *step = &check->step;
    step->span[step->n_spans++] = (struct span){.first_token = step->n_tokens, .n_tokens = count};
    for (int32_t position = first; position < first + count; position++, step->n_tokens++) {
        step->token[step->n_tokens] = token_at(position);
        step->position[step->n_tokens] = position;
        step->kv_slot[step->n_tokens] =
            step->block_table[position / KV_BLOCK_TOKENS] * KV_BLOCK_TOKENS + position % KV_BLOCK_TOKENS;
    }
}

/* Runs an op on the step, and returns its output. */
static const float *run(struct check *check, const struct op *op)
{
    struct backend *backend = check->backend;
    struct bound_program bound = {&check->program, check->weight};
    int32_t n_rows = check->step.n_tokens;
    float *rows = allocate(check, (size_t)n_rows * width_of(check, op->output), sizeof *rows);
    check->ok = check->ok &&
                backend->ops->run_op(backend, &bound, op - check->program.op, &check->step, check->error) &&
                backend->ops->read_value(backend, op->output, rows, n_rows, check->error);
    check->step.n_tokens = check->step.n_spans = 0;
    return check->ok ? rows : NULL;
}

/* The values are all near 1 in size. */
static void expect(struct check *check, const char *kernel, float actual, double expected)
{
    if (check->ok && !(fabs(actual - expected) <= (check->is_bfloat16 ? 2e-2 : 2e-4) * (1 + fabs(expected))))
        check->ok = fail_as(check->error, ERROR_SYSTEM, "the GPU failed its self-check: %s gave %.6g instead of %.6g",
                            kernel, actual, expected);
}

static void check_embedding(struct check *check, const struct op *op)
{
    int32_t width = width_of(check, op->output);
    const float *tokens = check->host[op->embed.tokens], *positions = check->host[op->embed.positions];
    add_span(check, 0, N_ROWS);
    const float *actual = run(check, op);
    for (int32_t row = 0; actual && row < N_ROWS; row++)
        for (int32_t i = 0; i < width; i++)
            expect(check, "the embedding", *actual++,
                   op->embed.scale * tokens[token_at(row) * width + i] + positions[row * width + i]);
}

/* The factor that brings the deviations from `mean` to a root mean square of 1. */
static double inverse_spread(const float *values, int32_t count, double mean)
{
    double squares = 0;
    for (int32_t i = 0; i < count; i++)
        squares += (values[i] - mean) * (values[i] - mean);
    return 1 / sqrt(squares / count + epsilon);
}

static void check_norm(struct check *check, const struct op *op)
{
    int32_t width = width_of(check, op->input);
    float *input = random_values(check, N_ROWS * width, 1);
    const float *weight = check->host[op->norm.weight], *bias = check->host[op->norm.bias];
    for (int32_t i = 0; input && i < N_ROWS * width; i++)
        input[i] += 0.5f;
    write_rows(check, op->input, input, N_ROWS);
    add_span(check, 0, N_ROWS);
    const float *actual = run(check, op);
    for (int32_t row = 0; input && actual && row < N_ROWS; row++, input += width) {
        double mean = 0;
        for (int32_t i = 0; op->norm.subtract_mean && i < width; i++)
            mean += input[i] / (double)width;
        double scale = inverse_spread(input, width, mean);
        for (int32_t i = 0; i < width; i++)
            expect(check, "a norm", *actual++, (input[i] - mean) * scale * weight[i] + (bias ? bias[i] : 0));
    }
}

static double dot(const float *a, const float *b, int32_t count)
{
    double sum = 0;
    for (int32_t i = 0; i < count; i++)
        sum += (double)a[i] * b[i];
    return sum;
}

static void check_linear(struct check *check, const struct op *op)
{
    const struct linear_op *linear = &op->linear;
    int32_t n_inputs = width_of(check, op->input), width = width_of(check, op->output);
    const float *weights = check->host[linear->matrix], *bias = check->host[linear->bias];
    const float *input = random_values(check, N_ROWS * n_inputs, 1), *before = random_values(check, N_ROWS * width, 1);
    write_rows(check, op->input, input, N_ROWS);
    write_rows(check, op->output, before, N_ROWS);
    add_span(check, 0, N_ROWS);
    const float *actual = run(check, op);
    for (int32_t row = 0; input && before && actual && row < N_ROWS; row++, input += n_inputs, before += width)
        for (int32_t i = 0; i < width; i++) {
            double y = linear->scale * (bias[i] + dot(input, weights + i * n_inputs, n_inputs));
            if (linear->epilogue == EPILOGUE_ADD)
                y += before[i];
            if (linear->epilogue == EPILOGUE_GELU)
                y *= (1 + tanh(sqrt(2 / M_PI) * (y + 0.044715 * y * y * y))) / 2;
            if (linear->epilogue == EPILOGUE_SWIGLU)
                y *= (bias[width + i] + dot(input, weights + (width + i) * n_inputs, n_inputs)) / (1 + exp(-y));
            expect(check, "a linear layer", *actual++, y);
        }
}

/* Our own product, in tiles of each height. The stack has one matrix. */
static void check_stack(struct check *check, const struct op *op)
{
    static const int32_t heights[] = {N_ROWS, MAX_ROWS / 2, MAX_ROWS};
    int32_t n_inputs = width_of(check, op->input);
    const float *input = random_values(check, MAX_ROWS * n_inputs, 1), *lower = NULL;
    for (size_t i = 0; input && i < COUNT_OF(heights); i++) {
        write_rows(check, op->input, input, heights[i]);
        add_span(check, 0, heights[i]);
        const float *actual = run(check, op);
        for (int32_t j = 0, last = heights[i] - 1; actual && j < N_OUTPUTS; j++)
            expect(check, "a product", actual[last * N_OUTPUTS + j],
                   dot(input + last * n_inputs, check->host[op->linear.matrix] + j * n_inputs, n_inputs));
        if (check->ok && lower && actual &&
            memcmp((const void *)lower, (const void *)actual, sizeof(float[N_OUTPUTS]) * heights[i - 1]) != 0)
            check->ok = fail_as(check->error, ERROR_SYSTEM,
                                "the GPU failed its self-check: a product gave other bits in a larger batch");
        lower = actual;
    }
}

static int32_t add_rows(struct program *program, int32_t width)
{
    return program_add_value(program, (struct value){.width = width, .is_given = true});
}

static int32_t add_weight(struct program *program, int32_t n_outputs, int32_t n_inputs)
{
    return program_add_weight(program, (struct weight_shape){n_outputs, n_inputs});
}

/* An embedding, both norms, the commonest epilogues and a stack, at one width. */
static void write_row_ops(struct program *program, int32_t width)
{
    int32_t residual = add_rows(program, width), normed = add_rows(program, width);
    struct embed_op embed = {.tokens = add_weight(program, N_VOCAB, width), .scale = multiplier};
    embed.positions = add_weight(program, N_VOCAB, width);
    program_add_op(program, (struct op){OP_EMBED, .output = residual, .embed = embed});
    for (int32_t layer_norm = 0; layer_norm < 2; layer_norm++) {
        struct norm_op norm = {
            .weight = add_weight(program, width, 0), .subtract_mean = layer_norm, .epsilon = epsilon};
        norm.bias = layer_norm ? add_weight(program, width, 0) : 0;
        program_add_op(program, (struct op){OP_NORM, residual, normed, .norm = norm});
    }
    for (enum epilogue epilogue = EPILOGUE_STORE; epilogue <= EPILOGUE_SWIGLU; epilogue++) {
        int32_t n_outputs = epilogue == EPILOGUE_SWIGLU ? 2 * N_OUTPUTS : N_OUTPUTS;
        struct linear_op linear = {.matrix = add_weight(program, n_outputs, width), .epilogue = epilogue};
        linear.bias = add_weight(program, n_outputs, 0);
        linear.scale = epilogue <= EPILOGUE_ADD ? multiplier : 1;
        program_add_op(program, (struct op){OP_LINEAR, normed, add_rows(program, N_OUTPUTS), .linear = linear});
    }
    struct linear_op stack = {.matrix = add_weight(program, N_OUTPUTS, width), .scale = 1, .n_stacked = 1};
    program_add_op(program, (struct op){OP_LINEAR, normed, add_rows(program, N_OUTPUTS), .linear = stack});
}

static bool check_rows(const struct backend_config *model, scratch_open_fn *open, int32_t width, struct error *error)
{
    struct check check = {.error = error};
    write_row_ops(&check.program, width);
    check_open(&check, model, open);
    for (const struct op *op = check.program.op; check.ok && op < check.program.op + check.program.n_ops; op++)
        (op->kind == OP_EMBED   ? check_embedding
         : op->kind == OP_NORM  ? check_norm
         : op->linear.n_stacked ? check_stack
                                : check_linear)(&check, op);
    return check_close(&check);
}

struct heads {
    int32_t n_heads, n_kv_heads, head_dim;
    int32_t qkv_width;
};

static void expect_rotated(struct check *check, const float *head, int32_t half, const float *weight, int32_t position,
                           const float *actual)
{
    const float *frequencies = check->host[check->program.rope[1].frequencies];
    double scale = inverse_spread(head, 2 * half, 0);
    for (int32_t i = 0; i < half; i++) {
        double angle = (float)position * frequencies[i];
        double low = head[i] * scale * weight[i], high = head[half + i] * scale * weight[half + i];
        expect(check, "RoPE", actual[i], low * cos(angle) - high * sin(angle));
        expect(check, "RoPE", actual[half + i], high * cos(angle) + low * sin(angle));
    }
}

/* Writes a whole sequence to the cache. Returns its [LENGTH] rows of QKV, as attention is to see them. */
static const float *check_store_kv(struct check *check, const struct op *op, struct heads heads)
{
    int32_t dim = heads.head_dim, width = heads.qkv_width;
    float *qkv = random_values(check, LENGTH * width, 1);
    for (int32_t first = 0; check->ok && first < LENGTH; first += MAX_ROWS) {
        int32_t count = MIN(MAX_ROWS, LENGTH - first), last = count - 1;
        float *rows = qkv + first * width;
        write_rows(check, op->input, rows, count);
        add_span(check, first, count);
        const float *actual = run(check, op);
        if (!actual)
            break;
        for (int32_t head = 0; head < heads.n_heads + heads.n_kv_heads; head++) {
            const float *weight = check->host[head < heads.n_heads ? op->store_kv.query_norm : op->store_kv.key_norm];
            int32_t at = last * width + head * dim;
            expect_rotated(check, rows + at, dim / 2, weight, first + last, actual + at);
        }
        memcpy(rows, actual, (size_t)count * width * sizeof *rows);
    }
    return qkv;
}

static void expect_attended(struct check *check, struct heads heads, const float *qkv, int32_t position, float scale,
                            const float *actual)
{
    int32_t dim = heads.head_dim, width = heads.qkv_width;
    for (int32_t head = 0; head < heads.n_heads; head++) {
        const float *key = qkv + (heads.n_heads + head * heads.n_kv_heads / heads.n_heads) * dim;
        double sums[MAX_HEAD_DIM] = {0}, total = 0;
        for (int32_t seen = 0; seen <= position; seen++, key += width) {
            double weight = exp(scale * dot(qkv + position * width + head * dim, key, dim));
            total += weight;
            for (int32_t i = 0; i < dim; i++)
                sums[i] += weight * key[heads.n_kv_heads * dim + i];
        }
        for (int32_t i = 0; i < dim; i++)
            expect(check, "attention", *actual++, sums[i] / total);
    }
}

/* A chunk that crosses a split takes the wide schedule. Some of its positions then take the narrow one, alone. */
static void check_attend(struct check *check, const struct op *op, struct heads heads, const float *qkv)
{
    static const int32_t decoded[N_DECODED] = {LENGTH - 1, ATTENTION_SPLIT_KEYS - 2, ATTENTION_SPLIT_KEYS};
    int32_t qkv_width = heads.qkv_width, width = width_of(check, op->output);
    int32_t count = MAX(MAX_ROWS * heads.n_kv_heads / heads.n_heads + 1, LENGTH - decoded[1]);
    count = MIN(count, MAX_ROWS);
    float *queries = allocate(check, (size_t)N_DECODED * qkv_width, sizeof *queries);
    if (!queries)
        return;
    write_rows(check, op->input, qkv + (LENGTH - count) * qkv_width, count);
    add_span(check, LENGTH - count, count);
    const float *chunk = run(check, op);

    for (int32_t i = 0; i < N_DECODED; i++) {
        memcpy(queries + i * qkv_width, qkv + decoded[i] * qkv_width, qkv_width * sizeof *queries);
        add_span(check, decoded[i], 1);
    }
    write_rows(check, op->input, queries, N_DECODED);
    const float *alone = run(check, op);
    for (int32_t i = 0; chunk && alone && check->ok && i < N_DECODED; i++) {
        const void *in_chunk = chunk + (decoded[i] - (LENGTH - count)) * width, *by_itself = alone + i * width;
        expect_attended(check, heads, qkv, decoded[i], op->attend.scale, in_chunk);
        if (check->ok && memcmp(in_chunk, by_itself, width * sizeof *alone) != 0)
            check->ok = fail_as(check->error, ERROR_SYSTEM,
                                "the GPU failed its self-check: attention gave other bits in decode than in prefill");
    }
}

/* store_kv, and then attend. */
static void write_head_ops(struct program *program, struct heads heads)
{
    int32_t dim = heads.head_dim, qkv = add_rows(program, heads.qkv_width);
    int32_t cache = program_add_cache(program, (struct cache_shape){heads.n_kv_heads, .head_dim = dim});
    struct store_kv_op store = {.cache = cache, .n_heads = heads.n_heads, .epsilon = epsilon};
    store.query_norm = add_weight(program, dim, 0);
    store.key_norm = add_weight(program, dim, 0);
    store.rope = program_add_rope(program, (struct rope_table){dim, .frequencies = add_weight(program, dim / 2, 0)});
    program_add_op(program, (struct op){OP_STORE_KV, qkv, qkv, .store_kv = store});

    struct attend_op attend = {cache, heads.n_heads,
                               .scale = 5 / sqrtf((float)dim)}; /* a few keys get most of the weight */
    struct value attended = {.width = heads.n_heads * dim, .is_multiplied = true};
    program_add_op(program, (struct op){OP_ATTEND, qkv, program_add_value(program, attended), .attend = attend});
}

static bool check_heads(const struct backend_config *model, scratch_open_fn *open, struct heads heads,
                        struct error *error)
{
    struct check check = {.error = error};
    write_head_ops(&check.program, heads);
    check_open(&check, model, open);
    if (check.ok)
        check_attend(&check, &check.program.op[1], heads, check_store_kv(&check, &check.program.op[0], heads));
    return check_close(&check);
}

/* An attend op's heads, with at most two KV heads: more would take no other path. */
static struct heads fewer_heads(const struct program *program, const struct op *op)
{
    struct cache_shape cache = program->cache[op->attend.cache];
    int32_t n_kv_heads = MIN(cache.n_kv_heads, 2), n_heads = program_group_size(program, &op->attend) * n_kv_heads;
    return (struct heads){n_heads, n_kv_heads, cache.head_dim, (n_heads + 2 * n_kv_heads) * cache.head_dim};
}

static bool need_one_check(const struct program *program, const struct op *a, const struct op *b)
{
    if (a->kind != b->kind || a->kind != OP_ATTEND)
        return a->kind == b->kind && program->value[a->output].width == program->value[b->output].width;
    struct heads of_a = fewer_heads(program, a), of_b = fewer_heads(program, b);
    return memcmp(&of_a, &of_b, sizeof of_a) == 0;
}

bool self_check_run(const struct backend_config *model, scratch_open_fn *open, struct error *error)
{
    const struct program *program = model->program;
    bool ok = true;
    for (const struct op *op = program->op; ok && op < program->op + program->n_ops; op++) {
        const struct op *first = program->op;
        while (!need_one_check(program, first, op))
            first++;
        if (first == op && op->kind == OP_NORM)
            ok = check_rows(model, open, program->value[op->output].width, error);
        else if (first == op && op->kind == OP_ATTEND)
            ok = check_heads(model, open, fewer_heads(program, op), error);
    }
    return ok;
}
