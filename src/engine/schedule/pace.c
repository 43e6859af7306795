/* Whoever draws waits for all of a step, and a prompt pays for reading the weights once in each. In a step that lasts
 * as long as N of the least ones, the first sees its gap grow N times, and the second loses about one part in N, or
 * more where few rows leave the kernels short of their best rate. */
#include "engine/schedule/pace.h"

enum {
    LEAST_STEPS_PER_STEP = 12,
    MOST_TOKENS_OF_LEAST_STEP = 2,
    LEAST_PROMPT_TOKENS = 8, /* in a step that says what a prompt costs */
};

/* Multiply-adds for each key, over those for each token. A window's keys stop growing, so they do not count. */
double pace_cost_per_position(const struct program *program)
{
    double for_token = 0, for_key = 0;
    for (const struct op *op = program->op; op < program->op + program->n_ops; op++) {
        if (op->kind == OP_LINEAR && program->value[op->output].rows == ROWS_OF_TOKENS) {
            struct weight_shape matrix = program->weight[op->linear.matrix];
            int32_t n_matrices = op->linear.n_stacked > 0 ? program_segments(program, op) : 1;
            for_token += (double)matrix.n_outputs * matrix.n_inputs * n_matrices;
        } else if (op->kind == OP_ATTEND && program->cache[op->attend.cache].window == 0) {
            struct cache_shape cache = program->cache[op->attend.cache];
            for_key += (double)op->attend.n_heads * (cache.head_dim + cache_value_dim(cache));
        }
    }
    return for_key / MAX(for_token, 1);
}

void pace_record(struct pace *pace, const struct step *step, double seconds)
{
    if (step->n_tokens <= MOST_TOKENS_OF_LEAST_STEP)
        timing_add(&pace->least_step, seconds);
    if (step->n_tokens - step->n_spans < LEAST_PROMPT_TOKENS)
        return;
    double cost = 0;
    for (int32_t i = 0; i < step->n_tokens; i++)
        cost += pace_token_cost(pace, step->position[i]);
    timing_add(&pace->unit, seconds / cost);
}

double pace_allowance(const struct pace *pace)
{
    double unit = timing_estimate(&pace->unit);
    return unit > 0 ? LEAST_STEPS_PER_STEP * timing_estimate(&pace->least_step) / unit : 0;
}
