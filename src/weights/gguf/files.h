/* The files of a GGUF model: one, or the parts NAME-00001-of-00003.gguf and so on, whose first has the metadata. */
#pragma once

#include <limits.h>

#include "weights/gguf/header.h"

enum { GGUF_MAX_PARTS = 1 << 10 };

/* Whether it is a regular file that is named *.gguf, or starts as one does. */
bool gguf_is_file(const char *path);

/* Whether a file of this name is a whole model or its first part, and no helper such as an image projector. */
bool gguf_is_model_name(const char *name);
/* Of such a name, without its part numbers and ".gguf". */
size_t gguf_stem_length(const char *name);
/* How many parts the name says that there are, and the name of one of them, from 0. */
int32_t gguf_count_parts(const char *name);
void gguf_name_part(const char *name, int32_t part, char part_name[PATH_MAX]);

/* The one model among a folder's files, or an empty path if there is none. Several are an error. */
bool gguf_find_in_folder(const char *folder, char path[PATH_MAX], struct error *error);

/* Reads one file's header, into `arena`. */
bool gguf_read_header(const char *path, struct watched_file *file, struct arena *arena, struct gguf_header *header,
                      struct error *error);
