/* Copies a checkpoint's tensors into the panels of layout.h, a panel for each item of the pool.
 *
 * A checkpoint holds each output's inputs side by side, and a panel wants each input's outputs. So the unit of work is
 * a square of 16 outputs and 16 inputs: widened to float32, transposed in registers, and rounded to the matrix's
 * format. Squares that cross the end of a tensor are gathered an element at a time. */
#include "kernels/cpu/ops.h"
#include "kernels/cpu/quantize.h"
#include "kernels/cpu/tile.h"

enum { SCALES_TRIED = 4 };

struct packing {
    const struct matrix_source *source;
    const struct matrix *matrix;
};

/* Where one column of a panel comes from. */
struct column {
    const struct host_tensor *tensor; /* NULL for padding */
    int32_t output;
};

ALWAYS_INLINE vec widen_float16(ivec halves)
{
    ivec size = ivec_and(halves, ivec_set(0x7fff)), shifted = ivec_shift_left(size, 13);
    vec normal = vec_from_bits(ivec_add(shifted, ivec_set((127 - 15) << 23)));
    vec subnormal = vec_mul(vec_from_signed(size), vec_set(0x1p-24f));
    vec not_finite = vec_from_bits(ivec_or(shifted, ivec_set(0x7f800000)));
    vec value = vec_select(ivec_less_signed(size, ivec_set(0x7c00)), normal, not_finite);
    value = vec_select(ivec_less_signed(size, ivec_set(0x400)), subnormal, value);
    return vec_from_bits(ivec_or(vec_to_bits(value), ivec_shift_left(ivec_xor(halves, size), 16)));
}

ALWAYS_INLINE vec widen(enum dtype dtype, const void *from)
{
    if (dtype == DTYPE_FLOAT32)
        return vec_from_bits(ivec_load(from));
    ivec halves = ivec_load_halves(from);
    return dtype == DTYPE_BFLOAT16 ? vec_from_bits(ivec_shift_left(halves, 16)) : widen_float16(halves);
}

static const char *element_at(struct column column, int32_t input)
{
    const struct host_tensor *tensor = column.tensor;
    int64_t index = column.output * tensor->output_stride + input * tensor->input_stride;
    return (const char *)tensor->data + index * dtype_bytes(tensor->dtype);
}

static struct column find_column(const struct matrix_source *source, int32_t panel, int half, int lane)
{
    int32_t part = source->gated ? half : 0, end = source->gated ? half + 1 : source->n_parts;
    int32_t output = (source->gated ? panel : 2 * panel + half) * CHUNK + lane;
    for (; part < end; output -= source->part[part++].n_outputs)
        if (output < source->part[part].n_outputs)
            return (struct column){&source->part[part], output};
    return (struct column){NULL, 0};
}

/* square[i] becomes the 16 columns at input `first_input + i`. All of it must lie inside one tensor. */
ALWAYS_INLINE void load_square(vec square[CHUNK], struct column first, int32_t first_input)
{
    const struct host_tensor *tensor = first.tensor;
    bool by_output = tensor->input_stride == 1;
    int64_t stride = (by_output ? tensor->output_stride : tensor->input_stride) * dtype_bytes(tensor->dtype);
    const char *from = element_at(first, first_input);
    for (int i = 0; i < CHUNK; i++) {
        __builtin_prefetch(from + (by_output ? CHUNK + i : 2 * CHUNK + i) * stride, 0, 2);
        square[i] = widen(tensor->dtype, from + i * stride);
    }
    if (by_output)
        vec_transpose(square);
}

/* The same for a square on an edge. */
static void gather_square(vec square[CHUNK], const struct column column[CHUNK], int32_t first_input)
{
    for (int lane = 0; lane < CHUNK; lane++) {
        const struct host_tensor *tensor = column[lane].tensor;
        char elements[CHUNK * sizeof(float)] = {0};
        enum dtype dtype = tensor ? tensor->dtype : DTYPE_FLOAT32;
        for (int i = 0; tensor && i < MIN(CHUNK, tensor->n_inputs - first_input); i++)
            memcpy(elements + i * dtype_bytes(dtype), element_at(column[lane], first_input + i), dtype_bytes(dtype));
        square[lane] = widen(dtype, elements);
    }
    vec_transpose(square);
}

