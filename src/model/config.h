/* What config.json and generation_config.json say, checked: whatever we cannot run exactly is refused by name. */
#pragma once

#include <jansson.h>

#include "kernels/backend.h"
#include "model/families.h"
#include "model/rope.h"

enum { MODEL_MAX_END_TOKENS = 32, MODEL_MAX_HEAD_DIM = 256 };

struct model_config {
    const struct family *family;
    struct model_shape shape;
    int32_t max_context;
    bool window_limited;      /* max_context is a sliding window, inside which attention is the plain kind */
    enum precision precision; /* what `--dtype auto` means for this checkpoint */

    int32_t bos_token;                        /* or -1 */
    int32_t end_tokens[MODEL_MAX_END_TOKENS]; /* distinct, each below n_vocab */
    int32_t n_end_tokens;

    int32_t n_positions; /* the context before any window limits it; the rows of a learned position table */
    struct rope rope;    /* unless positions are learned */
    float epsilon;
    float attention_scale;
    bool scale_by_layer; /* layer i divides attention_scale by i + 1 */
    bool biased[PROJECTION_COUNT];
    bool tied; /* the embedding and the head may stand in for each other */
};

/* Also reads the weight files' headers, which know the precision better than config.json does. */
bool model_config_load(const char *folder, struct model_config *config, struct error *error);

/* From config.json alone: all but the precision and the special tokens. */
bool model_config_parse(const json_t *root, struct model_config *config, struct error *error);
