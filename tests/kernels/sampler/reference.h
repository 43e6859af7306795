/* The sampler as a textbook has it: doubles, libm and a full sort. It shares no arithmetic with the kernels. */
#pragma once

#include "kernels/sampler/rig.h"

/* Runs the trials as one batch, and checks every outcome. The rig must allow n_vocab alternatives. */
void run_against_reference(struct rig *rig, struct trial *trials, int32_t count, struct arena *arena);
