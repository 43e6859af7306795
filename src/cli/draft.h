/* --speculative-config: finds the draft model that it names, checks it against the target, and opens its back end. */
#pragma once

#include <limits.h>

#include "cli/options.h"
#include "model/config.h"

/* It starts zeroed. Without the flag it stays so, and every call succeeds. */
struct draft {
    const char *name; /* as typed */
    char folder[PATH_MAX];
    enum quantization quantization;
    struct model_config *config;
    struct draft_setup setup;
};

/* Downloads what is missing, so call it before any thread but the log's starts. Close the draft even after a failure.
 */
bool draft_locate(struct draft *draft, const struct options *options, struct error *error);
/* Refuses another vocabulary than the target's, whose setup is complete but for the `draft` that this sets. */
bool draft_open(struct draft *draft, const struct options *options, struct engine_setup *target, struct error *error);
/* Once the engine has been freed. */
void draft_close(struct draft *draft);
