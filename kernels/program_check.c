/* The rules of program.h. Each `_fault` function returns what is wrong with an op, or NULL. */
#include <math.h>
#include <stdlib.h>

#include "kernels/program.h"

enum { ANY_COUNT = -1 };

/* An op, whose numbers of values are sound, with their widths. That of a value which it lacks is 0. */
struct subject {
    const struct program *program;
    const struct op *op;
    int64_t input, other, output;
};

static bool is_number(int64_t number, int32_t count)
{
    return number >= 1 && number <= count;
}

static bool is_weight(const struct program *program, int32_t weight, int64_t n_outputs, int64_t n_inputs)
{
    return is_number(weight, program->n_weights) && program->weight[weight].n_inputs == n_inputs &&
           (n_outputs == ANY_COUNT || program->weight[weight].n_outputs == n_outputs);
}

static bool is_vector(const struct program *program, int32_t weight, int64_t count)
{
    return is_weight(program, weight, count, 0);
}

static bool is_vector_or_none(const struct program *program, int32_t weight, int64_t count)
{
    return !weight || is_vector(program, weight, count);
}

static bool is_positive(float number)
{
    return isnormal(number) && number > 0;
}

static bool is_positive_or_none(float number)
{
    return number == 0 || is_positive(number);
}

static bool is_head_size(int32_t size, int32_t limit)
{
    return is_number(size, limit) && size % HEAD_DIM_MULTIPLE == 0;
}

static bool is_state(const struct program *program, int32_t state, int64_t n_floats)
{
    return is_number(state, program->n_states) && program->state[state].n_floats == n_floats;
}

static const char *scale_fault(float scale)
{
    return is_positive(scale) ? NULL : "its scale is not a positive number";
}

static const char *embed_fault(struct subject it)
{
    const struct embed_op *op = &it.op->embed;
    if (!is_weight(it.program, op->tokens, ANY_COUNT, it.output) ||
        (op->positions && !is_weight(it.program, op->positions, ANY_COUNT, it.output)))
        return "its tables are not as wide as its output";
    return scale_fault(op->scale);
}

static const char *norm_fault(struct subject it)
{
    const struct norm_op *op = &it.op->norm;
    if (op->group_width && !(is_head_size(op->group_width, INT32_MAX) && it.input % op->group_width == 0))
        return "its groups must divide its input, in multiples of 16";
    int64_t count = op->group_width && is_vector(it.program, op->weight, op->group_width) ? op->group_width : it.input;
    if (it.output != it.input || !is_vector(it.program, op->weight, count) ||
        !is_vector_or_none(it.program, op->bias, count))
        return "its weights or its output are not as wide as its input";
    return is_positive(op->epsilon) ? NULL : "its epsilon is not a positive number";
}

static const char *epilogue_fault(const struct linear_op *op)
{
    if (op->epilogue >= EPILOGUE_COUNT)
        return "there is no such epilogue";
    bool may_scale = op->epilogue == EPILOGUE_STORE || op->epilogue == EPILOGUE_ADD;
    bool has_alpha = op->epilogue == EPILOGUE_CLAMPED_SWIGLU,
         has_limit = has_alpha || op->epilogue == EPILOGUE_SOFT_CAP;
    if (!(has_limit ? is_positive(op->limit) : op->limit == 0) ||
        !(has_alpha ? is_positive(op->alpha) : op->alpha == 0))
        return "its limit or its alpha does not suit its epilogue";
    return (may_scale ? is_positive(op->scale) : op->scale == 1) ? NULL : "its scale does not suit its epilogue";
}

static const char *linear_fault(struct subject it)
{
    const struct linear_op *op = &it.op->linear;
    int64_t n_segments = op->n_stacked ? program_segments(it.program, it.op) : 1;
    if (op->n_stacked < 0 || op->n_stacked > MAX_EXPERTS || (it.other && !op->n_stacked) || it.other % 2 != 0 ||
        n_segments > MAX(op->n_stacked, 1))
        return "its routes do not fit its stack";
    int32_t multiple = it.program->value[it.op->output].is_multiplied ? HEAD_DIM_MULTIPLE : WIDTH_MULTIPLE;
    if (op->n_stacked && (it.output % (n_segments * multiple) != 0 || op->epilogue == EPILOGUE_ADD))
        return "a stack only stores, in segments of multiples of 8, or of 16 if they are to be multiplied";
    int64_t n_outputs = it.output / n_segments * (epilogue_is_gated(op->epilogue) ? 2 : 1);
    bool splits_input = !is_weight(it.program, op->matrix, n_outputs, it.input);
    int64_t n_inputs = splits_input ? it.input / n_segments : it.input;
    if (splits_input && n_segments > 1 &&
        (it.input % (n_segments * WIDTH_MULTIPLE) != 0 || it.program->value[it.op->input].is_multiplied))
        return "its input cannot be cut into its segments";
    for (int32_t i = 0; i < MAX(op->n_stacked, 1); i++)
        if (!is_weight(it.program, op->matrix + i, n_outputs, n_inputs) ||
            (op->bias && !is_vector(it.program, op->bias + i, n_outputs)))
            return "its weights do not fit its input and output";
    return epilogue_fault(op);
}

