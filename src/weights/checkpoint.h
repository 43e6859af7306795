/* The weight files of a folder, mapped: one safetensors file, or the shards that an index names. */
#pragma once

#include <jansson.h>

#include "weights/safetensors.h"

#define CHECKPOINT_SINGLE_FILE "model.safetensors"
#define CHECKPOINT_INDEX_FILE "model.safetensors.index.json"

struct checkpoint {
    struct tensor_list tensors; /* sorted by name */
    struct str *mappings;       /* [n_mappings], one for each file */
    size_t n_mappings;
    struct arena arena;
};

/* Where there is an index, it alone decides which files and tensors count. Close the checkpoint even on failure. */
bool checkpoint_open(const char *folder, struct checkpoint *checkpoint, struct error *error);
void checkpoint_close(struct checkpoint *checkpoint);

/* NULL if it is absent. */
const struct stored_tensor *checkpoint_find(const struct checkpoint *checkpoint, const char *name);

/* Brings a tensor into memory in one go, so that a read error is reported here and not as a signal later. */
bool checkpoint_page_in(const struct stored_tensor *tensor, struct error *error);
/* Takes what has been read out of the resident set. Tensors stay readable. */
void checkpoint_page_out(const struct checkpoint *checkpoint);

/* The folder's index as an object that the caller owns: shard file name to the list of its tensors' names. File names
 * are checked to stay inside the folder. A missing index is ERROR_NOT_FOUND. */
json_t *checkpoint_read_index(const char *folder, struct error *error);

/* Checks one file's header against its length. */
bool checkpoint_check_file(const char *folder, const char *name, struct error *error);

/* Files that hold weights in formats that we do not read; NULL ends the list. */
extern const char *const checkpoint_foreign_files[];
/* Always false. `foreign_file` is the one that was found instead, or NULL. */
bool checkpoint_fail_no_weights(const char *model, const char *foreign_file, struct error *error);
