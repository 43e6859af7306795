#include "model/build/emit.h"

#include <stdio.h>

enum { NAME_SIZE = 128 };

const char *spell_name(struct builder *builder, const char *name, const char *ending)
{
    char layer[NAME_SIZE / 4] = "", whole[NAME_SIZE];
    if (builder->layer != NO_LAYER)
        snprintf(layer, sizeof layer, "%s.%d.", builder->spec->style->layers, builder->layer);
    const char *module = builder->module;
    snprintf(whole, sizeof whole, "%s%s%s%s%s%s", layer, module ? module : "", module ? "." : "", name,
             ending ? "." : "", ending ? ending : "");
    const char *copy = arena_copy(&builder->built->arena, whole, strlen(whole));
    builder->program->out_of_memory |= !copy;
    return copy;
}

struct slice slice_of_outputs(const char *name, int32_t n_stored, struct pick outputs, int32_t n_inputs,
                              bool is_input_major)
{
    return (struct slice){
        .name = name,
        .n_rows = is_input_major ? n_inputs : n_stored,
        .n_columns = is_input_major ? n_stored : n_inputs,
        .pick = outputs,
        .picks_columns = is_input_major,
    };
}

static int32_t add_weight(struct builder *builder, const struct weight_source *source, struct weight_shape shape)
{
    buffer_append(&builder->sources, source, sizeof *source);
    builder->program->out_of_memory |= builder->sources.failed;
    return program_add_weight(builder->program, shape);
}

int32_t add_matrix(struct builder *builder, const struct weight_source *source)
{
    struct weight_shape shape = {0};
    for (const struct slice *part = source->part; part < source->part + source->n_parts; part++) {
        shape.n_outputs += source->is_input_major ? slice_columns(part) : slice_rows(part);
        shape.n_inputs = source->is_input_major ? slice_rows(part) : slice_columns(part);
    }
    return add_weight(builder, source, shape);
}

int32_t add_vector(struct builder *builder, const struct weight_source *source)
{
    struct weight_shape shape = {.n_outputs = source->rope ? source->rope->width / 2 : 0};
    for (const struct slice *part = source->part; part < source->part + source->n_parts; part++)
        shape.n_outputs += slice_rows(part) * slice_columns(part);
    return add_weight(builder, source, shape);
}

int32_t add_parameter(struct builder *builder, const char *name, const char *ending, int32_t count,
                      enum transform transform)
{
    if (!name)
        return 0;
    struct slice whole = slice_of_outputs(spell_name(builder, name, ending), count, pick_range(0, count), 1, false);
    return add_vector(builder, &(struct weight_source){.n_parts = 1, .part = {whole}, .transform = transform});
}

int32_t add_norm_weight(struct builder *builder, const struct norm_spec *norm, int32_t count)
{
    return add_parameter(builder, norm->name, norm->names_tensor ? NULL : "weight", count,
                         norm->adds_one ? TRANSFORM_PLUS_ONE : TRANSFORM_NONE);
}

static struct value value_of(const struct builder *builder, int32_t value)
{
    return builder->program->out_of_memory || !value ? (struct value){0} : builder->program->value[value];
}

int32_t width_of(const struct builder *builder, int32_t value)
{
    return value_of(builder, value).width;
}

int32_t emit(struct builder *builder, struct op op, int32_t width)
{
    enum row_set rows = op.kind == OP_SELECT ? ROWS_OF_LOGITS : value_of(builder, op.input).rows;
    op.output = program_add_value(builder->program, (struct value){.width = width, .rows = rows});
    program_add_op(builder->program, op);
    return op.output;
}

int32_t normalize_groups(struct builder *builder, int32_t input, const struct norm_spec *spec, int32_t group_width,
                         int32_t n_weights)
{
    int32_t width = width_of(builder, input);
    struct norm_op norm = {
        .subtract_mean = spec->is_layer_norm,
        .epsilon = spec->epsilon,
        .group_width = group_width == width ? 0 : group_width,
    };
    norm.weight = add_norm_weight(builder, spec, n_weights);
    norm.bias = spec->is_layer_norm ? add_parameter(builder, spec->name, "bias", n_weights, TRANSFORM_NONE) : 0;
    return emit(builder, (struct op){.kind = OP_NORM, .input = input, .norm = norm}, width);
}