static const char *heads_fault(const struct program *program, int32_t cache, int32_t n_heads)
{
    if (!is_number(cache, program->n_caches))
        return "it has no cache";
    struct cache_shape shape = program->cache[cache];
    if (!is_head_size(shape.head_dim, MAX_HEAD_DIM) || !is_head_size(cache_value_dim(shape), shape.head_dim))
        return "the head size must be a multiple of 16, at most 576";
    if (shape.n_kv_heads < 1 || n_heads < 1 || n_heads % shape.n_kv_heads != 0)
        return "its KV heads do not divide its heads";
    return shape.window < 0 ? "its window is negative" : NULL;
}

static bool is_head_norm(const struct program *program, int32_t weight, int64_t n_heads, int32_t head_dim)
{
    return is_vector_or_none(program, weight, head_dim) || is_vector(program, weight, n_heads * head_dim);
}

static bool is_rope(const struct program *program, int32_t rope, int32_t head_dim)
{
    if (!is_number(rope, program->n_ropes))
        return false;
    struct rope_table table = program->rope[rope];
    return table.first >= 0 && is_number(table.width, head_dim - table.first) && table.width % 2 == 0 &&
           is_vector(program, table.frequencies, table.width / 2) && is_positive_or_none(table.amplitude);
}

static const char *store_kv_fault(struct subject it)
{
    const struct store_kv_op *op = &it.op->store_kv;
    const char *fault = heads_fault(it.program, op->cache, op->n_heads);
    if (fault)
        return fault;
    struct cache_shape shape = it.program->cache[op->cache];
    int64_t n_keys = op->has_only_queries ? 0 : shape.n_kv_heads, n_values = shape.latent_dim ? 0 : n_keys;
    if (it.input != (op->n_heads + n_keys + n_values) * shape.head_dim)
        return "its input does not fit its heads";
    if (!is_head_norm(it.program, op->query_norm, op->n_heads, shape.head_dim) ||
        !is_head_norm(it.program, op->key_norm, n_keys, shape.head_dim) ||
        !op->key_norm != !(op->query_norm && n_keys) || (op->normalizes_values && !n_values) ||
        ((op->query_norm || op->normalizes_values) && !is_positive(op->epsilon)))
        return "its norms do not fit its heads";
    if (op->rope && !is_rope(it.program, op->rope, shape.head_dim))
        return "its RoPE table does not fit its heads";
    bool grows_soundly = op->query_growth == 0 || (is_positive(op->query_growth) && op->growth_period > 0);
    return grows_soundly ? NULL : "its queries' growth needs a positive rate and period";
}

static const char *attend_fault(struct subject it)
{
    const struct attend_op *op = &it.op->attend;
    const char *fault = heads_fault(it.program, op->cache, op->n_heads);
    if (fault)
        return fault;
    struct cache_shape shape = it.program->cache[op->cache];
    if (it.input < (int64_t)op->n_heads * shape.head_dim)
        return "its input does not fit its heads";
    if (it.output != (int64_t)op->n_heads * cache_value_dim(shape))
        return "its output does not fit its heads";
    if (!is_vector_or_none(it.program, op->sinks, op->n_heads) || !is_positive_or_none(op->soft_cap))
        return "its sinks do not fit its heads, or its soft cap is not a positive number";
    return scale_fault(op->scale);
}

static const char *select_fault(struct subject it)
{
    return it.input == it.output ? NULL : "its output is not as wide as its input";
}

static const char *pointwise_fault(struct subject it)
{
    const struct pointwise_op *op = &it.op->pointwise;
    if ((it.input != 1 && it.input != it.output) || op->other_offset < 0 ||
        (it.other && op->other_offset + it.output > it.other))
        return "its inputs do not fit its output";
    if (op->activation >= ACTIVATION_COUNT || !is_vector_or_none(it.program, op->factor, 1))
        return "there is no such activation, or its factor is not one number";
    return scale_fault(op->scale);
}

