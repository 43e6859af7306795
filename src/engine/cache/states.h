/* The states of recurrent layers: a slot for each track, and read-only snapshots in the prefix cache. They share one
 * pool. Engine thread only. */
#pragma once

#include "engine/cache/annex.h"
#include "engine/cache/track.h"

/* With fewer, a guided job could not hold a snapshot to read and a slot to write for each of its tracks. */
enum { LEAST_STATES_FOR_SNAPSHOTS = 4 };

/* Whether `position`, in the track's shared blocks or at their end, has a snapshot. */
bool states_check(const struct annex *states, const struct track *track, int32_t position);
/* Makes that snapshot the source of the track's next span. */
void states_resume(struct annex *states, struct track *track, int32_t position);

/* Gives the track a slot of its own. */
bool states_grow(struct annex *states, struct track *track);

/* How many positions the track may have computed after its next span, which has room for one snapshot. */
int32_t states_reach(const struct annex *states, const struct track *track);
/* Sets a slot aside, if the span that ends at `end` passes a boundary that is worth it and one can be had. */
void states_plan_snapshot(struct annex *states, struct track *track, int32_t end);

/* After the span, once the track's blocks are shared. */
void states_publish(struct annex *states, struct track *track);
void states_release(struct annex *states, struct track *track);
