/* How a stored tensor that is not plain floats is read. Whoever lists a checkpoint's tensors gives it a `format`, and
 * the loader then goes through these in place of `slice_room` and `slice_read`. Its `dims` are those of the matrix that
 * it stands for, and the slice has been checked against them. */
#pragma once

#include "kernels/quantized.h"
#include "weights/slice.h"

enum { ROOM_ALIGNMENT = 64 };

struct tensor_format {
    /* Reads nothing: gives what `matrix_bytes` needs, or refuses a slice that the format cannot be cut into. */
    bool (*describe)(const struct slice *slice, const struct stored_tensor *tensor, struct quantized_tensor *described,
                     struct error *error);
    size_t (*room)(const struct slice *slice, const struct stored_tensor *tensor);
    /* The result and its bytes are in `room`, which has ROOM_ALIGNMENT. The hash covers all that decides the weights.
     * NULL on failure, which a scale that is not finite is. */
    const struct quantized_tensor *(*read)(const struct slice *slice, const struct stored_tensor *tensor, char *room,
                                           uint64_t *hash, struct error *error);
};
