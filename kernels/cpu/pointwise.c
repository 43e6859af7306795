/* The ops that work along a row, a chunk at a time: pointwise and combine. */
#include "kernels/cpu/activation.h"
#include "kernels/cpu/ops.h"

/* The padding becomes 0. */
ALWAYS_INLINE void store_chunk(const struct rows *output, float *row, int32_t column, vec x)
{
    vec_store(row + column / CHUNK * output->chunk_stride,
              vec_select(vmask_first(output->width - column), x, vec_set(0.0f)));
}

static void pointwise_row(const struct workspace *workspace, const struct op *op, int32_t row)
{
    const struct pointwise_op *settings = &op->pointwise;
    const struct rows *input = &workspace->value[op->input], *output = &workspace->value[op->output];
    const float *from = row_start(input, row), *factor = vector_of(workspace, settings->factor);
    const float *other = op->other ? row_start(&workspace->value[op->other], row) + settings->other_offset : NULL;
    float *to = row_start(output, row);
    vec scale = vec_set(factor ? settings->scale * *factor : settings->scale), x = vec_set(0.0f);
    for (int32_t column = 0; column < output->width; column += CHUNK) {
        if (input->width > 1 || column == 0)
            x = vec_activate(settings->activation, input->width > 1 ? vec_load(from + column) : vec_set(*from));
        vec y = x;
        if (other) {
            vec second = vec_load_masked(other + column, vmask_first(output->width - column));
            y = settings->adds ? vec_add(x, second) : vec_mul(x, second);
        }
        store_chunk(output, to, column, vec_mul(y, scale));
    }
}

void VARIANT(pointwise)(struct workspace *workspace, const struct op *op)
{
    for_each_row(workspace, op, pointwise_row);
}

static void combine_row(const struct workspace *workspace, const struct op *op, int32_t row)
{
    const struct rows *routes = &workspace->value[op->other], *output = &workspace->value[op->output];
    int32_t n_chosen = routes->width / 2, width = output->width;
    const float *from = row_start(&workspace->value[op->input], row), *weight = row_start(routes, row) + n_chosen;
    float *to = row_start(output, row);
    vec scale = vec_set(op->combine.scale);
    for (int32_t column = 0; column < width; column += CHUNK) {
        vmask inside = vmask_first(width - column);
        vec sum = vec_set(0.0f);
        for (int32_t i = 0; i < n_chosen; i++)
            sum = vec_fma(vec_load_masked(from + i * width + column, inside), vec_set(weight[i]), sum);
        store_chunk(output, to, column, vec_fma(sum, scale, op->combine.adds ? vec_load(to + column) : vec_set(0.0f)));
    }
}

void VARIANT(combine)(struct workspace *workspace, const struct op *op)
{
    for_each_row(workspace, op, combine_row);
}
