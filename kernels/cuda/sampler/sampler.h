/* The batched sampler on the GPU. docs/sampling.md defines what it computes.
 *
 * A step goes: the forward pass is launched, `enqueue`, the back end synchronises the stream, `collect`. The sampler is
 * no part of the forward pass's graph. The host packs its rows and launches its kernels while the device still runs the
 * model, so their latency is hidden, and their shapes are free to change from step to step. */
#pragma once

#include "kernels/cuda/sampler/workspace.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Enqueues everything up to the writing of the results to pinned memory, for a step with at least one row. Leaves the
 * logits as they are. It waits for the stream only if a row has a hook, which runs on this thread, or if the rows'
 * edits, masks and new dense biases overflow its staging buffer. Here and in `collect`, failure means that the device
 * is lost. */
bool cuda_sampler_enqueue(struct cuda_sampler *sampler, const struct step *step, struct error *error);

/* Once the stream has been synchronised: fills the step's `result` and `top`, and its rows' `named` and `kept`. */
bool cuda_sampler_collect(struct cuda_sampler *sampler, const struct step *step, struct error *error);

/* At start-up: overwrites logit rows, samples them, and fails unless the results equal a reference's on the host. */
bool cuda_sampler_self_check(struct cuda_sampler *sampler, struct error *error);

#ifdef __cplusplus
}
#endif
