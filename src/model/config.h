/* What config.json and generation_config.json say, checked: whatever we cannot run exactly is refused by name. */
#pragma once

#include "kernels/backend.h"

enum { MODEL_MAX_END_TOKENS = 32 };

struct model_config {
    const struct family *family;
    struct model_shape shape;
    int32_t max_context;
    enum precision precision; /* what `--dtype auto` means for this checkpoint */

    int32_t bos_token;                        /* or -1 */
    int32_t end_tokens[MODEL_MAX_END_TOKENS]; /* distinct, each below n_vocab */
    int32_t n_end_tokens;
};

bool model_config_load(const char *folder, struct model_config *config, struct error *error);
