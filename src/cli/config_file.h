/* The YAML file of --config: one mapping from flags' names to their values. */
#pragma once

#include "base/json_input.h"

enum { MAX_CONFIG_FILE_BYTES = 1 << 20, MAX_CONFIG_FILE_DEPTH = 32 };

/* Returns an object, which the caller owns. A member, or an item of a member's list, is true, false, null, an object,
 * or the text that the file spelt, so that a revision named 1.10 stays that. Only inside an object are there numbers.
 * Errors give the line. */
json_t *config_file_parse(struct str text, struct error *error);
