/* Building a program, and giving its values buffers. */
#include "kernels/program.h"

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

int32_t program_add_state(struct program *program, struct state_shape shape)
{
    program->state = append(program, program->state, &program->n_states, 1, &shape, sizeof shape);
    return program->n_states;
}

int32_t program_add_op(struct program *program, struct op op)
{
    if (op.kind == OP_LINEAR && !op.linear.n_stacked && op.input >= 1 && op.input <= program->n_values)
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
    free(program->state);
    free(program->rope);
    *program = (struct program){0};
}

bool program_fail_at(const struct program *program, int32_t index, struct error *error)
{
    return fail_within(error, "op %d (%s)", index, op_kind_name(program->op[index].kind));
}

static void find_lifetimes(const struct program *program, struct placement *placement)
{
    for (int32_t value = 0; value <= program->n_values; value++)
        placement[value] = (struct placement){.bytes = placement[value].bytes, .buffer = value, .lifetime = {-1, -1}};
    for (int32_t i = 0; i < program->n_ops; i++) {
        const int32_t named[] = {program->op[i].input, program->op[i].other, program->op[i].output};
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
