/* A multimodal checkpoint is served as its language model. This says which of its tensors are therefore left out. */
#pragma once

#include <jansson.h>

#include "base/util.h"

/* Whether a tensor belongs to a vision or audio encoder, to its projector, or to a head for multi-token prediction. */
bool tensor_is_skipped(const char *name);

/* Whether a shard holds nothing else, and so need be neither downloaded nor opened. `names` lists its tensors. */
bool shard_is_skipped(const json_t *names);
