#include "tests/kernels/forward/interpreter.h"

#include <assert.h>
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

static double *allocate_nans(struct arena *arena, int64_t count)
{
    double *numbers = allocate(arena, count, sizeof *numbers);
    for (int64_t i = 0; i < count; i++)
        numbers[i] = NAN;
    return numbers;
}

struct interpreter *interpreter_create(struct arena *arena, const struct program *program,
                                       const struct step_limits *limits, struct pools pools)
{
    struct interpreter *interpreter = allocate(arena, 1, sizeof *interpreter);
    *interpreter = (struct interpreter){
        .program = program,
        .value = allocate(arena, 1 + program->n_values, sizeof *interpreter->value),
        .weight = allocate(arena, 1 + program->n_weights, sizeof *interpreter->weight),
        .cache = allocate(arena, 1 + program->n_caches, sizeof *interpreter->cache),
        .state = allocate(arena, 1 + program->n_states, sizeof *interpreter->state),
        .adapter = allocate(arena, 1 + limits->max_spans, sizeof *interpreter->adapter),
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
        struct cache_shape shape = program->cache[i];
        int64_t n_slots = (int64_t)(shape.window ? pools.n_window_blocks : pools.n_blocks) * KV_BLOCK_TOKENS;
        interpreter->cache[i] = allocate_nans(arena, n_slots * 2 * shape.n_kv_heads * shape.head_dim);
    }
    int64_t largest_state = 0;
    for (int32_t i = 1; i <= program->n_states; i++) {
        interpreter->state[i] = allocate_nans(arena, (int64_t)pools.n_states * program->state[i].n_floats);
        largest_state = MAX(largest_state, program->state[i].n_floats);
    }
    interpreter->working = allocate_nans(arena, largest_state);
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
    const struct span *span;             /* of a token's row */
    const struct exact_adapter *adapter; /* or NULL */
    int32_t index;
    const double *input, *other;
    double *output, *size;
    double *state;
    int32_t n_inputs, n_others, width;
};

static double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

static double activate(enum activation activation, double x)
{
    if (activation == ACTIVATION_GELU)
        return 0.5 * x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    return activation == ACTIVATION_NONE ? x : sigmoid(x) * (activation == ACTIVATION_SILU ? x : 1);
}

static int32_t count_of(const struct row *row, int32_t vector)
{
    return row->program->weight[vector].n_outputs;
}

/* Of a matrix, as the row's adapter has it. */
static double element(const struct row *row, int32_t matrix, int64_t output, int32_t input)
{
    int32_t n_inputs = row->program->weight[matrix].n_inputs;
    double value = row->weight[matrix][output * n_inputs + input];
    for (int32_t i = 0; row->adapter && i < row->adapter->n_terms; i++) {
        struct low_rank_term term = row->adapter->term[i];
        int64_t own = output - term.first_output;
        for (int32_t r = 0; term.weight == matrix && own >= 0 && own < term.n_outputs && r < term.rank; r++)
            value += (double)term.scale * row->adapter->up[i][own * term.rank + r] *
                     row->adapter->down[i][r * n_inputs + input];
    }
    return value;
}

static void embed(const struct row *row, const struct embed_op *op)
{
    int64_t token = row->step->token[row->index], position = row->step->position[row->index];
    for (int32_t i = 0; i < row->width; i++)
        row->output[i] = op->scale * element(row, op->tokens, token, i) +
                         (op->positions ? element(row, op->positions, position, i) : 0);
}

/* `to` may be `from`, and `weight` NULL. */
static void normalize(const double *from, int32_t count, const double *weight, double mean, double epsilon, double *to)
{
    double variance = 0;
    for (int32_t i = 0; i < count; i++)
        variance += (from[i] - mean) * (from[i] - mean) / count;
    for (int32_t i = 0; i < count; i++)
        to[i] = (from[i] - mean) / sqrt(variance + epsilon) * (weight ? weight[i] : 1);
}

static void norm(const struct row *row, const struct norm_op *op)
{
    int32_t count = op->group_width ? op->group_width : row->width, n_weights = count_of(row, op->weight);
    for (int32_t first = 0; first < row->width; first += count) {
        double mean = 0;
        for (int32_t i = 0; op->subtract_mean && i < count; i++)
            mean += row->input[first + i] / count;
        normalize(row->input + first, count, row->weight[op->weight] + first % n_weights, mean, op->epsilon,
                  row->output + first);
    }
    for (int32_t i = 0; op->bias && i < row->width; i++)
        row->output[i] += row->weight[op->bias][i % n_weights];
}

