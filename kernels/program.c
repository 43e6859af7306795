/* Building a program, checking it, and giving its values buffers. */
#include "kernels/program.h"

#include <math.h>
#include <stdlib.h>

/* Appends an element to an array that doubles as it fills, and returns the array. Elements are counted from `first`. */
static void *append(struct program *program, void *array, int32_t *count, int32_t first, const void *element,
                    size_t size)
{
    bool is_full = (*count & (*count - 1)) == 0;
    char *grown = is_full && !program->out_of_memory ? reallocarray(array, 2 * (size_t)*count + 2, size) : array;
    if (!grown || program->out_of_memory) {
        program->out_of_memory = true;
        return array;
    }
    if (*count == 0)
        memset(grown, 0, size);
    memcpy(grown + (size_t)(first + (*count)++) * size, element, size);
    return grown;
}

int32_t program_add_value(struct program *program, struct value value)
{
    program->value = append(program, program->value, &program->n_values, 1, &value, sizeof value);
    return program->n_values;
}

int32_t program_add_weight(struct program *program, struct weight_shape shape)
{
    program->weight = append(program, program->weight, &program->n_weights, 1, &shape, sizeof shape);
    return program->n_weights;
}

int32_t program_add_cache(struct program *program, struct cache_shape shape)
{
    program->cache = append(program, program->cache, &program->n_caches, 1, &shape, sizeof shape);
    return program->n_caches;
}

int32_t program_add_rope(struct program *program, struct rope_table table)
{
    program->rope = append(program, program->rope, &program->n_ropes, 1, &table, sizeof table);
    return program->n_ropes;
}

static bool is_number(int32_t number, int32_t count)
{
    return number >= 1 && number <= count;
}

int32_t program_add_op(struct program *program, struct op op)
{
    if (op.kind == OP_LINEAR && is_number(op.input, program->n_values))
        program->value[op.input].is_multiplied = true;
    program->op = append(program, program->op, &program->n_ops, 0, &op, sizeof op);
    return program->n_ops - 1;
}

void program_free(struct program *program)
{
    free(program->op);
    free(program->value);
    free(program->weight);
    free(program->cache);
    free(program->rope);
    *program = (struct program){0};
}

bool program_fail_at(const struct program *program, int32_t index, struct error *error)
{
    return fail_within(error, "op %d (%s)", index, op_kind_name(program->op[index].kind));
}

/* Checking. Each of these returns what is wrong with an op, or NULL. */

enum { ANY_COUNT = -1 };

static bool is_weight(const struct program *program, int32_t weight, int32_t n_outputs, int32_t n_inputs)
{
    return is_number(weight, program->n_weights) && program->weight[weight].n_inputs == n_inputs &&
           (n_outputs == ANY_COUNT || program->weight[weight].n_outputs == n_outputs);
}

static bool is_vector(const struct program *program, int32_t weight, int32_t count)
{
    return is_weight(program, weight, count, 0);
}

static bool is_positive(float number)
{
    return isnormal(number) && number > 0;
}

static const char *embed_fault(const struct program *program, const struct embed_op *op, struct value output)
{
    if (!is_weight(program, op->tokens, ANY_COUNT, output.width) ||
        (op->positions && !is_weight(program, op->positions, ANY_COUNT, output.width)))
        return "its tables are not as wide as its output";
    return is_positive(op->scale) ? NULL : "its scale is not a positive number";
}

static const char *norm_fault(const struct program *program, const struct norm_op *op, struct value input,
                              struct value output)
{
    if (output.width != input.width || !is_vector(program, op->weight, input.width) ||
        (op->bias && !is_vector(program, op->bias, input.width)))
        return "its weights or its output are not as wide as its input";
    return is_positive(op->epsilon) ? NULL : "its epsilon is not a positive number";
}

static const char *linear_fault(const struct program *program, const struct linear_op *op, struct value input,
                                struct value output)
{
    int32_t n_outputs = op->epilogue == EPILOGUE_SWIGLU ? 2 * output.width : output.width;
    if (!is_weight(program, op->matrix, n_outputs, input.width) ||
        (op->bias && !is_vector(program, op->bias, n_outputs)))
        return "its weights do not fit its input and output";
    bool may_scale = op->epilogue == EPILOGUE_STORE || op->epilogue == EPILOGUE_ADD;
    return (may_scale ? is_positive(op->scale) : op->scale == 1) ? NULL : "its scale does not suit its epilogue";
}

static const char *heads_fault(const struct program *program, int32_t cache, int32_t n_heads, struct value input)
{
    if (!is_number(cache, program->n_caches))
        return "it has no cache";
    struct cache_shape shape = program->cache[cache];
    if (shape.head_dim < 1 || shape.head_dim > MAX_HEAD_DIM || shape.head_dim % HEAD_DIM_MULTIPLE != 0)
        return "the head size must be a multiple of 16, at most 256";
    if (shape.n_kv_heads < 1 || n_heads < 1 || n_heads % shape.n_kv_heads != 0)
        return "its KV heads do not divide its heads";
    return input.width == (n_heads + 2 * shape.n_kv_heads) * shape.head_dim ? NULL : "its input does not fit its heads";
}

