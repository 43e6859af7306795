/* The batched sampler on the CPU. docs/sampling.md defines what it computes. */
#pragma once

#include "base/error.h"
#include "kernels/cpu/runtime/pool.h"
#include "kernels/step.h"

struct cpu_sampler;

/* Allocates all that steps need. `instruction_set` names a variant that this machine can run. The pool is borrowed, and
 * must outlive the sampler. */
struct cpu_sampler *cpu_sampler_create(int32_t n_vocab, const struct step_limits *limits, const char *instruction_set,
                                       struct pool *pool, struct error *error);
void cpu_sampler_free(struct cpu_sampler *sampler); /* accepts NULL */

/* Fills the step's `result` and `top`. Logit row i starts at `logits + i * stride`, at any float alignment, and nothing
 * beyond its first n_vocab values is read. Call it from the thread that owns the pool: hooks run there. */
void cpu_sampler_run(struct cpu_sampler *sampler, const struct step *step, const float *logits, int64_t stride);
