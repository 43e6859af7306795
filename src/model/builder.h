/* From a model's spec to its program. This is the only place that knows the order of a transformer's arithmetic. */
#pragma once

#include "kernels/program.h"
#include "model/spec/spec.h"

/* Where a weight of the program comes from: tensors that are stacked along their outputs, or RoPE's settings. */
struct weight_source {
    int32_t n_parts;               /* 0 for RoPE's frequencies */
    const char *name[MAX_MODULES]; /* without the checkpoint's prefix */
    int32_t n_outputs[MAX_MODULES];
    bool is_gated, is_input_major;
    struct rope rope;
};

struct built_model {
    struct program program;
    const struct weight_source *source; /* numbered as the program's weights */
    int32_t tokens, head;               /* the two weights that a tied model may store as one */
    struct arena arena;
};

/* The program has passed `program_check`. Free the result even after a failure. */
bool model_build(const struct model_spec *spec, struct built_model *built, struct error *error);
void built_model_free(struct built_model *built);
