/* One model's part of the Hugging Face cache, laid out and locked as huggingface_hub does it:
 *
 *   models--ORG--NAME/blobs/ETAG              contents
 *                     snapshots/COMMIT/FILE   a link to a blob
 *                     .no_exist/COMMIT/FILE   empty: the commit has no such file
 *                     refs/REVISION           a commit
 *   .locks/models--ORG--NAME/ETAG.lock
 *
 * Callers check that names and revisions stay inside it. A FILE is at most one folder deep. */
#pragma once

#include <limits.h>

#include "base/buffer.h"
#include "hub/client.h"

struct hub_cache {
    char folder[PATH_MAX], locks[PATH_MAX];
    bool holds_outlines; /* it is temporary, and its weight files are as outline.h says */
};

enum cache_entry { CACHE_PRESENT, CACHE_ABSENT, CACHE_UNKNOWN };

/* Finds the cache from the environment. Touches no file. */
bool hub_cache_find(const char *repo, struct hub_cache *cache, struct error *error);

/* Moves it into an empty folder, where it holds outlines. */
bool hub_cache_move_to_scratch(struct hub_cache *cache, const char *scratch, struct error *error);

/* Appends the token from HF_TOKEN, or else the one that `hf auth login` saved, if there is one. */
bool hub_cache_read_token(struct buffer *token, struct error *error);

/* False if the revision is neither a commit nor a ref that the cache knows. */
bool hub_cache_read_ref(const struct hub_cache *cache, const char *revision, char commit[HUB_COMMIT_LENGTH + 1]);
bool hub_cache_write_ref(const struct hub_cache *cache, const char *revision, const char *commit, struct error *error);

bool hub_cache_snapshot(const struct hub_cache *cache, const char *commit, char folder[PATH_MAX], struct error *error);
enum cache_entry hub_cache_look_up(const struct hub_cache *cache, const char *commit, const char *name);
/* Whether the entry is a link to a blob that still has the hash in its name. Reads the whole file. */
bool hub_cache_is_intact(const struct hub_cache *cache, const char *commit, const char *name);

/* Only saves a later question, so it cannot fail. */
void hub_cache_note_absent(const struct hub_cache *cache, const char *commit, const char *name);

/* Downloads the file's blob if need be, and links it into its commit's snapshot. */
bool hub_cache_add(const struct hub_cache *cache, struct hub_client *client, const struct hub_file *file,
                   struct error *error);
