/* The weights being served, and their replacement. Engine thread only. */
#pragma once

#include "engine/request/request.h"
#include "model/model.h"

struct weights {
    struct backend *backend;
    uint64_t settings_digest;                /* the rest of the fingerprint */
    const struct model_config *first_config; /* borrowed: the back end is compiled for it, so others must match */
    struct model_config *later_config;       /* owned: that of `model`, once the weights have been replaced */
    struct model *model;
    struct save_history saves;
};

/* All or nothing: the new weights are loaded beside the old ones, which are freed only then. `max_context` is the
 * context being served. No job may be running. */
bool weights_replace(struct weights *weights, const char *folder, int32_t max_context, struct error *error);

void weights_free(struct weights *weights);

void weights_fingerprint(const struct weights *weights, char fingerprint[FINGERPRINT_SIZE]);
