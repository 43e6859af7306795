#include "tests/kernels/forward/interpreter.h"

#include <math.h>
#include <stdlib.h>

static void *allocate(struct arena *arena, int64_t count, size_t size)
{
    void *memory = arena_alloc(arena, count, size);
    if (!memory)
        abort();
    return memory;
}

static int64_t elements_in(struct weight_shape shape)
{
    return (int64_t)shape.n_outputs * MAX(shape.n_inputs, 1);
}

struct interpreter *interpreter_create(struct arena *arena, const struct program *program,
                                       const struct step_limits *limits, int32_t n_blocks)
{
    struct interpreter *interpreter = allocate(arena, 1, sizeof *interpreter);
    *interpreter = (struct interpreter){
        .program = program,
        .value = allocate(arena, 1 + program->n_values, sizeof *interpreter->value),
        .weight = allocate(arena, 1 + program->n_weights, sizeof *interpreter->weight),
        .cache = allocate(arena, 1 + program->n_caches, sizeof *interpreter->cache),
    };
    for (int32_t i = 1; i <= program->n_values; i++) {
        struct value value = program->value[i];
        int64_t count = (int64_t)value.width * (value.rows == ROWS_OF_LOGITS ? limits->max_logits : limits->max_tokens);
        interpreter->value[i].number = allocate(arena, count, sizeof(double));
        interpreter->value[i].size = allocate(arena, count, sizeof(double));
    }
    for (int32_t i = 1; i <= program->n_weights; i++)
        interpreter->weight[i] = allocate(arena, elements_in(program->weight[i]), sizeof(double));
    for (int32_t i = 1; i <= program->n_caches; i++) {
        int64_t count =
            (int64_t)n_blocks * KV_BLOCK_TOKENS * 2 * program->cache[i].n_kv_heads * program->cache[i].head_dim;
        interpreter->cache[i] = allocate(arena, count, sizeof(double));
        for (int64_t j = 0; j < count; j++)
            interpreter->cache[i][j] = NAN;
    }
    return interpreter;
}

void interpreter_set_weight(struct interpreter *interpreter, int32_t weight, const float *values)
{
    for (int64_t i = 0; i < elements_in(interpreter->program->weight[weight]); i++)
        interpreter->weight[weight][i] = values[i];
}

void interpreter_write(struct interpreter *interpreter, int32_t value, const float *rows, int32_t n_rows)
{
    for (int64_t i = 0; i < (int64_t)n_rows * interpreter->program->value[value].width; i++)
        interpreter->value[value].number[i] = rows[i];
}

/* One row of an op. */
struct row {
    const struct program *program;
    double *const *weight; /* element 0 is NULL */
    double *const *cache;
    const struct step *step;
    int32_t index;
    const double *input;
    double *output, *size;
    int32_t n_inputs, width;
};

static void embed(const struct row *row, const struct embed_op *op)
{
    const double *tokens = row->weight[op->tokens], *positions = row->weight[op->positions];
    int64_t token = row->step->token[row->index], position = row->step->position[row->index];
    for (int32_t i = 0; i < row->width; i++)
        row->output[i] =
            op->scale * tokens[token * row->width + i] + (positions ? positions[position * row->width + i] : 0);
}

/* `to` may be `from`. */
static void normalize(const double *from, int32_t count, const double *weight, double mean, double epsilon, double *to)
{
    double variance = 0;
    for (int32_t i = 0; i < count; i++)
        variance += (from[i] - mean) * (from[i] - mean) / count;
    for (int32_t i = 0; i < count; i++)
        to[i] = (from[i] - mean) / sqrt(variance + epsilon) * weight[i];
}

static void norm(const struct row *row, const struct norm_op *op)
{
    double mean = 0;
    for (int32_t i = 0; op->subtract_mean && i < row->width; i++)
        mean += row->input[i] / row->width;
    normalize(row->input, row->width, row->weight[op->weight], mean, op->epsilon, row->output);
    for (int32_t i = 0; op->bias && i < row->width; i++)
        row->output[i] += row->weight[op->bias][i];
}

static double product(const struct row *row, const struct linear_op *op, int64_t column, double *size)
{
    double sum = op->bias ? row->weight[op->bias][column] : 0;
    *size = 1;
    for (int32_t i = 0; i < row->n_inputs; i++) {
        double term = row->input[i] * row->weight[op->matrix][column * row->n_inputs + i];
        sum += term;
        *size += fabs(term) / 4; /* rounding errors mostly cancel */
    }
    return sum;
}

