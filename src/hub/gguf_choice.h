/* Which of a repository's GGUF files a tag means, as in org/repo:Q4_K_M. */
#pragma once

#include <jansson.h>
#include <limits.h>

#include "base/error.h"

/* `names` is a list of strings, which are not trusted. The tag is a file's name, or how that ends, in any letter case.
 * The name that is chosen stays inside a snapshot, and is the first of its parts. No match is ERROR_NOT_FOUND. */
bool gguf_choose(const json_t *names, const char *tag, char name[PATH_MAX], struct error *error);

/* The names in a snapshot and its folders, as a list that the caller owns. NULL for lack of memory. */
json_t *gguf_list_snapshot(const char *folder);
