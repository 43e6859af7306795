/* One row of the route op, in arithmetic that gives the same bits on every CPU and GPU. Compiles as C11 and CUDA C++.
 */
#pragma once

#include "kernels/portable_math.h"

/* A `route_op`, with its weights found. */
struct routing {
    int32_t n_experts, n_chosen;
    int32_t n_groups, n_open_groups;
    int32_t is_sigmoid, renormalizes;
    const float *correction, *expert_scales; /* or NULL */
    float scale;
};

/* Puts the numbers of the `n_best` largest in `best`, largest first. The first of equals wins. No merit may be NaN. */
PORTABLE void routing_rank(const float *merit, int32_t count, int32_t n_best, float *best)
{
    for (int32_t i = 0; i < count; i++) {
        int32_t place = i < n_best ? i : n_best;
        for (; place > 0 && merit[i] > merit[(int32_t)best[place - 1]]; place--)
            if (place < n_best)
                best[place] = best[place - 1];
        if (place < n_best)
            best[place] = (float)i;
    }
}

/* The sum of a group's two best merits. */
PORTABLE float routing_group_merit(const float *member, int32_t size)
{
    float best = -INFINITY, second = -INFINITY;
    for (int32_t i = 0; i < size; i++) {
        float lesser = member[i] > best ? best : member[i];
        best = member[i] > best ? member[i] : best;
        second = lesser > second ? lesser : second;
    }
    return best + second;
}

/* Gives the experts of all but the best groups a merit that cannot win. `work` has room for two numbers a group. */
PORTABLE void routing_close_groups(const struct routing *routing, float *merit, float *work)
{
    int32_t size = routing->n_experts / routing->n_groups;
    float *group_merit = work, *order = work + routing->n_groups;
    for (int32_t group = 0; group < routing->n_groups; group++)
        group_merit[group] = routing_group_merit(merit + group * size, size);
    routing_rank(group_merit, routing->n_groups, routing->n_groups, order);
    for (int32_t place = routing->n_open_groups; place < routing->n_groups; place++)
        for (int32_t i = 0; i < size; i++)
            merit[(int32_t)order[place] * size + i] = -INFINITY;
}

PORTABLE void routing_sort(float *number, int32_t count)
{
    for (int32_t i = 1; i < count; i++) {
        float moving = number[i];
        int32_t place = i;
        for (; place > 0 && number[place - 1] > moving; place--)
            number[place] = number[place - 1];
        number[place] = moving;
    }
}

PORTABLE int routing_is_finite(float logit)
{
    return logit - logit == 0.0f;
}

/* What an expert is chosen by. */
PORTABLE float routing_merit(const struct routing *routing, const float *logits, int32_t expert)
{
    float logit = routing_is_finite(logits[expert]) ? logits[expert] : 0.0f;
    float merit = routing->is_sigmoid ? portable_times_sigmoid(1.0f, logit) : logit;
    return merit + (routing->correction ? routing->correction[expert] : 0.0f);
}

/* Completes `routes`, which starts with the chosen experts, best first. */
PORTABLE void routing_weigh(const struct routing *routing, const float *logits, int are_finite, float *routes)
{
    int32_t n_experts = routing->n_experts, n_chosen = routing->n_chosen;
    float *weight = routes + n_chosen, scale = are_finite ? routing->scale : NAN;
    float largest = logits[(int32_t)routes[0]], total = 0.0f;
    routing_sort(routes, n_chosen);

    for (int32_t i = 0; i < n_chosen; i++) {
        float logit = logits[(int32_t)routes[i]];
        weight[i] = routing->is_sigmoid ? portable_times_sigmoid(1.0f, logit) : portable_exp(logit - largest);
        total += weight[i];
    }
    if (routing->renormalizes) {
        total += 1e-20f; /* every sigmoid may be 0 */
    } else {
        total = routing->is_sigmoid ? 1.0f : 0.0f;
        for (int32_t i = 0; !routing->is_sigmoid && i < n_experts; i++)
            total += portable_exp(logits[i] - largest);
    }
    for (int32_t i = 0; i < n_chosen; i++)
        weight[i] =
            weight[i] / total * scale * (routing->expert_scales ? routing->expert_scales[(int32_t)routes[i]] : 1.0f);
}

/* Writes [2 * n_chosen] `routes`, and uses [2 * n_experts] of `work`. The experts' numbers are sound whatever the
 * logits are, and a logit that is not finite makes every weight NaN. */
PORTABLE void route_row(const struct routing *routing, const float *logits, float *work, float *routes)
{
    float *merit = work;
    int are_finite = 1;
    for (int32_t i = 0; i < routing->n_experts; i++) {
        are_finite &= routing_is_finite(logits[i]);
        merit[i] = routing_merit(routing, logits, i);
    }
    if (routing->n_groups > routing->n_open_groups)
        routing_close_groups(routing, merit, work + routing->n_experts);
    routing_rank(merit, routing->n_experts, routing->n_chosen, routes);
    routing_weigh(routing, logits, are_finite, routes);
}
