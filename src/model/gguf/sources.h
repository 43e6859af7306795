/* Where a GGUF file keeps each weight of a program, which undoes what llama.cpp's converter did to the tensors. */
#pragma once

#include "model/build/built.h"
#include "weights/gguf/open.h"

/* What stands in for `built->source`, in the checkpoint's arena. NULL if a layer lacks a tensor. */
const struct weight_source *gguf_find_sources(const struct built_model *built, const struct model_spec *spec,
                                              struct checkpoint *checkpoint, struct error *error);

/* Whether the program may do without the tensor: it went into the config, or is for further tokens or unused KV. */
bool gguf_may_skip(const struct model_spec *spec, const struct checkpoint *checkpoint, const char *name);
