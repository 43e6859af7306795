/* A start-up check with an exact answer. One small program has every kind of op, and in float32 its logits must have
 * the bits that the CPU gives; so must an integer product. It knows only the seam, so a test holds the CPU to the same
 * hashes. */
#pragma once

#include "kernels/backend.h"

/* Opens a back end and reserves its steps and pools, without a self-check of its own. */
typedef struct backend *scratch_open_fn(const struct backend_config *config, const struct step_limits *limits,
                                        struct pools pools, struct error *error);

/* `model` gives the device. */
bool known_answer_check(const struct backend_config *model, scratch_open_fn *open, struct error *error);
