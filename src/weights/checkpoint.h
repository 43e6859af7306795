/* A model's weight files: one safetensors file, the shards that an index names, or what gguf/open.h finds. Another
 * program may be writing them, so nothing that has been read counts until `checkpoint_check_unchanged` has passed. */
#pragma once

#include <jansson.h>

#include "weights/saves.h"
#include "weights/tensor.h"

#define CHECKPOINT_SINGLE_FILE "model.safetensors"
#define CHECKPOINT_INDEX_FILE "model.safetensors.index.json"
#define CHECKPOINT_ADAPTER_FILE "adapter_config.json"
#define CHECKPOINT_ADAPTER_WEIGHTS "adapter_model.safetensors"

struct checkpoint {
    struct tensor_list tensors; /* sorted by name */
    struct watched_file single, index;
    struct watched_file *files; /* [n_files] that hold the tensors: `single`, the shards, or GGUF's parts */
    size_t n_files;
    const struct gguf_header *gguf; /* of the first part, or NULL */
    struct save_times times;
    struct arena arena;
};

/* Reads the headers. As in transformers, the single file wins over an index. An index that is used alone decides which
 * files and tensors count. Do not move the checkpoint, and close it even on failure. */
bool checkpoint_open(const char *folder, struct checkpoint *checkpoint, struct error *error);
/* The same for one file of any name. */
bool checkpoint_open_file(const char *folder, const char *name, struct checkpoint *checkpoint, struct error *error);
void checkpoint_close(struct checkpoint *checkpoint);

/* Whether the folder has the single file or an index. */
bool checkpoint_is_in(const char *folder);
/* For whoever lists the tensors of another format. */
void checkpoint_sort(struct checkpoint *checkpoint);

/* NULL if it is absent. */
const struct stored_tensor *checkpoint_find(const struct checkpoint *checkpoint, const char *name);

/* Whether every file is as it was when it was opened, and has no writer. Leaves `error` alone if so. */
bool checkpoint_check_unchanged(const struct checkpoint *checkpoint, struct error *error);

/* The folder's index as an object that the caller owns: shard file name to the list of its tensors' names. File names
 * are checked to stay inside the folder. A missing index is ERROR_NOT_FOUND. */
json_t *checkpoint_read_index(const char *folder, struct error *error);

/* Checks one file's header against its length. */
bool checkpoint_check_file(const char *folder, const char *name, struct error *error);

/* Files that hold weights in formats that we do not read; NULL ends the list. */
extern const char *const checkpoint_foreign_files[];
/* Always false. `foreign_file` is the one that was found instead, or NULL. */
bool checkpoint_fail_no_weights(const char *model, const char *foreign_file, struct error *error);
