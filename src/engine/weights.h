/* The weights being served, and their replacement. Engine thread only. */
#pragma once

#include "engine/request/request.h"
#include "model/model.h"

struct weights {
    struct backend *backend;
    enum precision precision;
    struct model_config config; /* of the first weights, which any others must match */
    struct model *model;
};

/* All or nothing: the new weights are loaded beside the old ones, which are freed only then. `max_context` is the
 * context being served. No job may be running. */
bool weights_replace(struct weights *weights, const char *folder, int32_t max_context, struct error *error);

/* Covers whatever decides the bits of a reply. */
void weights_fingerprint(const struct weights *weights, char fingerprint[FINGERPRINT_SIZE]);
