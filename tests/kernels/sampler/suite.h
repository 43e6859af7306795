/* The tests that every back end's sampler must pass. Each call returns the number that failed. */
#pragma once

#include "kernels/sampler/rig.h"

/* Against the sort-based reference, worked examples and the laws of chance. */
int run_sampler_correctness_tests(const struct target *target);
/* Against the stored vectors and the bits of the plain C sampler on one thread. */
int run_sampler_agreement_tests(const struct target *target);
