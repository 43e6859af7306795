/* The one account of what can change a reply. `system_fingerprint` is a hash of it, and the tables of
 * docs/reproducibility.md are a print of it. */
#pragma once

#include "server/server.h"

/* A server that is ready to listen. */
struct serving {
    const struct engine_setup *setup;
    const struct field_context *fields;
};

/* A hash of all but the weights, which the engine adds because a reload changes them. Logs each part's own hash. */
bool fingerprint_settings(const struct serving *serving, uint64_t *digest, struct error *error);
