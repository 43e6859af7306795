/* The safetensors format, on bytes in memory. The bytes are not trusted. */
#pragma once

#include "base/arena.h"
#include "kernels/backend.h"

enum { TENSOR_MAX_RANK = 8 };

struct stored_tensor {
    const char *name;      /* free of control characters */
    const char *type_name; /* as the format spells it: "BF16" */
    bool loadable;         /* one of the three float types */
    enum dtype dtype;      /* only if loadable */
    int32_t rank;
    int64_t dims[TENSOR_MAX_RANK];
    struct str bytes; /* inside the file, row-major, perhaps unaligned */
};

struct tensor_list {
    struct stored_tensor *items;
    size_t count;
};

/* Checks that the tensors tile the file's data exactly, and lists them in file order. The list and the names belong to
 * `arena`. Reads only the header. */
bool safetensors_parse(struct str file, struct arena *arena, struct tensor_list *tensors, struct error *error);

/* Writes every element of a loadable tensor. */
void stored_tensor_to_floats(const struct stored_tensor *tensor, float *values);
