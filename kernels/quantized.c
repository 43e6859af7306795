#include "kernels/quantized.h"

#include <stdlib.h>

#include "kernels/portable_math.h"

size_t unpacked_rows_place(struct unpacked_rows *rows, const struct quantized_form *form, int32_t n_inputs,
                           char *memory)
{
    enum { LINE = 64 };
    size_t codes = round_up((int64_t)UNPACKED_ROWS * n_inputs, LINE);
    size_t groups = round_up((int64_t)UNPACKED_ROWS * quantized_groups(form, n_inputs), LINE);
    size_t blocks =
        round_up((int64_t)UNPACKED_ROWS * quantized_blocks(form, n_inputs) * scale_bytes(form->scales), LINE);
    if (memory)
        *rows = (struct unpacked_rows){
            .codes = (uint8_t *)memory,
            .scales = memory + codes,
            .mins = memory + codes + blocks,
            .factors = (int8_t *)memory + codes + 2 * blocks,
            .min_factors = (uint8_t *)memory + codes + 2 * blocks + groups,
            .zeros = (uint8_t *)memory + codes + 2 * blocks + 2 * groups,
        };
    return codes + 2 * blocks + 3 * groups;
}

/* A finite float of a sign, `n_exponent` bits and `n_fraction` bits. */
static float small_float(uint32_t bits, int n_exponent, int n_fraction)
{
    int exponent = (int)(bits >> n_fraction) & ((1 << n_exponent) - 1), bias = (1 << (n_exponent - 1)) - 1;
    uint32_t significand = (bits & ((1u << n_fraction) - 1)) | (exponent ? 1u << n_fraction : 0);
    float size = (float)significand * float_from_bits((uint32_t)(127 + MAX(exponent, 1) - bias - n_fraction) << 23);
    return bits >> (n_exponent + n_fraction) ? -size : size;
}

float scale_value(enum scale_type type, const void *scales, int64_t index)
{
    uint32_t bits = 0;
    memcpy(&bits, (const char *)scales + index * scale_bytes(type), scale_bytes(type));
    switch (type) {
    case SCALES_FLOAT16:
        return small_float(bits, 5, 10);
    case SCALES_BFLOAT16:
        return float_from_bits(bits << 16);
    case SCALES_E4M3:
        return small_float(bits, 4, 3);
    case SCALES_E8M0:
        return bits ? float_from_bits(bits << 23) : 0x1p-127f;
    default:
        return float_from_bits(bits);
    }
}

static float level_of(const struct quantized_form *form, uint8_t code)
{
    if (form->codes == CODES_E4M3)
        return small_float(code, 4, 3);
    return (float)(form->codes == CODES_TABLE ? form->levels[code] : code - form->zero);
}

static void widen_row(const struct host_tensor *tensor, const struct unpacked_rows *rows, int64_t row, float *values)
{
    const struct quantized_tensor *quantized = tensor->quantized;
    const struct quantized_form *form = &quantized->form;
    int64_t first_group = row * quantized_groups(form, tensor->n_inputs);
    int64_t first_block = row * quantized_blocks(form, tensor->n_inputs);
    for (int32_t i = 0; i < tensor->n_inputs; i++) {
        int32_t in_row = quantized->group_of ? quantized->group_of[i] : i / form->group_inputs;
        int64_t group = first_group + in_row, block = first_block + in_row / form->block_groups;
        float scale = quantized->tensor_scale * scale_value(form->scales, rows->scales, block);
        float min = form->has_mins ? scale_value(form->scales, rows->mins, block) : 0.0f;
        if (form->has_factors) {
            scale *= (float)rows->factors[group];
            min *= form->has_mins ? (float)rows->min_factors[group] : 0.0f;
        }
        float zero = form->has_zeros ? (float)rows->zeros[group] : 0.0f;
        values[i] = scale * (level_of(form, rows->codes[row * tensor->n_inputs + i]) - zero) - min;
    }
}

bool quantized_widen(const struct host_tensor *tensor, float *values, struct error *error)
{
    const struct quantized_tensor *quantized = tensor->quantized;
    struct unpacked_rows rows;
    char *memory = malloc(unpacked_rows_place(NULL, &quantized->form, tensor->n_inputs, NULL));
    if (!memory)
        return fail_no_memory(error);
    unpacked_rows_place(&rows, &quantized->form, tensor->n_inputs, memory);
    for (int32_t first = 0; first < tensor->n_outputs; first += UNPACKED_ROWS) {
        int32_t n_rows = MIN(tensor->n_outputs - first, UNPACKED_ROWS);
        quantized->unpack(quantized, first, n_rows, &rows);
        for (int32_t row = 0; row < n_rows; row++, values += tensor->n_inputs)
            widen_row(tensor, &rows, row, values);
    }
    free(memory);
    return true;
}
