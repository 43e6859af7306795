/* The CPU back end's compiled form of a program: where each value, cache and RoPE table lies, and from which op on a
 * step can drop the tokens whose logits nobody wants. */
#pragma once

#include "kernels/cpu/ops.h"

struct compiled {
    const struct program *program;
    struct workspace workspace;
    struct placement *placement; /* [1 + n_values] */
    struct cache_room room;      /* only the sizes */
    int32_t narrowing_op;        /* or -1 */
};

/* Allocates only the tables. Refuses an op whose values cannot be laid out. Free it even after a failure. */
bool compiled_open(struct compiled *compiled, const struct backend_config *config, struct error *error);
void compiled_free(struct compiled *compiled);

/* Points the buffers, all but the pools, into `memory` and returns the bytes that they take. NULL only measures.
 * The workspace's thread pool must be set. */
size_t compiled_place(struct compiled *compiled, const struct step_limits *limits, char *memory);
/* The same for the pools. */
size_t compiled_place_pools(struct compiled *compiled, struct pools pools, char *memory);

void compiled_begin_step(struct compiled *compiled, const struct bound_program *bound, const struct step *step);
/* Just before the narrowing op. */
void compiled_narrow(struct compiled *compiled);
/* Before an attend op. */
void compiled_list_bundles(struct compiled *compiled, const struct attend_op *op);
