/* A tensor in a weight file of any format, and the one way to read it. Files are never mapped: one that shrinks under a
 * mapping kills the process. */
#pragma once

#include "kernels/backend.h"
#include "weights/watched_file.h"

enum { TENSOR_MAX_RANK = 8 };

struct extent {
    size_t offset, length;
};

struct stored_tensor {
    const char *name;      /* free of control characters */
    const char *type_name; /* as the format spells it: "BF16" */
    bool loadable;         /* one of the three float types */
    enum dtype dtype;      /* only if loadable */
    int32_t rank;
    int64_t dims[TENSOR_MAX_RANK];
    const struct watched_file *file;
    struct extent bytes; /* in the file, row-major */

    const struct tensor_format *format; /* format.h, for a quantized tensor that we read; otherwise NULL */
    const void *details;                /* the format's own */
    const char *shaped_by;              /* for messages: what states its shape, or NULL for config.json */
};

struct tensor_list {
    struct stored_tensor *items;
    size_t count;
};

/* Copies `part` of the tensor, counted from its first byte and made of whole elements, and gives a hash of those bytes.
 * A loadable tensor is refused if they hold a NaN or an infinity. A long read uses several threads. */
bool stored_tensor_read(const struct stored_tensor *tensor, struct extent part, void *bytes, uint64_t *hash,
                        struct error *error);

/* `bytes` need not be aligned. */
void widen_to_floats(enum dtype dtype, struct str bytes, float *values);

/* Room to read tensors into, used again and again so that its pages are faulted in once. A zeroed one is empty. */
struct read_buffer {
    char *data;
    size_t size;
};

/* Makes it at least this large. The contents are lost. */
bool read_buffer_reserve(struct read_buffer *buffer, size_t size, struct error *error);
/* Gives the memory back to the system, and leaves it empty. */
void read_buffer_free(struct read_buffer *buffer);
