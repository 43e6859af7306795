/* The norm op. */
#include "kernels/cpu/normalize.h"
#include "kernels/cpu/ops.h"

static void normalize_row(const struct workspace *workspace, const struct op *op, int32_t row)
{
    const struct norm_op *settings = &op->norm;
    const struct rows *input = &workspace->value[op->input], *output = &workspace->value[op->output];
    struct norm norm = {
        .weight = vector_of(workspace, settings->weight),
        .bias = vector_of(workspace, settings->bias),
        .subtract_mean = settings->subtract_mean,
        .epsilon = settings->epsilon,
    };
    int32_t width = settings->group_width ? settings->group_width : input->width;
    int32_t weight_step = count_of(workspace, settings->weight) == width ? 0 : width;
    for (int32_t column = 0; column < input->width; column += width) {
        normalize(&norm, row_start(input, row) + column, width, element_of(output, row, column), output->chunk_stride);
        norm.weight += weight_step;
        norm.bias = norm.bias ? norm.bias + weight_step : NULL;
    }
}

void VARIANT(norm)(struct workspace *workspace, const struct op *op)
{
    for_each_row(workspace, op, normalize_row);
}
