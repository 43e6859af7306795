/* Which of an adapter's tensors belong beside which matrices of a program. It reads no tensor's data. */
#pragma once

#include "kernels/adapter.h"
#include "model/adapter/settings.h"
#include "model/config.h"
#include "weights/checkpoint.h"

/* Where one term comes from. PEFT's A is [n_stacked][rank][the module's inputs], and its B is
 * [the module's outputs][rank][n_stacked]. */
struct adapter_target {
    const struct stored_tensor *a, *b;
    int32_t n_stacked, index; /* 1 and 0 for a module that is no stack */
    int32_t n_inputs;
    struct pick outputs; /* those of the module's that the matrix has */
    bool is_transposed;  /* they are the matrix's inputs, and the module's inputs are its outputs */
};

/* PEFT saves the base's embeddings and head too, if it adapts either. */
struct saved_table {
    const struct stored_tensor *copy; /* or NULL */
    const struct slice *original;
};

struct adapter_targets {
    struct low_rank_term *term;    /* [count] */
    struct adapter_target *target; /* [count] */
    int32_t count;
    struct saved_table table[2];
};

/* Refuses a tensor that fits nowhere, by name. What it allocates is the arena's. */
bool adapter_targets_find(const struct model_config *config, const struct checkpoint *file,
                          struct adapter_settings *settings, int32_t max_rank, struct arena *arena,
                          struct adapter_targets *targets, struct error *error);
