/* The types of a GGUF file's tensors, and the `tensor_format` of the quantized ones. */
#pragma once

#include "weights/tensor.h"

/* Fills in the type and the length in bytes, for a tensor that has its shape. Refuses other types by name. */
bool gguf_set_type(struct stored_tensor *tensor, uint32_t number, size_t n_elements, struct error *error);

/* Has an NVFP4 tensor multiplied by `scales`: one number, or one for each matrix of its stack. That is copied into
 * `arena`. */
bool gguf_attach_scales(struct stored_tensor *tensor, const struct stored_tensor *scales, struct arena *arena,
                        struct error *error);
