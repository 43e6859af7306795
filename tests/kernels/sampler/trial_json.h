/* Trials as JSON: the form of vectors.json, and of what the probe reads and writes.
 *
 * The members are those of `struct sample_row` and its knobs, and an absent one is neutral. `edits` holds lists of
 * token, bias, output count and seen; `banned` lists what the mask removes; `seed` is a decimal string. An array of
 * floats may be written {"seed", "spread"}, for `spread` times the cubes of `random_signed`. A float may be a string,
 * as "-inf" must be. */
#pragma once

#include <jansson.h>

#include "kernels/sampler/rig.h"

/* Runs the trial alone, and returns {"status", "token", "logprob", "rank", "top": [[token, logprob], ...]}. */
json_t *run_json_trial(const struct target *target, const json_t *description);
