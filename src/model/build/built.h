/* A program, with where each of its weights comes from. */
#pragma once

#include "kernels/program.h"
#include "model/spec/spec.h"
#include "weights/slice.h"

/* What is done to a vector as it loads. */
enum transform { TRANSFORM_NONE, TRANSFORM_PLUS_ONE, TRANSFORM_MINUS_EXP };

/* Where a weight of the program comes from: slices that are stacked along their outputs, or RoPE's settings. */
struct weight_source {
    int32_t n_parts;                /* 0 for RoPE's frequencies */
    struct slice part[MAX_MODULES]; /* named without the checkpoint's prefix */
    bool is_input_major;            /* a slice's rows are inputs. A vector is then made of its columns */
    bool is_gated, is_precise;      /* as in a `matrix_source` */
    enum transform transform;
    const struct rope *rope;
    const struct weight_source *otherwise; /* how other checkpoints store the same, or NULL */
};

struct built_model {
    struct program program;
    const struct weight_source *source; /* numbered as the program's weights */
    int32_t tokens, head;               /* the two weights that a tied model may store as one */
    struct arena arena;
};
