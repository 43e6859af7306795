#include "tests/kernels/forward/random_quantized.h"

#include <math.h>

#define FP4_LEVELS 0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12
#define WIDE_LEVELS -128, -101, -80, -61, -47, -33, -20, -9, 2, 14, 27, 41, 56, 72, 95, 127

enum { WHOLE_ROW = INT32_MAX };

/* A form's fields are codes, bits, zero, and then group_inputs, block_groups and scales. */
#define INTEGERS(bits, zero, ...) CODES_INTEGER, bits, zero, .group_inputs = __VA_ARGS__

const struct quantized_type quantized_types[] = {
    {"Q4_0", 4.5, .form = {INTEGERS(4, 8, 32, 1, SCALES_FLOAT16)}},
    {"Q4_K", 4.5, .form = {INTEGERS(4, 0, 32, 8, SCALES_FLOAT16), .has_factors = true, .has_mins = true}},
    {"Q6_K", 6.5625, .form = {INTEGERS(6, 32, 16, 16, SCALES_FLOAT16), .has_factors = true}},
    {"Q8_0", 8.5, .form = {INTEGERS(8, 128, 32, 1, SCALES_FLOAT16)}},
    {"Q5_0", 5.5, .form = {INTEGERS(5, 16, 32, 1, SCALES_FLOAT16)}},
    {"fp8", 8, .form = {CODES_E4M3, 8, .group_inputs = 128, 1, SCALES_FLOAT32}},
    {"MXFP4", 4.25, .form = {CODES_TABLE, 4, .levels = {FP4_LEVELS}, 32, 1, SCALES_E8M0}},
    {"NVFP4", 4.5, .form = {CODES_TABLE, 4, .levels = {FP4_LEVELS}, 16, 1, SCALES_E4M3}},
    {"IQ4_XS", 4.25, .form = {CODES_TABLE, 4, .levels = {WIDE_LEVELS}, 32, 8, SCALES_FLOAT16, .has_factors = true}},
    {"AWQ", 4.156, .form = {INTEGERS(4, 0, 128, 1, SCALES_FLOAT16), .has_zeros = true}},
    {"GPTQ", 4.312, .form = {INTEGERS(4, 0, 64, 1, SCALES_FLOAT16), .has_zeros = true}, .is_scattered = true},
    {"Q4_1", 5, .form = {INTEGERS(4, 0, 32, 1, SCALES_FLOAT16), .has_mins = true}},
    {"Q5_K", 5.5, .form = {INTEGERS(5, 0, 32, 8, SCALES_FLOAT16), .has_factors = true, .has_mins = true}},
    {"Q3_K", 0, .form = {INTEGERS(3, 4, 16, 16, SCALES_FLOAT16), .has_factors = true}},
    {"Q2_K", 0, .form = {INTEGERS(2, 0, 16, 16, SCALES_FLOAT16), .has_factors = true, .has_mins = true}},
    {"int4 by 96", 0, .form = {INTEGERS(4, 8, 96, 1, SCALES_BFLOAT16)}},
    {"int6 with zeros", 0, .form = {INTEGERS(6, 0, 32, 1, SCALES_BFLOAT16), .has_zeros = true}},
    {"int8 by 16", 0, .form = {INTEGERS(8, 0, 16, 1, SCALES_BFLOAT16), .has_zeros = true}},
    {"int8 by row", 8, .form = {INTEGERS(8, 128, WHOLE_ROW, 1, SCALES_FLOAT32)}},
    {"fp8 by row", 8, .form = {CODES_E4M3, 8, .group_inputs = WHOLE_ROW, 1, SCALES_BFLOAT16}},
    {"int4 by 24", 0, .form = {INTEGERS(4, 8, 24, 1, SCALES_FLOAT16)}},
};

const int n_quantized_types = COUNT_OF(quantized_types);

const struct quantized_type *quantized_type_named(const char *name)
{
    for (int i = 0; i < n_quantized_types; i++)
        if (strcmp(quantized_types[i].name, name) == 0)
            return &quantized_types[i];
    return NULL;
}

struct random_tensor {
    struct quantized_tensor public;
    struct unpacked_rows all;
    int64_t n_inputs, n_groups, n_blocks;
};

