/* A checkpoint's weights on a back end, and the forward pass over them. */
#pragma once

#include "model/config.h"

struct model;

/* Copies `config`. Keeps no file open or mapped. A failure leaves the back end as it was. */
struct model *model_load(const char *folder, const struct model_config *config, struct backend *backend,
                         struct error *error);
/* Before the back end closes. */
void model_free(struct model *model);

/* A hash of every weight and of each setting that shapes the logits, wherever and however the files are stored. */
uint64_t model_digest(const struct model *model);

/* Takes a `const struct model *`. */
forward_fn model_forward;
