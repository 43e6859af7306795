/* ggml's quantized types. Each stores a row as blocks of a fixed size, which hold their own scales. */
#pragma once

#include "kernels/quantized.h"

enum { GGML_MAX_BLOCK = 256, GGML_LEAST_GROUP = 16 };

/* The codes and factors of neighbouring blocks, as in `unpacked_rows`. A type without factors leaves those alone. */
typedef void unpack_blocks_fn(const uint8_t *blocks, int32_t count, uint8_t *codes, int8_t *factors,
                              uint8_t *min_factors);

struct block_layout {
    const char *name;
    uint32_t number; /* of the type, in a file */
    int32_t n_inputs, n_bytes;
    struct quantized_form form;
    int32_t scales_at, min_at; /* in bytes. Only NVFP4 has more than one scale */
    bool adds_min;             /* where the form subtracts it */
    unpack_blocks_fn *unpack;
};

/* A NULL name ends it. */
extern const struct block_layout block_layouts[];
