/* A checkpoint's weights on a back end. */
#pragma once

#include "model/config.h"
#include "weights/saves.h"

struct model;

/* `config` is from `model_config_load` for the same folder or GGUF file, and must outlive the model. Fails if a file
 * changes meanwhile, config.json included, or if a weight is not finite. Keeps no file open. A failure leaves the back
 * end as it was. */
struct model *model_load(const char *folder, const struct model_config *config, struct backend *backend,
                         struct error *error);
struct matrix_visitor {
    /* The parts have no data. `n_bytes` is what the back end would take for it. */
    void (*visit)(void *context, const struct matrix_source *matrix, int64_t n_bytes);
    void *context;
};

/* The checks that `model_load` makes before it reads a weight, but for that of room. Shows each matrix once. */
bool model_check(const char *folder, const struct model_config *config, struct backend *backend,
                 struct matrix_visitor visitor, struct error *error);

/* Before the back end closes. Accepts NULL. */
void model_free(struct model *model);

/* What the back end is to run. */
const struct bound_program *model_program(const struct model *model);

/* A hash of the program and of every weight, wherever and however the files are stored. */
uint64_t model_digest(const struct model *model);

struct save_times model_save_times(const struct model *model);
