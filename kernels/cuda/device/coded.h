/* A quantized matrix on the device: the arrays of kernels/quantized.h, with the codes packed. Each part of the source
 * keeps its own type.
 *
 * A *unit* is 16 neighbouring codes of a row, which lie in one group. It is four *quads*, words with a code in each
 * byte:
 *
 *     4 bits   two words       quad 2j in the low nibbles of word j, and quad 2j + 1 in the high ones
 *     6 bits   also one word   bits 2q and 2q + 1 of each byte are the top bits of quad q
 *     8 bits   four words      the quads themselves */
#pragma once

#include "kernels/cuda/device/rows.h"

#ifdef __cplusplus
extern "C" {
#endif

#include "kernels/quantized.h"

enum { UNIT_CODES = 16, ROUNDED_GROUP = 32, TABLE_BIAS = 128 };

/* An array that the form lacks is NULL. */
struct coded_part {
    uint32_t *codes, *tops;                 /* [rows][n_units] */
    uint8_t *scales, *mins;                 /* [rows][n_blocks] */
    uint8_t *factors, *min_factors, *zeros; /* [rows][n_groups] */
    int32_t first_row, n_rows;
    int32_t n_units, n_groups, n_blocks;
    uint32_t per_group, per_block; /* 2^31 over the units of each, rounded up: to divide by multiplying */
    int32_t bits;
    enum code_type code_type;
    enum scale_type scale_type;
    int32_t zero;      /* the code of level 0, after any table */
    uint32_t table[4]; /* bytes: the levels plus TABLE_BIAS */
    float tensor_scale;

    /* As in kernels/cpu/strips.h. An integer product sums (code - centre) * input over a *run*: 32 inputs, or 16. */
    int32_t centre;
    bool has_halves;
    bool has_offsets; /* a weight is more than scale * (code - centre) */
};

struct coded_matrix {
    struct coded_part part[MATRIX_MAX_PARTS];
    int32_t n_parts;
    /* Where groups were scattered, the inputs are sorted by group: [n_inputs] each, or both NULL. */
    int32_t *input_at, *place_of;
};

/* Which product a matrix takes. */
enum weight_class {
    WEIGHTS_PLAIN,
    WEIGHTS_DECODED, /* codes, which are multiplied as floats */
    WEIGHTS_INTEGER, /* codes, wherever the CPU multiplies them in integers */
    WEIGHTS_NIBBLES, /* the same, where all have 4 bits, in whole runs of 32, and parts start at multiples of 4 */
};

/* A matrix or a vector, as kernels find it. A vector is one row. */
struct device_weight {
    struct rows rows;
    const struct coded_matrix *coded; /* or NULL; if not, `rows` has nothing */
    enum weight_class weight_class;
};

#ifdef __cplusplus
}
#endif