static void copy_rows(void *to, const void *from, int64_t row_bytes, int32_t first_row, int32_t n_rows)
{
    if (from)
        memcpy(to, (const char *)from + first_row * row_bytes, n_rows * row_bytes);
}

static void unpack(const struct quantized_tensor *public, int32_t first_row, int32_t n_rows,
                   const struct unpacked_rows *to)
{
    const struct random_tensor *tensor = (const struct random_tensor *)public;
    int64_t scales = tensor->n_blocks * scale_bytes(public->form.scales);
    copy_rows(to->codes, tensor->all.codes, tensor->n_inputs, first_row, n_rows);
    copy_rows(to->scales, tensor->all.scales, scales, first_row, n_rows);
    copy_rows(to->mins, tensor->all.mins, scales, first_row, n_rows);
    copy_rows(to->factors, tensor->all.factors, tensor->n_groups, first_row, n_rows);
    copy_rows(to->min_factors, tensor->all.min_factors, tensor->n_groups, first_row, n_rows);
    copy_rows(to->zeros, tensor->all.zeros, tensor->n_groups, first_row, n_rows);
}

struct float_layout {
    int n_exponent, n_fraction;
    int least_exponent; /* stored, of the four that scales have here: 0 brings in subnormal ones */
    float typical;
};

static const struct float_layout float_layouts[] = {
    [SCALES_FLOAT32] = {8, 23, 125, 1}, [SCALES_FLOAT16] = {5, 10, 0, 0x1p-13f}, [SCALES_BFLOAT16] = {8, 7, 125, 1},
    [SCALES_E4M3] = {4, 3, 0, 0x1p-5f}, [SCALES_E8M0] = {8, 0, 125, 1},
};

static double float_at(enum scale_type type, const void *array, int64_t index)
{
    struct float_layout layout = float_layouts[type];
    uint32_t bits = 0;
    memcpy(&bits, (const char *)array + index * scale_bytes(type), scale_bytes(type));
    int exponent = (int)(bits >> layout.n_fraction) % (1 << layout.n_exponent),
        bias = (1 << (layout.n_exponent - 1)) - 1;
    double fraction = ldexp(bits % (1u << layout.n_fraction), -layout.n_fraction);
    double size = exponent ? ldexp(1 + fraction, exponent - bias) : ldexp(fraction, 1 - bias);
    return bits >> (layout.n_exponent + layout.n_fraction) ? -size : size;
}

static void *random_scales(struct rig *rig, enum scale_type type, int64_t count)
{
    struct float_layout layout = float_layouts[type];
    char *scales = rig_alloc(rig, count, scale_bytes(type));
    for (int64_t i = 0; i < count; i++) {
        uint32_t bits =
            ((uint32_t)layout.least_exponent << layout.n_fraction) + random_below(&rig->random, 4 << layout.n_fraction);
        bits |= (uint32_t)random_below(&rig->random, 2) << (layout.n_exponent + layout.n_fraction);
        memcpy(scales + i * scale_bytes(type), &bits, scale_bytes(type));
    }
    return scales;
}

/* One run of 32 in eight is all 0, and one is all the largest: that is where sums would overflow. */
static uint8_t *random_bytes(struct rig *rig, int64_t count, int bits)
{
    uint8_t *bytes = rig_alloc(rig, count, 1);
    for (int64_t i = 0, kind = 0; i < count; i++) {
        kind = i % 32 ? kind : random_below(&rig->random, 8);
        bytes[i] = kind == 0 ? 0 : kind == 1 ? (1 << bits) - 1 : random_below(&rig->random, 1 << bits);
    }
    return bytes;
}

static float weight_at(const struct random_tensor *tensor, int64_t row, int32_t input)
{
    const struct quantized_form *form = &tensor->public.form;
    const struct unpacked_rows *all = &tensor->all;
    int32_t in_row = tensor->public.group_of ? tensor->public.group_of[input] : input / form->group_inputs;
    int64_t group = row * tensor->n_groups + in_row, block = row * tensor->n_blocks + in_row / form->block_groups;
    uint8_t code = all->codes[row * tensor->n_inputs + input];
    double level = code - (all->zeros ? all->zeros[group] : form->zero);
    if (form->codes != CODES_INTEGER)
        level = form->codes == CODES_TABLE ? form->levels[code] : float_at(SCALES_E4M3, &code, 0);
    double scale = tensor->public.tensor_scale * float_at(form->scales, all->scales, block);
    double min = all->mins ? float_at(form->scales, all->mins, block) : 0;
    return (float)(scale * (all->factors ? all->factors[group] : 1) * level -
                   min * (all->min_factors ? all->min_factors[group] : 1));
}

