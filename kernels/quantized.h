/* How a reader hands a quantized matrix to a back end. Formats are many, but all come to this, for input i of a row:
 *
 *     weight = tensor_scale * scale[b] * factor[g] * (level(code[i]) - zero[g])  -  min[b] * min_factor[g]
 *
 * g is the input's *group*, and b its *block*, which is one group or several. What a format lacks is 1 or 0.
 *
 *                    codes     bits  zero  group  block  scales         also
 *     Q4_0           integers  4     8     32     32     float16
 *     Q4_1           integers  4     0     32     32     float16        mins, which are -m
 *     Q4_K           integers  4     0     32     256    float16        factors, mins
 *     Q6_K           integers  6     32    16     256    float16        factors
 *     Q8_0           integers  8     128   32     32     float16        a code is q + 128
 *     IQ4_XS         table     4           32     256    float16        factors
 *     GPTQ, AWQ      integers  4     0     128    128    float16        zeros, perhaps `group_of`
 *     MXFP4          table     4           32     32     E8M0           levels doubled, tensor_scale 0.5
 *     NVFP4          table     4           16     16     E4M3           levels doubled, tensor_scale 0.5 / global
 *     fp8            E4M3      8           128    128    float32        every row has its own copy of the scales
 *
 * The reader keeps its bytes as they are in the file, and a back end asks it for a few rows at a time. */
#pragma once

#include "kernels/backend.h"

enum code_type {
    CODES_INTEGER, /* level = code - `zero` */
    CODES_TABLE,   /* level = `levels`[code] */
    CODES_E4M3,    /* an FP8 number, never NaN */
};

enum scale_type { SCALES_FLOAT32, SCALES_FLOAT16, SCALES_BFLOAT16, SCALES_E4M3, SCALES_E8M0 };

struct quantized_form {
    enum code_type codes;
    int32_t bits; /* from 1 to 8; 4 with a table */
    int32_t zero; /* below 1 << bits */
    int8_t levels[16];
    int32_t group_inputs; /* at most the row's width, of which the last group may be what is left */
    int32_t block_groups; /* more than 1 only with factors */
    enum scale_type scales;
    bool has_factors; /* and, with mins, their factors too */
    bool has_zeros;   /* only integers, whose `zero` is then 0 */
    bool has_mins;    /* only integers without zeros */
};

enum { UNPACKED_ROWS = 16 };

/* Where a reader puts rows. Each array is dense, and is left alone if the form lacks it. */
struct unpacked_rows {
    uint8_t *codes;       /* [rows][n_inputs] */
    void *scales, *mins;  /* [rows][n_blocks], finite, as the bits of the form's `scales` */
    int8_t *factors;      /* [rows][n_groups] */
    uint8_t *min_factors; /* [rows][n_groups], below 128 */
    uint8_t *zeros;       /* [rows][n_groups] */
};

/* The first member of a reader's own state. A `host_tensor` points to it, and gives the shape. */
struct quantized_tensor {
    const char *type_name; /* for messages: "Q4_K" */
    struct quantized_form form;
    float tensor_scale;
    const int32_t *group_of; /* [n_inputs], each below n_groups; or NULL where neighbours make the groups */

    /* From 1 to UNPACKED_ROWS rows, from any first one. Several threads call it at once, and the time to load is
     * mostly spent here. `matrix_bytes` calls nothing, and does not read `group_of`. */
    void (*unpack)(const struct quantized_tensor *tensor, int32_t first_row, int32_t n_rows,
                   const struct unpacked_rows *to);
};

static inline int32_t scale_bytes(enum scale_type type)
{
    return type == SCALES_FLOAT32 ? 4 : type == SCALES_FLOAT16 || type == SCALES_BFLOAT16 ? 2 : 1;
}

static inline int32_t quantized_groups(const struct quantized_form *form, int32_t n_inputs)
{
    return divide_up(n_inputs, form->group_inputs);
}

static inline int32_t quantized_blocks(const struct quantized_form *form, int32_t n_inputs)
{
    return divide_up(quantized_groups(form, n_inputs), form->block_groups);
}

/* Lays UNPACKED_ROWS rows out in `memory`, unless that is NULL, and returns the bytes that they take. */
size_t unpacked_rows_place(struct unpacked_rows *rows, const struct quantized_form *form, int32_t n_inputs,
                           char *memory);

/* Element `index` of an array of this type, which need not be aligned. */
float scale_value(enum scale_type type, const void *scales, int64_t index);

/* The formula above, in plain C. Writes [n_outputs][n_inputs], and fails only for lack of memory. */
bool quantized_widen(const struct host_tensor *tensor, float *values, struct error *error);