static void linear(const struct row *row, const struct linear_op *op)
{
    for (int32_t i = 0; i < row->width; i++) {
        double y = product(row, op, i, &row->size[i]);
        if (op->epilogue == EPILOGUE_SWIGLU) {
            double up_size, up = product(row, op, row->width + i, &up_size);
            row->size[i] = row->size[i] * (1 + fabs(up)) + up_size * fabs(y);
            row->output[i] = y / (1 + exp(-y)) * up;
        } else if (op->epilogue == EPILOGUE_GELU) {
            row->output[i] = 0.5 * y * (1 + tanh(sqrt(2 / M_PI) * (y + 0.044715 * y * y * y)));
        } else {
            row->output[i] = op->scale * y + (op->epilogue == EPILOGUE_ADD ? row->output[i] : 0);
        }
    }
}

static void rotate(double *head, int32_t half, const double *frequencies, int32_t position)
{
    for (int32_t i = 0; i < half; i++) {
        double angle = (float)position * (float)frequencies[i], low = head[i], high = head[half + i];
        head[i] = low * cos(angle) - high * sin(angle);
        head[half + i] = high * cos(angle) + low * sin(angle);
    }
}

static void store_kv(const struct row *row, const struct store_kv_op *op)
{
    struct cache_shape shape = row->program->cache[op->cache];
    for (int32_t index = 0; index < op->n_heads + shape.n_kv_heads; index++) {
        double *head = row->output + index * shape.head_dim;
        const double *weight = row->weight[index < op->n_heads ? op->query_norm : op->key_norm];
        if (weight)
            normalize(head, shape.head_dim, weight, 0, op->epsilon, head);
        if (op->rope)
            rotate(head, shape.head_dim / 2, row->weight[row->program->rope[op->rope].frequencies],
                   row->step->position[row->index]);
    }
    int64_t slot = row->step->kv_slot[row->index], count = 2 * shape.n_kv_heads * shape.head_dim;
    if (slot >= 0)
        memcpy(row->cache[op->cache] + slot * count, row->output + op->n_heads * shape.head_dim,
               count * sizeof(double));
}

/* The softmax takes no care of its range, which double precision has enough of. */
static void attend(const struct row *row, const struct attend_op *op)
{
    const struct step *step = row->step;
    const struct span *span = step->span;
    while (row->index >= span->first_token + span->n_tokens)
        span++;
    struct cache_shape shape = row->program->cache[op->cache];
    int64_t dim = shape.head_dim, keys_width = shape.n_kv_heads * dim;
    for (int32_t head = 0; head < op->n_heads; head++) {
        double mixed[MAX_HEAD_DIM] = {0}, total = 0;
        for (int32_t seen = 0; seen <= step->position[row->index]; seen++) {
            int64_t block = step->block_table[span->first_block + seen / KV_BLOCK_TOKENS];
            int64_t slot = block * KV_BLOCK_TOKENS + seen % KV_BLOCK_TOKENS;
            const double *key =
                row->cache[op->cache] + slot * 2 * keys_width + head / (op->n_heads / shape.n_kv_heads) * dim;
            double score = 0;
            for (int32_t i = 0; i < dim; i++)
                score += row->input[head * dim + i] * key[i];
            double weight = exp(op->scale * score);
            total += weight;
            for (int32_t i = 0; i < dim; i++)
                mixed[i] += weight * key[keys_width + i];
        }
        for (int32_t i = 0; i < dim; i++) {
            row->output[head * dim + i] = mixed[i] / total;
            row->size[head * dim + i] = 4;
        }
    }
}

static void run_row(const struct row *row, const struct op *op)
{
    for (int32_t i = 0; i < row->width; i++)
        row->size[i] = 1;
    switch (op->kind) {
    case OP_EMBED:
        embed(row, &op->embed);
        break;
    case OP_NORM:
        norm(row, &op->norm);
        break;
    case OP_LINEAR:
        linear(row, &op->linear);
        break;
    case OP_STORE_KV:
        store_kv(row, &op->store_kv);
        break;
    case OP_ATTEND:
        attend(row, &op->attend);
        break;
    case OP_SELECT:
        memcpy(row->output, row->input, row->width * sizeof *row->output);
        break;
    case OP_KIND_COUNT:
        abort();
    }
}

void interpreter_run_op(struct interpreter *interpreter, const struct op *op, const struct step *step)
{
    const struct program *program = interpreter->program;
    struct exact_rows input = interpreter->value[op->input], output = interpreter->value[op->output];
    struct row row = {
        .program = program,
        .weight = interpreter->weight,
        .cache = interpreter->cache,
        .step = step,
        .n_inputs = program->value[op->input].width,
        .width = program->value[op->output].width,
    };
    int32_t n_rows = program->value[op->output].rows == ROWS_OF_LOGITS ? step->n_logits : step->n_tokens;
    for (row.index = 0; row.index < n_rows; row.index++) {
        int64_t input_row = op->kind == OP_SELECT ? step->logit_token[row.index] : row.index;
        row.output = output.number + (int64_t)row.index * row.width;
        row.size = output.size + (int64_t)row.index * row.width;
        row.input = op->input ? input.number + input_row * row.n_inputs : row.output;
        run_row(&row, op);
    }
}
