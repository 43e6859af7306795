#include "kernels/cpu/normalize.h"
#include "kernels/cpu/ops.h"

struct job {
    const struct workspace *workspace;
    const struct norm_op *op;
    const int32_t *source_row; /* [n_rows], or NULL for the same row */
    int32_t n_rows, item_rows;
};

static void norm_item(void *context, int32_t item, int32_t thread)
{
    (void)thread;
    const struct job *job = context;
    const struct rows *input = &job->workspace->activation[ACTIVATION_RESIDUAL];
    const struct rows *output = &job->workspace->activation[job->op->output];
    for (int32_t row = item * job->item_rows; row < MIN((item + 1) * job->item_rows, job->n_rows); row++)
        normalize(job->op, row_start(input, job->source_row ? job->source_row[row] : row),
                  job->workspace->shape.d_model, row_start(output, row), output->chunk_stride);
}

void VARIANT(norm)(struct workspace *workspace, const struct norm_op *op)
{
    struct job job = {.workspace = workspace, .op = op, .n_rows = workspace->n_rows};
    if (op->output == ACTIVATION_FINAL && !workspace->narrowed) {
        job.source_row = workspace->step->logit_token;
        job.n_rows = workspace->step->n_logits;
    }
    job.item_rows = rows_in_an_item(workspace, job.n_rows);
    pool_for(workspace->pool, divide_up(job.n_rows, job.item_rows), norm_item, &job);
}