static double product(const struct row *row, const struct linear_op *op, int32_t segment, int64_t column, double *size)
{
    int32_t which = row->other ? (int32_t)row->other[segment] : segment;
    int32_t n_inputs = row->program->weight[op->matrix].n_inputs;
    const double *input = row->input + segment * n_inputs % row->n_inputs;
    double sum = op->bias ? row->weight[op->bias + which][column] : 0;
    *size = 1;
    for (int32_t i = 0; i < n_inputs; i++) {
        double term = input[i] * element(row, op->matrix + which, column, i);
        sum += term;
        *size += fabs(term) / 4; /* rounding errors mostly cancel */
    }
    return sum;
}

static double apply_epilogue(const struct linear_op *op, double y, double up, double before)
{
    switch (op->epilogue) {
    case EPILOGUE_GELU:
        return activate(ACTIVATION_GELU, y);
    case EPILOGUE_SWIGLU:
        return activate(ACTIVATION_SILU, y) * up;
    case EPILOGUE_GEGLU:
        return activate(ACTIVATION_GELU, y) * up;
    case EPILOGUE_CLAMPED_SWIGLU:
        y = fmin(y, op->limit);
        return y * sigmoid(op->alpha * y) * (fmax(fmin(up, op->limit), -op->limit) + 1);
    case EPILOGUE_SQUARED_RELU:
        return y > 0 ? y * y : 0;
    case EPILOGUE_SOFT_CAP:
        return op->limit * tanh(y / op->limit);
    default:
        return op->scale * y + (op->epilogue == EPILOGUE_ADD ? before : 0);
    }
}

static void linear(const struct row *row, const struct linear_op *op)
{
    bool is_gated = epilogue_is_gated(op->epilogue);
    int32_t width = count_of(row, op->matrix) / (is_gated ? 2 : 1);
    for (int32_t i = 0; i < row->width; i++) {
        double y = product(row, op, i / width, i % width, &row->size[i]), up = y, up_size = row->size[i];
        if (is_gated)
            up = product(row, op, i / width, width + i % width, &up_size);
        if (is_gated || op->epilogue == EPILOGUE_SQUARED_RELU)
            row->size[i] = row->size[i] * (1 + fabs(up)) + up_size * fabs(y);
        row->output[i] = apply_epilogue(op, y, up, row->output[i]);
    }
}

static void rotate(const struct row *row, struct rope_table table, double *head)
{
    double amplitude = table.amplitude != 0 ? table.amplitude : 1;
    for (int32_t i = 0, half = table.width / 2; i < half; i++) {
        double angle = (float)row->step->position[row->index] * (float)row->weight[table.frequencies][i];
        double *x = head + table.first + (table.is_interleaved ? 2 * i : i), *y = x + (table.is_interleaved ? 1 : half);
        double low = *x, high = *y;
        *x = amplitude * (low * cos(angle) - high * sin(angle));
        *y = amplitude * (high * cos(angle) + low * sin(angle));
    }
}

static void normalize_heads(const struct row *row, int32_t weight, double epsilon, double *heads, int32_t count)
{
    for (int32_t i = 0; weight && i < count; i += count_of(row, weight))
        normalize(heads + i, count_of(row, weight), row->weight[weight], 0, epsilon, heads + i);
}

static void store_kv(const struct row *row, const struct store_kv_op *op)
{
    struct cache_shape shape = row->program->cache[op->cache];
    int32_t dim = shape.head_dim, n_queries = op->n_heads * dim,
            n_keys = op->has_only_queries ? 0 : shape.n_kv_heads * dim;
    double *keys = row->output + n_queries, *values = shape.latent_dim ? keys : keys + n_keys;
    normalize_heads(row, op->query_norm, op->epsilon, row->output, n_queries);
    normalize_heads(row, op->key_norm, op->epsilon, keys, n_keys);
    for (int32_t i = 0; op->normalizes_values && i < n_keys; i += dim)
        normalize(values + i, dim, NULL, 0, op->epsilon, values + i);
    for (int32_t i = 0; op->rope && i < n_queries + n_keys; i += dim)
        rotate(row, row->program->rope[op->rope], row->output + i);
    for (int32_t i = 0; op->query_growth > 0 && i < n_queries; i++)
        row->output[i] *=
            1 + op->query_growth * log(1 + floor((double)row->step->position[row->index] / op->growth_period));

    int64_t slot = (shape.window ? row->step->window_slot : row->step->kv_slot)[row->index];
    if (slot >= 0) {
        memcpy(row->cache[op->cache] + slot * 2 * n_keys, keys, n_keys * sizeof(double));
        memcpy(row->cache[op->cache] + (slot * 2 + 1) * n_keys, values, n_keys * sizeof(double));
    }
}