static const char *store_kv_fault(const struct program *program, const struct store_kv_op *op, struct value input)
{
    const char *fault = heads_fault(program, op->cache, op->n_heads, input);
    if (fault)
        return fault;
    int32_t head_dim = program->cache[op->cache].head_dim;
    if ((op->query_norm || op->key_norm) && !(is_vector(program, op->query_norm, head_dim) &&
                                              is_vector(program, op->key_norm, head_dim) && is_positive(op->epsilon)))
        return "its norms do not fit its heads";
    if (op->rope && !(is_number(op->rope, program->n_ropes) && program->rope[op->rope].head_dim == head_dim &&
                      is_vector(program, program->rope[op->rope].frequencies, head_dim / 2)))
        return "its RoPE table does not fit its heads";
    return NULL;
}

static const char *attend_fault(const struct program *program, const struct attend_op *op, struct value input,
                                struct value output)
{
    const char *fault = heads_fault(program, op->cache, op->n_heads, input);
    if (fault)
        return fault;
    if (output.width != op->n_heads * program->cache[op->cache].head_dim)
        return "its output does not fit its heads";
    return is_positive(op->scale) ? NULL : "its scale is not a positive number";
}

static const char *settings_fault(const struct program *program, const struct op *op)
{
    struct value input = program->value[op->input], output = program->value[op->output];
    switch (op->kind) {
    case OP_EMBED:
        return embed_fault(program, &op->embed, output);
    case OP_NORM:
        return norm_fault(program, &op->norm, input, output);
    case OP_LINEAR:
        return linear_fault(program, &op->linear, input, output);
    case OP_STORE_KV:
        return store_kv_fault(program, &op->store_kv, input);
    case OP_ATTEND:
        return attend_fault(program, &op->attend, input, output);
    case OP_SELECT:
        return input.width == output.width ? NULL : "its output is not as wide as its input";
    case OP_KIND_COUNT:
        break;
    }
    return "there is no such op";
}

/* `is_written` is [1 + n_values], as of the op before. */
static const char *values_fault(const struct program *program, const struct op *op, const bool *is_written)
{
    if (!is_number(op->output, program->n_values) ||
        (op->kind == OP_EMBED ? op->input != 0 : !is_number(op->input, program->n_values)))
        return "it lacks its input or its output";
    if ((op->input == op->output) != (op->kind == OP_STORE_KV))
        return "store_kv, and no other op, works in place";
    struct value input = program->value[op->input], output = program->value[op->output];
    bool adds = op->kind == OP_LINEAR && op->linear.epilogue == EPILOGUE_ADD;
    if ((op->input && !input.is_given && !is_written[op->input]) ||
        (adds && !output.is_given && !is_written[op->output]))
        return "it reads a value that nothing has written";
    if ((input.is_multiplied && op->kind != OP_LINEAR) || (output.is_multiplied && adds))
        return "it reads a value that a linear op multiplies";

    /* Only a plain product, as the head's is, may have any number of outputs. */
    bool stores = op->kind == OP_LINEAR && op->linear.epilogue == EPILOGUE_STORE;
    if ((op->input && input.width < 1) || output.width < 1 || input.width % WIDTH_MULTIPLE != 0 ||
        (!stores && output.width % WIDTH_MULTIPLE != 0))
        return "its widths must be multiples of 8";

    bool keeps_rows = op->kind == OP_NORM || op->kind == OP_LINEAR;
    enum row_set rows = keeps_rows ? input.rows : op->kind == OP_SELECT ? ROWS_OF_LOGITS : ROWS_OF_TOKENS;
    if (output.rows != rows || (!keeps_rows && input.rows != ROWS_OF_TOKENS))
        return "it confuses the rows of tokens with those of logits";
    if (op > program->op && rows == ROWS_OF_TOKENS && program->value[op[-1].output].rows == ROWS_OF_LOGITS)
        return "it follows an op on the rows of logits";
    return NULL;
}

static bool check_ops(const struct program *program, bool *is_written, struct error *error)
{
    for (int32_t i = 0; i < program->n_ops; i++) {
        const struct op *op = &program->op[i];
        const char *fault = values_fault(program, op, is_written);
        if (fault || (fault = settings_fault(program, op))) {
            fail_as(error, ERROR_INVALID, "%s", fault);
            return program_fail_at(program, i, error);
        }
        is_written[op->output] = true;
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

/* Placing. */

static void find_lifetimes(const struct program *program, struct placement *placement)
{
    for (int32_t value = 0; value <= program->n_values; value++)
        placement[value] = (struct placement){.bytes = placement[value].bytes, .buffer = value, .lifetime = {-1, -1}};
    for (int32_t i = 0; i < program->n_ops; i++) {
        const int32_t named[] = {program->op[i].input, program->op[i].output};
        for (size_t j = 0; j < COUNT_OF(named); j++) {
            struct lifetime *lifetime = &placement[named[j]].lifetime;
            *lifetime = (struct lifetime){lifetime->first < 0 ? i : lifetime->first, i};
        }
    }
    placement[program->logits].lifetime.last = program->n_ops;
}

/* The values that own a buffer form a list, which starts at element 0 and stays short: a few for each width. */
void program_place_values(const struct program *program, struct placement *placement)
{
    find_lifetimes(program, placement);
    for (int32_t value = 1; value <= program->n_values; value++) {
        struct placement *place = &placement[value];
        int32_t *owner = &placement[0].next_owner;
        while (*owner &&
               (placement[*owner].bytes != place->bytes || placement[*owner].busy_until >= place->lifetime.first))
            owner = &placement[*owner].next_owner;
        if (!*owner)
            *owner = value;
        place->buffer = *owner;
        placement[*owner].busy_until = place->lifetime.last;
    }
}
