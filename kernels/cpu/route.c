/* The route op. It has no vectors, but is compiled for each instruction set so that its FMAs are instructions. */
#include "kernels/cpu/ops.h"
#include "kernels/cpu/simd/vec.h"
#include "kernels/routing.h"

static void choose_experts(const struct workspace *workspace, const struct op *op, int32_t row)
{
    const struct route_op *settings = &op->route;
    const struct rows *logits = &workspace->value[op->input], *routes = &workspace->value[op->output];
    struct routing routing = {
        .n_experts = logits->width,
        .n_chosen = routes->width / 2,
        .n_groups = settings->n_groups,
        .n_open_groups = settings->n_open_groups,
        .is_sigmoid = settings->is_sigmoid,
        .renormalizes = settings->renormalizes,
        .correction = vector_of(workspace, settings->correction),
        .expert_scales = vector_of(workspace, settings->expert_scales),
        .scale = settings->scale,
    };
    float work[2 * MAX_EXPERTS] = {0};
    route_row(&routing, row_start(logits, row), work, row_start(routes, row));
}

void VARIANT(route)(struct workspace *workspace, const struct op *op)
{
    for_each_row(workspace, op, choose_experts);
}
