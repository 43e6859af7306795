/* One file's way from the hub to the disk: resumed, shown, verified, and only then given its name. */
#pragma once

#include "hub/client.h"

/* Leaves a verified copy at `path`, keeping one that is there already. The caller holds the file's lock. */
bool hub_download(struct hub_client *client, const struct hub_file *file, const char *path, struct error *error);

/* Whether the file can be read, and has this SHA-256 or git hash. */
bool hub_matches_etag(const char *path, const char *etag);
