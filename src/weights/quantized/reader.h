/* Reads the matrices of a quantized safetensors checkpoint, as a back end takes them. Nothing is rounded.
 *
 * A module's matrix is read whole, and kept while the next slices are of the same one. */
#pragma once

#include "weights/quantized/unpack.h"

struct reader_slot {
    struct held_matrix matrix;
    int32_t index; /* in its stack */
    bool has_data; /* a check reads only `group_of` */
    uint64_t hash;
    struct read_buffer buffer;
};

/* Set the first three members, and leave the rest zero. It must not move. */
struct quantized_reader {
    const struct stored_quantization *quantization;
    const struct checkpoint *checkpoint;
    bool *claimed; /* [checkpoint->tensors.count]: set for each tensor that is used */

    struct reader_slot slot[MATRIX_MAX_PARTS];
    struct picked_rows rows[MATRIX_MAX_PARTS];
    struct read_buffer widened[MATRIX_MAX_PARTS];
};

struct quantized_request {
    const struct stored_tensor *codes; /* from `module_find_codes` */
    const struct slice *slice;
    int32_t part;        /* of its matrix, whose parts are read in order */
    bool is_input_major; /* the slice's rows are the part's inputs */
    bool only_check;     /* the part gets no data, and no hash */
};

/* The part lasts until one of the same number or a lower one is read. It is float32 where it must be transposed. */
bool quantized_read(struct quantized_reader *reader, struct quantized_request request, struct host_tensor *part,
                    uint64_t *hash, struct error *error);

/* Claims what the methods store and we have no use for: scales for activations and the KV cache, and zero points and
 * biases that are all 0 where config.json has none. Call it when all weights are claimed. */
bool quantized_claim_unused(struct quantized_reader *reader, struct error *error);

/* Gives back the memory. The reader may be used again. */
void quantized_reader_empty(struct quantized_reader *reader);
