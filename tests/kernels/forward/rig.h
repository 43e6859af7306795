/* A program on an open back end, with the means to load weights and build steps. The interpreter may run beside it, on
 * all the same inputs. Any failure fails the test. */
#pragma once

#include "support/unit.h"
#include "tests/kernels/forward/interpreter.h"
#include "tests/kernels/forward/programs.h"
#include "tests/kernels/forward/target.h"

struct rig_setup {
    const struct target *target;
    struct backend_config config; /* but for its program */
    struct program program;       /* the rig frees it. It gets logits if it has none */
    struct step_limits limits;
    int32_t n_blocks; /* in each pool of blocks */
    int32_t n_states;
    bool interprets;
};

/* It must not move while it is open. */
struct rig {
    struct backend *backend;
    struct backend_config config;
    struct program program;
    union weight *weight;
    struct bound_program bound;
    struct adapter_weights *adapter[8]; /* see adapters.h */
    int32_t n_adapters;
    struct interpreter *interpreter; /* or NULL */
    struct step_limits limits;
    int32_t n_blocks;
    uint64_t random;
    struct arena arena;
    struct step step; /* being built */
};

/* Every weight starts as seeded random numbers, which depend on the program and the precision and on nothing else.
 * Every slot of the KV cache starts as NaN. */
void rig_open(struct rig *rig, struct rig_setup setup);
/* On another's program, with no weights: the caller sets `bound`. */
void rig_open_bare(struct rig *rig, struct rig_setup setup, const struct program *program);
void rig_close(struct rig *rig);

/* With random numbers up to `scale`, which may be NaN. */
void rig_fill_cache(struct rig *rig, float scale);

/* Replaces a weight by `values`, which are [n_outputs][n_inputs]. */
void rig_load(struct rig *rig, int32_t weight, const float *values);
/* The same, where the back end is to read a matrix's values from `source`. */
void rig_load_from(struct rig *rig, int32_t weight, const float *values, const struct matrix_source *source);
bool rig_is_gated(const struct rig *rig, int32_t weight);

/* These last until `rig_close`. */
void *rig_alloc(struct rig *rig, size_t count, size_t size);
/* In [-scale, scale], and exact in the rig's precision. */
float *rig_random(struct rig *rig, size_t count, float scale);
/* The numbers below `count`, shuffled. */
int32_t *rig_shuffled(struct rig *rig, int32_t count);

/* Adds a span of positions from `first` to the step. `tokens` (or NULL) and `blocks` are the whole sequence's. Logits
 * are asked for at the multiples of `logit_every`, if that is not 0. Its window blocks follow from `blocks`,
 * and those behind the widest window get numbers that no pool has. It saves no state. */
struct span *rig_add_span(struct rig *rig, const int32_t *tokens, const int32_t *blocks, int32_t first, int32_t count,
                          int32_t logit_every);
/* These run the step, and start an empty one. */
void rig_run(struct rig *rig);
void rig_run_op(struct rig *rig, int32_t index);

void rig_write(struct rig *rig, int32_t value, const float *rows, int32_t n_rows);
float *rig_read(struct rig *rig, int32_t value, int32_t n_rows);

/* Holds a value's first rows to the interpreter's, within `share` of their terms' size plus `absolute`. Returns them.
 */
const float *rig_compare(struct rig *rig, int32_t value, int32_t n_rows, double share, double absolute);

static inline int32_t rig_width(const struct rig *rig, int32_t value)
{
    return rig->config.program->value[value].width;
}

static inline float *rig_logits(struct rig *rig, int32_t n_rows)
{
    return rig_read(rig, rig->config.program->logits, n_rows);
}

/* A target in one precision. */
struct subject {
    const struct target *target;
    enum precision precision;
};

/* Runs the tests once for each subject, which is their state. Returns the exit status. */
int run_on_every_subject(struct CMUnitTest *tests, size_t count, const struct target *targets, int n_targets);

/* Likewise for each of the CPU's instruction sets, whose name is their state. */
int run_on_every_instruction_set(struct CMUnitTest *tests, size_t count);

/* The nearest value with so many significant bits, ties to even. */
float round_to_bits(float value, int n_bits);
