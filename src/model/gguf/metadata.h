/* A GGUF file's metadata, turned into the config.json that its family reads. So a family is described only once. */
#pragma once

#include "weights/gguf/open.h"

/* The caller owns it. An architecture that we do not know is refused by name, and so is a key of its own that we would
 * leave unread. */
json_t *gguf_make_config(const struct checkpoint *checkpoint, struct error *error);

/* What the file has of generation_config.json's sampling settings. The caller owns it; NULL for lack of memory. */
json_t *gguf_make_sampling(const struct gguf_header *header);
