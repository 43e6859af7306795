/* From a model's spec to its program. This folder is the only place that knows the order of a transformer's arithmetic.
 */
#pragma once

#include "model/build/built.h"

/* The program has passed `program_check`, and the sources point into the spec. Free the result even after a failure. */
bool model_build(const struct model_spec *spec, struct built_model *built, struct error *error);
void built_model_free(struct built_model *built);
