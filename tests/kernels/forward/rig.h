/* An open back end, with the means to load seeded weights and build steps. Any failure fails the test. */
#pragma once

#include "base/arena.h"
#include "support/unit.h"
#include "tests/kernels/forward/target.h"

enum { RIG_MAX_WEIGHTS = 1024 };

struct rig {
    struct backend *backend;
    struct backend_config config;
    struct step_limits limits;
    int32_t n_blocks;
    uint64_t random;
    struct arena arena;
    struct step step; /* being built */

    struct matrix *matrix[RIG_MAX_WEIGHTS];
    struct vector *vector[RIG_MAX_WEIGHTS];
    int32_t n_matrices, n_vectors;
};

/* Every slot of the KV cache starts as NaN. */
void rig_open(struct rig *rig, const struct target *target, struct backend_config config, struct step_limits limits,
              int32_t n_blocks);
void rig_close(struct rig *rig);
void rig_fill_cache(struct rig *rig, float value);

/* These last until `rig_close`. */
void *rig_alloc(struct rig *rig, size_t count, size_t size);
struct matrix *rig_matrix(struct rig *rig, const struct matrix_source *source);
struct vector *rig_vector(struct rig *rig, const float *values, int32_t count);
/* In [-scale, scale], and exact in the rig's precision. */
float *rig_random(struct rig *rig, size_t count, float scale);
/* The numbers below `count`, shuffled. */
int32_t *rig_shuffled(struct rig *rig, int32_t count);

/* Adds a span of positions from `first` to the step. `tokens` (or NULL) and `blocks` are the whole sequence's. Logits
 * are asked for at the multiples of `logit_every`, if that is not 0. */
void rig_add_span(struct rig *rig, const int32_t *tokens, const int32_t *blocks, int32_t first, int32_t count,
                  int32_t logit_every);
/* Runs the step, and starts an empty one. */
void rig_run(struct rig *rig, forward_fn *forward, const void *model);

void rig_write(struct rig *rig, enum activation which, const float *rows, int32_t n_rows);
float *rig_read(struct rig *rig, enum activation which, int32_t n_rows);

/* The nearest value with so many significant bits, ties to even. */
float round_to_bits(float value, int n_bits);

/* A forward_fn for a `struct store_kv_op`. */
void only_store_kv(const void *op, struct backend *backend);
