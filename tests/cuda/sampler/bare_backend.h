/* The CUDA sampler alone behind the seam, so that a test opens hundreds of vocabularies without a model's start-up. */
#pragma once

#include "kernels/cuda/sampler/sampler.h"

/* Only `reserve`, `run`, `close` and the logits' activation exist, and each run takes a new schedule. A config's
 * `n_threads`, if set, replaces the number of multiprocessors, which decides how rows are split. */
backend_open_fn bare_backend_open;
struct backend *bare_backend_for(int32_t n_vocab, struct error *error);

struct cuda_sampler *bare_backend_sampler(struct backend *backend); /* once reserved */
