/* Lays planned work out as the flat arrays of a step. */
#pragma once

#include "engine/schedule/plan.h"

/* Allocates the arrays once, for the largest step. */
bool pack_init(struct step *step, const struct step_limits *limits, bool has_windows, struct arena *arena);
void pack_begin(struct step *step);

/* Adds the work's tokens and a sampler row for each token that it scores. Where it completes and `draws`, a drawing row
 * follows, and one more for each draft token. Returns the first of those, with their logits named and the rest left for
 * the caller to fill, or NULL. */
struct sample_row *pack_work(struct step *step, const struct work *work, bool draws);
