/* Finds a model's files: in a folder, in the Hugging Face cache, or on the hub. */
#pragma once

#include <limits.h>

#include "base/error.h"

/* `model` is a folder, a GGUF file or a hub id, which may end in a GGUF file's tag: org/repo:Q4_K_M. `revision` may be
 * NULL. Downloads what is missing, then writes the folder that holds the files, or the GGUF file. With `refreshes` it
 * follows the revision to its newest commit, even if an older one is cached. Call it before any thread but the log's
 * starts. */
bool hub_locate(const char *model, const char *revision, bool refreshes, char folder[PATH_MAX], struct error *error);

/* The same, but it downloads no weights and leaves the cache alone. A model that is not here whole goes into the folder
 * `scratch`, as outline.h says; an empty name is no folder. It is fit to be checked, and never to be loaded. */
bool hub_locate_outline(const char *model, const char *revision, const char *scratch, char folder[PATH_MAX],
                        struct error *error);