/* Inputs past the matrix's last are 0. */
static void read_square(vec square[CHUNK], const struct column column[CHUNK], int32_t first_input)
{
    const struct host_tensor *tensor = column[0].tensor;
    if (tensor && tensor == column[CHUNK - 1].tensor && first_input + CHUNK <= tensor->n_inputs)
        load_square(square, column[0], first_input);
    else
        gather_square(square, column, first_input);
}

/* The squared error of rounding each column to multiples of its scale, in units of `least`, which keeps it in range. */
static vec rounding_error(const vec weights[GROUP], vec scale, vec least)
{
    vec inverse = vec_div(vec_set(1.0f), scale), sum = vec_set(0.0f), ratio = vec_div(scale, least);
    for (int i = 0; i < GROUP; i++) {
        vec minus_nearest = vec_sub(vec_set(INTEGER_ROUNDER), round_product(weights[i], inverse));
        vec error = vec_fma(weights[i], inverse, minus_nearest);
        sum = vec_fma(error, error, sum);
    }
    return vec_mul(sum, vec_mul(ratio, ratio));
}

/* For each column, the best of the first few bfloat16 values that clip no weight; NaN if a weight is not finite. */
static vec choose_scales(const vec weights[GROUP])
{
    vec largest = vec_set(LEAST_GROUP_SIZE);
    for (int i = 0; i < GROUP; i++)
        largest = vec_max(vec_abs(weights[i]), largest);
    ivec bits = vec_to_bits(vec_div(largest, vec_set(INT8_MAX)));
    bits = ivec_and(ivec_add(bits, ivec_set(0xffff)), ivec_set(0xffff0000));
    vec least = vec_from_bits(bits), best = vec_set(NAN), best_error = vec_set(INFINITY);
    for (int i = 0; i < SCALES_TRIED; i++, bits = ivec_add(bits, ivec_set(0x10000))) {
        vec error = rounding_error(weights, vec_from_bits(bits), least);
        vmask better = vec_less(error, best_error);
        best = vec_select(better, vec_from_bits(bits), best);
        best_error = vec_select(better, error, best_error);
    }
    return best;
}

static void quantize_half(const struct matrix *matrix, const struct column column[CHUNK], int32_t panel, int half)
{
    for (int32_t group = 0; group < matrix_chunks(matrix); group++) {
        vec weights[GROUP];
        read_square(weights, column, group * GROUP);
        read_square(weights + CHUNK, column, group * GROUP + CHUNK);
        vec scale = choose_scales(weights), inverse = vec_div(vec_set(1.0f), scale);
        char *unit = matrix_unit(matrix, panel, group) + half * CACHE_LINE;
        for (int i = 0; i < CHUNK; i += 2, unit += matrix->pair_stride) {
            ivec words = ivec_set(0);
            for (int place = 0; place < 4; place++)
                words =
                    ivec_or(words, byte_at(round_product(weights[i + place % 2 * CHUNK + place / 2], inverse), place));
            ivec_store(unit, words);
        }
        char *scales = matrix_scales(matrix, panel, group);
        unit_store(FORMAT_BFLOAT16, scales, half ? unit_load(FORMAT_BFLOAT16, scales, 0) : scale, scale);
    }
}

static void pack_half(const struct packing *packing, int32_t panel, int half)
{
    const struct matrix *matrix = packing->matrix;
    struct column column[CHUNK];
    for (int lane = 0; lane < CHUNK; lane++)
        column[lane] = find_column(packing->source, panel, half, lane);

    enum format format = matrix->format;
    if (format == FORMAT_INT8) {
        quantize_half(matrix, column, panel, half);
        return;
    }
    for (int32_t input = 0; input < matrix->n_inputs; input += CHUNK) {
        vec square[CHUNK];
        read_square(square, column, input);
        for (int i = 0; matrix->kernel->round_tile && i < CHUNK; i++)
            square[i] = vec_flush_tiny(square[i]);
        char *unit = matrix_unit(matrix, panel, input / CHUNK) + half * unit_bytes(format);
        for (int i = 0; i < CHUNK; i += 2, unit += matrix->pair_stride)
            unit_store(format, unit, square[i], square[i + 1]);
    }
}

static void pack_panel(void *context, int32_t panel, int32_t thread)
{
    (void)thread;
    pack_half(context, panel, 0);
    pack_half(context, panel, 1);
}

void VARIANT(pack)(struct pool *pool, const struct matrix_source *source, const struct matrix *matrix)
{
    struct packing packing = {source, matrix};
    pool_for(pool, matrix->n_panels, pack_panel, &packing);
}
