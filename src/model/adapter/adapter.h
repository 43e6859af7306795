/* From a PEFT folder to an adapter on a back end. Any thread may call these, beside steps. */
#pragma once

#include "model/config.h"

enum { ADAPTER_DIGEST_BYTES = 32 };

/* What an adapter must fit. */
struct adapter_base {
    const char *folder;
    const struct model_config *config;
    struct backend *backend;
    int32_t max_rank;
};

/* An adapter's files, whose settings and shapes have passed. Nothing large has been read. */
struct adapter_files;

/* `base` must outlive them. */
struct adapter_files *adapter_files_open(const char *folder, const struct adapter_base *base, struct error *error);
void adapter_files_close(struct adapter_files *files); /* accepts NULL */

struct adapter_size {
    int64_t n_kept_bytes;    /* on the back end */
    int64_t n_passing_bytes; /* beside those, while it loads */
};

struct adapter_size adapter_files_size(const struct adapter_files *files);

/* Fails if a file changes meanwhile, or if a weight is not finite. The digest is a SHA-256 of all that decides the
 * adapter's effect, and not of names or formats. */
struct adapter_weights *adapter_files_load(struct adapter_files *files, uint8_t digest[ADAPTER_DIGEST_BYTES],
                                           struct error *error);

/* Whether the folder has an adapter's config. */
bool adapter_is_in(const char *folder);

/* Changes whenever either of the folder's files does. It opens neither. */
uint64_t adapter_stamp(const char *folder);

/* That the folder and its files are inside `root` once links are followed. `root` has no links of its own. */
bool adapter_is_inside(const char *folder, const char *root);
