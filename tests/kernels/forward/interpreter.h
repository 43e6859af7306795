/* Runs any program in double precision, in the plainest way. It is the reference for every op on every back end. It
 * shares no code with them: each value has rows of its own, and nothing is tiled, fused or rounded. */
#pragma once

#include "base/arena.h"
#include "kernels/adapter.h"
#include "kernels/program.h"
#include "kernels/step.h"

/* [rows][width] each. */
struct exact_rows {
    double *number;
    double *size; /* how large the terms were that made each number: what a rounding error is a share of */
};

struct exact_adapter {
    struct low_rank_term *term; /* [n_terms] */
    float **down, **up;         /* [n_terms], each as adapter.h has it */
    int32_t n_terms;
};

/* The arrays are numbered as in the program. */
struct interpreter {
    const struct program *program;
    struct exact_rows *value;
    double **weight;                      /* [n_outputs][n_inputs] */
    double **cache;                       /* [slot][keys, values][n_kv_heads][head_dim]; NaN until written */
    double **state;                       /* [slot][n_floats]; NaN until saved */
    const struct exact_adapter **adapter; /* numbered as the step's */
    double *working;                      /* the state of the span that is being run */
};

/* It lasts as long as the arena. */
struct interpreter *interpreter_create(struct arena *arena, const struct program *program,
                                       const struct step_limits *limits, struct pools pools);

void interpreter_set_weight(struct interpreter *interpreter, int32_t weight, const float *values);
void interpreter_write(struct interpreter *interpreter, int32_t value, const float *rows, int32_t n_rows);
void interpreter_run_op(struct interpreter *interpreter, const struct op *op, const struct step *step);