/* The softmax takes no care of its range, which double precision has enough of. */
static void attend(const struct row *row, const struct attend_op *op)
{
    struct cache_shape shape = row->program->cache[op->cache];
    const int32_t *table = (shape.window ? row->step->window_table : row->step->block_table) + row->span->first_block;
    int64_t dim = shape.head_dim, value_dim = cache_value_dim(shape), keys_width = shape.n_kv_heads * dim;
    int32_t position = row->step->position[row->index];
    for (int32_t head = 0; head < op->n_heads; head++) {
        double mixed[MAX_HEAD_DIM] = {0}, total = op->sinks ? exp(row->weight[op->sinks][head]) : 0;
        for (int32_t seen = shape.window ? MAX(position + 1 - shape.window, 0) : 0; seen <= position; seen++) {
            int64_t slot = table[seen / KV_BLOCK_TOKENS] * KV_BLOCK_TOKENS + seen % KV_BLOCK_TOKENS;
            const double *key =
                row->cache[op->cache] + slot * 2 * keys_width + head / (op->n_heads / shape.n_kv_heads) * dim;
            double score = 0;
            for (int32_t i = 0; i < dim; i++)
                score += op->scale * row->input[head * dim + i] * key[i];
            double weight = exp(op->soft_cap > 0 ? op->soft_cap * tanh(score / op->soft_cap) : score);
            total += weight;
            for (int32_t i = 0; i < value_dim; i++)
                mixed[i] += weight * key[keys_width + i];
        }
        for (int32_t i = 0; i < value_dim; i++) {
            row->output[head * value_dim + i] = mixed[i] / total;
            row->size[head * value_dim + i] = 4;
        }
    }
}

static void pointwise(const struct row *row, const struct pointwise_op *op)
{
    for (int32_t i = 0; i < row->width; i++) {
        double x = activate(op->activation, row->input[i % row->n_inputs]);
        if (row->other)
            x = op->adds ? x + row->other[op->other_offset + i] : x * row->other[op->other_offset + i];
        row->output[i] = x * op->scale * (op->factor ? row->weight[op->factor][0] : 1);
    }
}

/* How many come before item `index`, where the larger go first and then the lower numbers. */
static int32_t rank_of(const double *merit, int32_t count, int32_t index)
{
    int32_t rank = 0;
    for (int32_t i = 0; i < count; i++)
        rank += merit[i] > merit[index] || (merit[i] == merit[index] && i < index);
    return rank;
}

static void route(const struct row *row, const struct route_op *op)
{
    double score[MAX_EXPERTS] = {0}, merit[MAX_EXPERTS] = {0}, group_merit[MAX_EXPERTS] = {0}, all = 0, chosen = 0;
    int32_t count = row->n_inputs, n_chosen = row->width / 2, size = count / MAX(op->n_groups, 1);
    for (int32_t i = 0; i < count; i++) {
        all += score[i] = op->is_sigmoid ? sigmoid(row->input[i]) : exp(row->input[i]);
        merit[i] = score[i] + (op->correction ? row->weight[op->correction][i] : 0);
    }
    for (int32_t i = 0; i < count; i++)
        group_merit[i / size] += rank_of(merit + i / size * size, size, i % size) < 2 ? merit[i] : 0;
    for (int32_t i = 0; op->n_groups && i < count; i++)
        merit[i] = rank_of(group_merit, op->n_groups, i / size) < op->n_open_groups ? merit[i] : -INFINITY;
    for (int32_t i = 0, place = 0; i < count; i++)
        if (rank_of(merit, count, i) < n_chosen) {
            row->output[place++] = i;
            chosen += score[i];
        }
    for (int32_t place = 0; place < n_chosen; place++) {
        int32_t expert = (int32_t)row->output[place];
        double share = score[expert] / (op->renormalizes ? chosen : op->is_sigmoid ? 1 : all);
        row->output[n_chosen + place] =
            share * op->scale * (op->expert_scales ? row->weight[op->expert_scales][expert] : 1);
    }
}

static void combine(const struct row *row, const struct combine_op *op)
{
    assert(row->other);
    for (int32_t i = 0, n_chosen = row->n_others / 2; i < row->width; i++) {
        row->output[i] = op->adds ? row->output[i] : 0;
        for (int32_t j = 0; j < n_chosen; j++)
            row->output[i] += op->scale * row->other[n_chosen + j] * row->input[j * row->width + i];
    }
}

static void join(const struct row *row, const struct join_op *op)
{
    assert(row->other);
    int32_t left = row->n_inputs / op->n_segments, right = row->n_others / op->n_segments;
    for (int32_t i = 0; i < row->width; i++) {
        int32_t segment = i / (left + right), column = i % (left + right);
        row->output[i] =
            column < left ? row->input[segment * left + column] : row->other[segment * right + column - left];
    }
}

