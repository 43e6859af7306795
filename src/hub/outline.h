/* A weight file without its weights: a sparse file of the right length that holds only the header, and whatever else a
 * config is made from. Nothing verifies those bytes, so it must never be put in the real cache. */
#pragma once

#include "hub/client.h"

bool hub_is_weight_file(const char *name);
bool hub_download_outline(struct hub_client *client, const struct hub_file *file, const char *path,
                          struct error *error);
