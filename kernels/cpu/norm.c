/* The norm op: a few rows for each item of the pool. */
#include "kernels/cpu/normalize.h"
#include "kernels/cpu/ops.h"

struct norm_rows {
    struct norm norm;
    const struct rows *input, *output;
    int32_t n_rows, item_rows;
};

static void norm_item(void *context, int32_t item, int32_t thread)
{
    (void)thread;
    const struct norm_rows *rows = context;
    for (int32_t row = item * rows->item_rows; row < MIN((item + 1) * rows->item_rows, rows->n_rows); row++)
        normalize(&rows->norm, row_start(rows->input, row), rows->input->width, row_start(rows->output, row),
                  rows->output->chunk_stride);
}

void VARIANT(norm)(struct workspace *workspace, const struct op *op)
{
    struct norm_rows rows = {
        .norm.weight = vector_of(workspace, op->norm.weight),
        .norm.bias = vector_of(workspace, op->norm.bias),
        .norm.subtract_mean = op->norm.subtract_mean,
        .norm.epsilon = op->norm.epsilon,
        .input = &workspace->value[op->input],
        .output = &workspace->value[op->output],
        .n_rows = rows_in(workspace, op->output),
    };
    rows.item_rows = rows_in_an_item(workspace, rows.n_rows);
    pool_for(workspace->pool, divide_up(rows.n_rows, rows.item_rows), norm_item, &rows);
}