int32_t normalize(struct builder *builder, int32_t input, const struct norm_spec *spec)
{
    int32_t width = width_of(builder, input);
    if (spec->name)
        return normalize_groups(builder, input, spec, width, width);
    return emit(builder, (struct op){.kind = OP_POINTWISE, .input = input, .pointwise.scale = 1}, width);
}

int32_t apply_gate(struct builder *builder, int32_t input, enum activation activation, int32_t gate)
{
    struct op op = {.kind = OP_POINTWISE, .input = gate, .other = input, .pointwise = {activation, .scale = 1}};
    return emit(builder, op, width_of(builder, input));
}

struct projection projection_of(const struct linear_spec *spec, struct parts parts, enum epilogue epilogue)
{
    struct projection projection = {.has_bias = spec->has_bias, .epilogue = epilogue};
    const int32_t *count = parts.n_outputs, total = count[0] + count[1] + count[2];
    if (spec->names[1]) {
        for (int i = 0; i < MAX_MODULES && count[i] > 0; i++)
            projection.piece[i] = whole_module(spec->names[i], count[i]);
    } else if (epilogue_is_gated(epilogue)) {
        projection.piece[0] = (struct piece){spec->names[0], total, pick_range(0, count[0])};
        projection.piece[1] = (struct piece){spec->names[0], total, pick_range(count[0], count[1])};
    } else {
        projection.piece[0] = whole_module(spec->names[0], total);
    }
    return projection;
}

static struct weight_source source_of(struct builder *builder, const struct projection *projection, const char *ending,
                                      int32_t n_inputs, bool is_input_major)
{
    struct weight_source source = {.is_input_major = is_input_major};
    for (const struct piece *piece = projection->piece; piece < projection->piece + MAX_MODULES && piece->module;
         piece++)
        source.part[source.n_parts++] = slice_of_outputs(spell_name(builder, piece->module, ending), piece->n_stored,
                                                         piece->outputs, n_inputs, is_input_major);
    return source;
}

struct op linear_op_for(struct builder *builder, int32_t input, const struct projection *projection)
{
    bool is_input_major = builder->layer != NO_LAYER && builder->spec->style->is_input_major;
    struct op op = {.kind = OP_LINEAR, .input = input, .linear = {.epilogue = projection->epilogue, .scale = 1}};
    struct weight_source matrix = source_of(builder, projection, "weight", width_of(builder, input), is_input_major);
    matrix.is_gated = epilogue_is_gated(projection->epilogue);
    matrix.is_precise = projection->is_precise;
    op.linear.matrix = add_matrix(builder, &matrix);
    if (projection->has_bias) {
        struct weight_source bias = source_of(builder, projection, "bias", 1, false);
        op.linear.bias = add_vector(builder, &bias);
    }
    return op;
}

int32_t emit_linear(struct builder *builder, struct op op)
{
    const struct program *program = builder->program;
    if (program->out_of_memory)
        return 0;
    int32_t width = program->weight[op.linear.matrix].n_outputs / (epilogue_is_gated(op.linear.epilogue) ? 2 : 1);
    return emit(builder, op, width * (op.linear.n_stacked ? program_segments(program, &op) : 1));
}

int32_t project(struct builder *builder, int32_t input, const struct projection *projection)
{
    return emit_linear(builder, linear_op_for(builder, input, projection));
}

void add_product(struct builder *builder, struct sum *sum, int32_t input, const struct linear_spec *spec)
{
    struct projection projection =
        projection_of(spec, (struct parts){{builder->spec->d_model}}, sum->value ? EPILOGUE_ADD : EPILOGUE_STORE);
    struct op op = linear_op_for(builder, input, &projection);
    op.linear.scale = sum->scale;
    op.output = sum->value;
    if (sum->value)
        program_add_op(builder->program, op);
    else
        sum->value = emit_linear(builder, op);
}

void add_normalized(struct builder *builder, struct sum *sum, int32_t input, const struct norm_spec *spec)
{
    int32_t normed = normalize(builder, input, spec);
    struct op add = {OP_POINTWISE, normed, sum->value, .other = sum->value, .pointwise = {.adds = true, .scale = 1}};
    if (sum->value)
        program_add_op(builder->program, add);
    else
        sum->value = normed;
}