static void conv(const struct row *row, const struct conv_op *op)
{
    for (int32_t i = 0, n_kept = op->n_taps - 1; i < row->width; i++) {
        double sum = op->bias ? row->weight[op->bias][i] : 0, *kept = row->state + i * n_kept;
        for (int32_t tap = 0; tap < op->n_taps; tap++)
            sum += row->weight[op->taps][tap * row->width + i] * (tap < n_kept ? kept[tap] : row->input[i]);
        memmove(kept, kept + 1, (n_kept - 1) * sizeof *kept);
        kept[n_kept - 1] = row->input[i];
        row->output[i] = activate(op->activation, sum);
        row->size[i] = 2;
    }
}

static double dot(const double *a, const double *b, int32_t count)
{
    double sum = 0;
    for (int32_t i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

/* The state is [head][value_dim][key_dim]. */
static void scan(const struct row *row, const struct scan_op *op)
{
    assert(row->other);
    bool is_delta = op->rule == SCAN_GATED_DELTA;
    int32_t dim = op->key_dim, n_keys = op->n_key_heads * dim;
    for (int32_t i = 0; i < row->width; i++) {
        int32_t head = i / op->value_dim, column = head / (op->n_heads / op->n_key_heads) * dim;
        const double *query = row->input + column + (is_delta ? 0 : row->width + n_keys);
        const double *key = row->input + column + (is_delta ? n_keys : row->width);
        double value = row->input[i + (is_delta ? 2 * n_keys : 0)], *state = row->state + (int64_t)i * dim;
        double step = log1p(exp(row->other[(is_delta ? op->n_heads : 0) + head] + row->weight[op->step_bias][head]));
        step = fmin(fmax(step, op->least_step), op->most_step > 0 ? op->most_step : INFINITY);
        for (int32_t j = 0; j < dim; j++)
            state[j] *= exp(step * row->weight[op->rates][head]);

        double key_length = is_delta ? sqrt(dot(key, key, dim) + 1e-6) : 1;
        double added =
            is_delta ? (value - dot(key, state, dim) / key_length) * sigmoid(row->other[head]) : value * step;
        for (int32_t j = 0; j < dim; j++)
            state[j] += key[j] / key_length * added;
        double answer = dot(query, state, dim);
        row->output[i] = is_delta ? answer / sqrt(dot(query, query, dim) + 1e-6) / sqrt(dim)
                                  : answer + row->weight[op->skip][head] * value;
        row->size[i] = is_delta ? 1 : 1 + sqrt(dot(state, state, dim) * dim);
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
    case OP_POINTWISE:
        pointwise(row, &op->pointwise);
        break;
    case OP_ROUTE:
        route(row, &op->route);
        break;
    case OP_COMBINE:
        combine(row, &op->combine);
        break;
    case OP_JOIN:
        join(row, &op->join);
        break;
    case OP_CONV:
        conv(row, &op->conv);
        break;
    case OP_SCAN:
        scan(row, &op->scan);
        break;
    case OP_KIND_COUNT:
        abort();
    }
}

/* Loads the state where a span starts, and saves it wherever the span asks. */
static void run_recurrent_row(const struct interpreter *interpreter, const struct row *row, const struct op *op)
{
    int32_t state = op->kind == OP_CONV ? op->conv.state : op->scan.state,
            n_before = row->index - row->span->first_token;
    int64_t count = row->program->state[state].n_floats;
    double *slots = interpreter->state[state];
    for (int64_t i = 0; n_before == 0 && i < count; i++)
        row->state[i] = row->step->position[row->index] > 0 ? slots[row->span->state * count + i] : 0;
    run_row(row, op);
    for (int i = 0; i < SPAN_MAX_SAVES; i++)
        if (row->span->save[i].n_tokens == n_before + 1)
            memcpy(slots + row->span->save[i].slot * count, row->state, count * sizeof *slots);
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
        .span = step->span,
        .state = interpreter->working,
        .n_others = program->value[op->other].width,
        .n_inputs = program->value[op->input].width,
        .width = program->value[op->output].width,
    };
    int32_t n_rows = program->value[op->output].rows == ROWS_OF_LOGITS ? step->n_logits : step->n_tokens;
    for (row.index = 0; row.index < n_rows; row.index++) {
        int64_t input_row = op->kind == OP_SELECT ? step->logit_token[row.index] : row.index;
        row.output = output.number + (int64_t)row.index * row.width;
        row.size = output.size + (int64_t)row.index * row.width;
        row.input = op->input ? input.number + input_row * row.n_inputs : row.output;
        row.other = op->other ? interpreter->value[op->other].number + input_row * row.n_others : NULL;
        int32_t token = program->value[op->output].rows == ROWS_OF_LOGITS ? step->logit_token[row.index] : row.index;
        while (row.span + 1 < step->span + step->n_spans && token >= row.span[1].first_token)
            row.span++;
        row.adapter = step->n_adapters > 0 ? interpreter->adapter[row.span->adapter] : NULL;
        if (op->kind == OP_CONV || op->kind == OP_SCAN)
            run_recurrent_row(interpreter, &row, op);
        else
            run_row(&row, op);
    }
}