static const char *route_fault(struct subject it)
{
    const struct route_op *op = &it.op->route;
    int64_t n_open = it.input;
    if (op->n_groups) {
        if (!op->is_sigmoid || !is_number(op->n_open_groups, op->n_groups) || it.input % op->n_groups != 0 ||
            it.input / op->n_groups < 2)
            return "its groups do not divide its experts into two or more each";
        n_open = it.input / op->n_groups * op->n_open_groups;
    }
    if (it.input > MAX_EXPERTS || it.output % 2 != 0 || it.output / 2 > n_open)
        return "it has too many experts, or chooses more than there are";
    if (!is_vector_or_none(it.program, op->correction, it.input) || (op->correction && !op->is_sigmoid) ||
        !is_vector_or_none(it.program, op->expert_scales, it.input))
        return "its weights do not fit its experts";
    return scale_fault(op->scale);
}

static const char *combine_fault(struct subject it)
{
    if (it.other % 2 != 0 || it.input != it.other / 2 * it.output)
        return "its input is not one output for each route";
    return scale_fault(it.op->combine.scale);
}

static const char *join_fault(struct subject it)
{
    int32_t count = it.op->join.n_segments;
    bool fits = count >= 1 && it.input % count == 0 && it.other % count == 0 && it.output == it.input + it.other;
    return fits ? NULL : "its segments do not fit its inputs and output";
}

static const char *conv_fault(struct subject it)
{
    const struct conv_op *op = &it.op->conv;
    if (op->n_taps < 2 || op->n_taps > MAX_TAPS || op->activation >= ACTIVATION_COUNT)
        return "it must have from 2 to 8 taps, and a known activation";
    bool fits = it.output == it.input && is_vector(it.program, op->taps, op->n_taps * it.input) &&
                is_vector_or_none(it.program, op->bias, it.input) &&
                is_state(it.program, op->state, (op->n_taps - 1) * it.input);
    return fits ? NULL : "its weights, its state or its output do not fit its input";
}

static const char *scan_fault(struct subject it)
{
    const struct scan_op *op = &it.op->scan;
    if (op->rule >= SCAN_RULE_COUNT || !is_positive_or_none(op->least_step) || !is_positive_or_none(op->most_step))
        return "there is no such rule, or a bound on its steps is not a positive number";
    if (!is_head_size(op->key_dim, MAX_SCAN_DIM) || !is_head_size(op->value_dim, MAX_SCAN_DIM))
        return "the sizes of its keys and values must be multiples of 16, at most 256";
    if (op->n_key_heads < 1 || op->n_heads < 1 || op->n_heads % op->n_key_heads != 0)
        return "its key heads do not divide its heads";
    bool is_delta = op->rule == SCAN_GATED_DELTA;
    int64_t n_heads = op->n_heads, n_values = n_heads * op->value_dim;
    bool fits = it.input == 2LL * op->n_key_heads * op->key_dim + n_values && it.output == n_values &&
                it.other == (is_delta ? 2 : 1) * n_heads && is_state(it.program, op->state, n_values * op->key_dim) &&
                is_vector(it.program, op->rates, n_heads) && is_vector(it.program, op->step_bias, n_heads) &&
                (is_delta ? !op->skip : is_vector(it.program, op->skip, n_heads));
    return fits ? NULL : "its values, its weights or its state do not fit its heads";
}

enum need { NEVER, MAY, MUST };

static const struct {
    const char *(*fault)(struct subject it);
    enum need has_other, is_in_place;
} rules[] = {
    [OP_EMBED] = {embed_fault},
    [OP_NORM] = {norm_fault},
    [OP_LINEAR] = {linear_fault, .has_other = MAY},
    [OP_STORE_KV] = {store_kv_fault, .is_in_place = MUST},
    [OP_ATTEND] = {attend_fault},
    [OP_SELECT] = {select_fault},
    [OP_POINTWISE] = {pointwise_fault, .has_other = MAY, .is_in_place = MAY},
    [OP_ROUTE] = {route_fault},
    [OP_COMBINE] = {combine_fault, .has_other = MUST},
    [OP_JOIN] = {join_fault, .has_other = MUST},
    [OP_CONV] = {conv_fault},
    [OP_SCAN] = {scan_fault, .has_other = MUST},
};