/* A power of two, so that every weight is rounded only once, which keeps outputs about as large as inputs. */
static float choose_tensor_scale(const struct quantized_form *form, int32_t n_inputs)
{
    float level = form->codes == CODES_INTEGER                   ? (float)(1 << form->bits) / 2
                  : form->levels[0] || form->codes == CODES_E4M3 ? 128
                                                                 : 8;
    return ldexpf(1, -ilogbf(level * float_layouts[form->scales].typical * (form->has_factors ? 64 : 1) *
                             sqrtf((float)n_inputs)));
}

struct host_tensor random_quantized(struct rig *rig, const struct quantized_type *type, int32_t n_outputs,
                                    int32_t n_inputs, float *values)
{
    struct quantized_form form = type->form;
    form.group_inputs = MIN(form.group_inputs, n_inputs);
    struct random_tensor *tensor = rig_alloc(rig, 1, sizeof *tensor);
    *tensor = (struct random_tensor){
        .public = {type->name, form, choose_tensor_scale(&form, n_inputs), .unpack = unpack},
        .n_inputs = n_inputs,
        .n_groups = quantized_groups(&form, n_inputs),
        .n_blocks = quantized_blocks(&form, n_inputs),
    };
    int64_t n_groups = n_outputs * tensor->n_groups, n_blocks = n_outputs * tensor->n_blocks;
    struct unpacked_rows *all = &tensor->all;
    all->codes = random_bytes(rig, (int64_t)n_outputs * n_inputs, form.bits);
    all->scales = random_scales(rig, form.scales, n_blocks);
    all->mins = form.has_mins ? random_scales(rig, form.scales, n_blocks) : NULL;
    all->factors = form.has_factors ? (int8_t *)random_bytes(rig, n_groups, 8) : NULL;
    all->min_factors = form.has_factors && form.has_mins ? random_bytes(rig, n_groups, 7) : NULL;
    all->zeros = form.has_zeros ? random_bytes(rig, n_groups, form.bits) : NULL;
    for (int64_t i = 0; form.codes == CODES_E4M3 && i < (int64_t)n_outputs * n_inputs; i++)
        all->codes[i] -= all->codes[i] % 128 == 127; /* no NaN */
    if (type->is_scattered) {
        uint64_t random = rig->random;
        rig->random = n_inputs;
        int32_t *group_of = rig_shuffled(rig, n_inputs);
        rig->random = random;
        for (int32_t i = 0; i < n_inputs; i++)
            group_of[i] /= form.group_inputs;
        tensor->public.group_of = group_of;
    }
    for (int64_t i = 0; values && i < (int64_t)n_outputs * n_inputs; i++)
        values[i] = weight_at(tensor, i / n_inputs, (int32_t)(i % n_inputs));
    return (struct host_tensor){.n_outputs = n_outputs, .n_inputs = n_inputs, .quantized = &tensor->public};
}

int64_t rig_load_quantized(struct rig *rig, int32_t weight, const struct quantized_type *type)
{
    struct weight_shape shape = rig->program.weight[weight];
    if (shape.n_inputs == 0)
        return 0;
    struct matrix_source source = {.gated = rig_is_gated(rig, weight)};
    source.n_parts = source.gated ? 2 : 1;
    int32_t n_outputs = shape.n_outputs / source.n_parts;
    float *values = rig->interpreter ? rig_alloc(rig, (size_t)shape.n_outputs * shape.n_inputs, sizeof *values) : NULL;
    for (int32_t i = 0; i < source.n_parts; i++)
        source.part[i] = random_quantized(rig, type, n_outputs, shape.n_inputs,
                                          values ? values + (int64_t)i * n_outputs * shape.n_inputs : NULL);
    rig_load_from(rig, weight, values, &source);
    return rig->backend->ops->matrix_bytes(rig->backend, &source);
}
