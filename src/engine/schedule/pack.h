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

/* The same in parts, for a track that is no job's. The span starts at position `first`, and has no adapter. Any state
 * is read as it is at the track's `n_computed`, and saved after the certain tokens. */
struct span *pack_track(struct step *step, const struct track *track, int32_t first, int32_t n_certain,
                        int32_t n_drafted);
/* A drawing row for the step's last token so far. */
struct sample_row *pack_last_draw(struct step *step);