static bool meets(enum need need, bool fact)
{
    return need == MAY || fact == (need == MUST);
}

static const char *operands_fault(const struct program *program, const struct op *op)
{
    if (op->kind >= COUNT_OF(rules))
        return "there is no such op";
    if (!is_number(op->output, program->n_values) ||
        (op->kind == OP_EMBED ? op->input != 0 : !is_number(op->input, program->n_values)) ||
        !meets(rules[op->kind].has_other, op->other != 0) || (op->other && !is_number(op->other, program->n_values)))
        return "it lacks its input or its output";
    if (!meets(rules[op->kind].is_in_place, op->input == op->output || op->other == op->output))
        return "store_kv works in place, and no other op but pointwise may";
    return NULL;
}

/* `is_written` is [1 + n_values], as of the op before. */
static const char *flow_fault(const struct program *program, const struct op *op, const bool *is_written)
{
    bool adds =
        op->kind == OP_LINEAR ? op->linear.epilogue == EPILOGUE_ADD : op->kind == OP_COMBINE && op->combine.adds;
    const int32_t read[] = {op->input, op->other, adds ? op->output : 0};
    for (size_t i = 0; i < COUNT_OF(read); i++) {
        struct value value = program->value[read[i]];
        if (read[i] && !value.is_given && !is_written[read[i]])
            return "it reads a value that nothing has written";
        if (value.is_multiplied && !(op->kind == OP_LINEAR && i == 0))
            return "it reads a value that a linear op multiplies";
    }

    struct value input = program->value[op->input], output = program->value[op->output];
    bool is_rowwise = op_is_rowwise(op->kind);
    enum row_set rows = is_rowwise ? input.rows : op->kind == OP_SELECT ? ROWS_OF_LOGITS : ROWS_OF_TOKENS;
    if (output.rows != rows || (!is_rowwise && input.rows != ROWS_OF_TOKENS) ||
        (op->other && program->value[op->other].rows != rows))
        return "it confuses the rows of tokens with those of logits";
    if (op > program->op && rows == ROWS_OF_TOKENS && program->value[op[-1].output].rows == ROWS_OF_LOGITS)
        return "it follows an op on the rows of logits";
    return NULL;
}

/* Logits, routes and gates may have any width. */
static const char *widths_fault(struct subject it)
{
    const struct op *op = it.op;
    bool is_plain_product =
        op->kind == OP_LINEAR && (op->linear.epilogue == EPILOGUE_STORE || op->linear.epilogue == EPILOGUE_SOFT_CAP);
    bool takes_any = op->kind == OP_ROUTE || op->kind == OP_POINTWISE,
         gives_any = op->kind == OP_ROUTE || is_plain_product;
    bool are_sound = (!op->input || it.input >= 1) && (!op->other || it.other >= 1) && it.output >= 1 &&
                     (takes_any || it.input % WIDTH_MULTIPLE == 0) && (gives_any || it.output % WIDTH_MULTIPLE == 0);
    return are_sound ? NULL : "its widths must be multiples of 8";
}

static const char *op_fault(const struct program *program, const struct op *op, const bool *is_written)
{
    const char *fault = operands_fault(program, op);
    if (fault || (fault = flow_fault(program, op, is_written)))
        return fault;
    struct subject it = {
        .program = program,
        .op = op,
        .input = program->value[op->input].width,
        .other = program->value[op->other].width,
        .output = program->value[op->output].width,
    };
    fault = widths_fault(it);
    return fault ? fault : rules[op->kind].fault(it);
}

static bool check_ops(const struct program *program, bool *is_written, struct error *error)
{
    for (int32_t i = 0; i < program->n_ops; i++) {
        const char *fault = op_fault(program, &program->op[i], is_written);
        if (fault) {
            fail_as(error, ERROR_INVALID, "%s", fault);
            return program_fail_at(program, i, error);
        }
        is_written[program->op[i].output] = true;
    }
    struct value logits =
        is_number(program->logits, program->n_values) ? program->value[program->logits] : (struct value){0};
    return (logits.rows == ROWS_OF_LOGITS && !logits.is_multiplied &&
            (logits.is_given || is_written[program->logits])) ||
           fail_as(error, ERROR_INVALID, "the program gives no logits");
}

bool program_check(const struct program *program, struct error *error)
{
    bool *is_written = program->out_of_memory ? NULL : calloc(1 + program->n_values, sizeof *is_written);
    bool ok = is_written ? check_ops(program, is_written, error) : fail_no_memory(error);
    free(is_written);
    return ok;
}
