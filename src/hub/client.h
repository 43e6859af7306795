/* HTTP with the hub. Redirects are followed here, so that the token goes to the hub alone. */
#pragma once

#include <jansson.h>

#include "base/error.h"

enum { HUB_COMMIT_LENGTH = 40, HUB_SHA1_LENGTH = 40, HUB_SHA256_LENGTH = 64 };

struct hub_client;

/* What the hub says of a file. The commit and the etag are lower-case hex, and so safe in a path. */
struct hub_file {
    const char *name;
    bool is_never_there; /* the hub itself says that the commit lacks it. A bare 404 may be a proxy's mistake */
    bool exists;         /* the rest means nothing otherwise */
    char commit[HUB_COMMIT_LENGTH + 1];
    char etag[HUB_SHA256_LENGTH + 1]; /* the SHA-256 of a large file, or the git hash of a small one */
    int64_t size;                     /* or -1 */
};

/* Takes the bytes that belong at `offset` in the file. */
typedef bool hub_sink_fn(void *context, int64_t offset, struct str bytes, struct error *error);

/* Reads the endpoint, timeouts, proxy and CA settings from the environment. Borrows `repo`. `token` may be empty. */
struct hub_client *hub_client_open(const char *repo, const char *token, struct error *error);
void hub_client_close(struct hub_client *client);

/* A failure that may pass is ERROR_UNAVAILABLE. A new client tries again after one, as huggingface_hub does. */
void hub_client_set_retrying(struct hub_client *client, bool retries);
/* After a failed request, the last of `n_failures` in a row: waits as long as the hub asked, or else longer each time.
 * False at once if it is not to be tried again. */
bool hub_client_back_off(const struct hub_client *client, const char *name, int n_failures, struct error *error);

/* A missing file is no failure; a missing or forbidden model or revision is. Borrows `name`. */
bool hub_client_describe(struct hub_client *client, const char *revision, const char *name, struct hub_file *file,
                         struct error *error);

/* The commit of a revision, and the names of its files, as a list of strings that the caller owns. NULL on failure. */
json_t *hub_client_list(struct hub_client *client, const char *revision, char commit[HUB_COMMIT_LENGTH + 1],
                        struct error *error);

/* Asks for the file from `offset` on, but the server may start again from 0. It tries only once. */
bool hub_client_get(struct hub_client *client, const struct hub_file *file, int64_t offset, hub_sink_fn *sink,
                    void *context, struct error *error);

static inline bool hub_is_hash(const char *text, size_t length)
{
    return strlen(text) == length && strspn(text, "0123456789abcdef") == length;
}

/* The first of two environment variables that is set and not empty, or NULL. `other_name` may be NULL. */
const char *hub_setting(const char *name, const char *other_name);
