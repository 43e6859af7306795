/* GGUF files as a checkpoint, and the choice between them and safetensors. */
#pragma once

#include "weights/checkpoint.h"
#include "weights/gguf/files.h"

/* The GGUF file that a model's location stands for, or an empty path. That is the location itself, or the one model in
 * a folder that has no safetensors weights. */
bool gguf_locate(const char *location, char path[PATH_MAX], struct error *error);

/* As `checkpoint_open`, for a folder or a GGUF file, which may be any part of a split one. */
bool checkpoint_open_any(const char *location, struct checkpoint *checkpoint, struct error *error);
