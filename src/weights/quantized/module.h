/* The tensors that together hold one quantized matrix, or a stack of them. It is made from the headers alone.
 *
 * For N outputs, K inputs, G groups in a row and B blocks of rows, with a stack's size in front of each:
 *
 *                          codes                             scales              zeros
 *     compressed-tensors   weight_packed  I32 [N][K bits]    weight_scale [B][G] weight_zero_point  I32 [N bits][G]
 *                          weight_packed  U8  [N][K / 2]
 *                          weight         I8 or FP8 [N][K]                       weight_zero_point  I8  [B][G]
 *     fp8                  weight         FP8 [N][K]         weight_scale_inv or weight_scale [B][G]
 *     MXFP4                _blocks        U8  [N][G][16]     _scales [N][G]
 *     GPTQ                 qweight        I32 [K bits][N]    scales [G][N]       qzeros  I32 [G][N bits]
 *     AWQ                  qweight        I32 [K][N bits]    scales [G][N]       qzeros  I32 [G][N bits]
 *
 * "K bits" is a stream of K fields, lowest bits first, cut into 32-bit words. AWQ shuffles the fields of each word. */
#pragma once

#include "kernels/quantized.h"
#include "weights/checkpoint.h"
#include "weights/quantized/scheme.h"

enum role { ROLE_CODES, ROLE_SCALES, ROLE_ZEROS, ROLE_GROUP_OF, ROLE_GLOBAL_SCALE, ROLE_SHAPE, ROLE_COUNT };

enum packing {
    PACKING_ROWS,         /* each row is a stream */
    PACKING_SIGNED_BYTES, /* whatever the bits */
    PACKING_GPTQ,
    PACKING_AWQ,
};

struct module_shape {
    int32_t n_stacked; /* 0 for no stack */
    int32_t n_outputs, n_inputs;
};

struct quantized_module {
    const struct stored_tensor *tensor[ROLE_COUNT]; /* NULL for a role that it lacks */
    struct module_shape shape;
    enum packing packing;
    struct quantized_form form;
    int32_t block_outputs; /* rows that share their scales */
    int32_t n_blocks, n_groups;
};

/* The tensor that holds the codes of the float tensor `name`, or NULL if that is not stored quantized. */
const struct stored_tensor *module_find_codes(const struct stored_quantization *quantization,
                                              const struct checkpoint *checkpoint, const char *name);

/* Finds the codes' companions, and the scheme that they fit. A refusal names the tensor at fault. */
bool module_describe(const struct stored_quantization *quantization, const struct checkpoint *checkpoint,
                     const struct stored_tensor *codes, struct module_shape shape, struct quantized_module *module,
                     struct error *error);

/* As people call it, for messages. */
const char *module_type_name(const struct quantized_module *module);

static inline bool module_is_input_major(const struct quantized_module *module)
{
    return module->packing == PACKING_GPTQ || module->packing == PACKING_AWQ;
}

static inline bool has_type(const struct stored_tensor *tensor, const char *type_name)
{
    return strcmp(tensor->type_name, type_name) == 0;
}

static inline bool name_ends_with(const char *name, const char *ending)
{
    size_t length = strlen(name), ending_length = strlen(ending);
    return length >= ending_length && strcmp(name + length - ending_length, ending) == 0;
}
