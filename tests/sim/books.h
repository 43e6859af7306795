/* What must hold of the cache and of a step, whatever the script. */
#pragma once

#include "engine/draft/drafter.h"
#include "engine/schedule/scheduler.h"

/* In every pool free + cached + held = total, with the references counted afresh from the running tracks. */
void check_pools(const struct scheduler *scheduler);
void check_draft_pools(const struct drafter *drafter);
/* The step writes to nothing that is shared, and no two of its spans meet in a state that one of them writes. */
void check_writes(const struct kv_store *store, const struct step *step);
