/* A checkpoint's weights on a back end. */
#pragma once

#include "model/config.h"

struct model;

/* `config` must outlive the model. Keeps no file open or mapped. A failure leaves the back end as it was. */
struct model *model_load(const char *folder, const struct model_config *config, struct backend *backend,
                         struct error *error);
/* Before the back end closes. Accepts NULL. */
void model_free(struct model *model);

/* What the back end is to run. */
const struct bound_program *model_program(const struct model *model);

/* A hash of the program and of every weight, wherever and however the files are stored. */
uint64_t model_digest(const struct model *model);
