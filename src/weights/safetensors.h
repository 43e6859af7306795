/* The header of a safetensors file, from bytes in memory. The bytes are not trusted. */
#pragma once

#include "weights/tensor.h"

/* Where the tensors' data begins. `start` holds the file's first 8 bytes or more, or all that it has. */
bool safetensors_find_data(struct str start, size_t file_size, size_t *data_offset, struct error *error);

/* `start` reaches at least to the data. Checks that the tensors tile the data exactly, and lists them in file order,
 * without their `file`. The list and the names belong to `arena`. */
bool safetensors_parse(struct str start, size_t file_size, struct arena *arena, struct tensor_list *tensors,
                       struct error *error);
