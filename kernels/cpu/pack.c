/* Copies a checkpoint's tensors into the panels of layout.h, a panel for each item of the pool.
 *
 * A checkpoint holds each output's inputs side by side, and a panel wants each input's outputs. So the unit of work is
 * a square of 16 outputs and 16 inputs: widened to float32, transposed in registers, and rounded to the matrix's
 * format. Squares that cross the end of a tensor are gathered an element at a time. From bfloat16 to bfloat16 nothing
 * need be widened, and a square is of pairs. */
#include <stdlib.h>

#include "kernels/cpu/ops.h"
#include "kernels/cpu/quantize.h"
#include "kernels/cpu/strips.h"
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

/* From -8 to 7. */
ALWAYS_INLINE vec nearest_int4(vec weight, vec inverse)
{
    vec level = vec_sub(round_product(weight, inverse), vec_set(INTEGER_ROUNDER));
    return vec_min(vec_max(level, vec_set(-8.0f)), vec_set(7.0f));
}

/* ggml's Q4_0 puts a group's largest weight at level -8. This rounds with it at several levels near that, fits a scale
 * to each rounding by least squares, and keeps the best, as a bfloat16 value. NaN if a weight is not finite. */
static vec choose_int4_scales(const vec weights[GROUP])
{
    static const float levels[] = {-8.0f, -8.8f, -8.4f, -7.6f, -7.2f, -6.8f, 7.0f};
    vec extreme = vec_set(LEAST_GROUP_SIZE), best = vec_set(NAN), best_gain = vec_set(-1.0f), share[GROUP];
    for (int i = 0; i < GROUP; i++)
        extreme = vec_select(vec_less(vec_abs(extreme), vec_abs(weights[i])), weights[i], extreme);
    vec inverse = vec_div(vec_set(1.0f), extreme);
    for (int i = 0; i < GROUP; i++)
        share[i] = vec_mul(weights[i], inverse);
    for (size_t trial = 0; trial < COUNT_OF(levels); trial++) {
        vec products = vec_set(0.0f), squares = vec_set(0x1p-20f); /* all levels may be 0 */
        for (int i = 0; i < GROUP; i++) {
            vec level = nearest_int4(share[i], vec_set(levels[trial]));
            products = vec_fma(level, share[i], products);
            squares = vec_fma(level, level, squares);
        }
        vec scale = vec_div(products, squares), gain = vec_mul(scale, products);
        vmask better = vec_less(best_gain, gain);
        best = vec_select(better, scale, best);
        best_gain = vec_select(better, gain, best_gain);
    }
    return vec_from_bits(ivec_shift_left(vec_to_bfloat16(vec_mul(best, extreme)), 16));
}

static void quantize_strip(struct strip strip, const struct column column[CHUNK])
{
    memset(strip_header(strip, strip.part->n_pieces - 1), 0, strip.part->header_bytes);
    for (int32_t group = 0; group < strip.part->n_groups; group++) {
        vec weights[GROUP];
        read_square(weights, column, group * GROUP);
        read_square(weights + CHUNK, column, group * GROUP + CHUNK);
        vec scale = choose_int4_scales(weights), zero = vec_set(0.0f);
        vec inverse = vec_select(vec_less(zero, vec_abs(scale)), vec_div(vec_set(1.0f), scale), zero);
        for (int line = 0; line < 4; line++) {
            ivec words = ivec_set(0);
            UNROLL
            for (int i = 0; i < 8; i++) {
                ivec code = vec_truncate(vec_add(nearest_int4(weights[8 * line + i], inverse), vec_set(8.0f)));
                words = ivec_or(words, ivec_shift_left(code, i % 4 * 8 + i / 4 * 4));
            }
            ivec_store(strip_group(strip, group) + line * strip.part->stripe_bytes, words);
        }
        ivec_store_halves(strip_header(strip, group / PIECE_GROUPS) + group % PIECE_GROUPS * sizeof(uint16_t[CHUNK]),
                          ivec_shift_right(vec_to_bits(scale), 16));
    }
}

static void widen_half(const struct matrix *matrix, const struct column column[CHUNK], int32_t panel, int half)
{
    for (int32_t input = 0; input < matrix->n_inputs; input += CHUNK) {
        vec square[CHUNK];
        read_square(square, column, input);
        char *unit = matrix_unit(matrix, panel, input / CHUNK) + half * unit_bytes(FORMAT_FLOAT32);
        for (int i = 0; i < CHUNK; i += 2, unit += matrix->pair_stride)
            unit_store(FORMAT_FLOAT32, unit, square[i], square[i + 1]);
    }
}

/* vec_flush_tiny of both halves of each word. */
ALWAYS_INLINE ivec flush_pairs(ivec pairs)
{
    uint32_t least = float_to_bits(LEAST_FACTOR) >> 16;
    ivec stays = ivec_add(ivec_and(pairs, ivec_set(0x7fff7fff)), ivec_set((0x8000 - least) * 0x10001));
    stays = ivec_and(stays, ivec_set(0x80008000));
    return ivec_and(pairs, ivec_or(stays, ivec_sub(stays, ivec_shift_right(stays, 15))));
}

/* The bfloat16 units of two chunks, as bits. Inputs past the matrix's last are 0. */
static void read_units(vec unit[CHUNK], const struct column column[CHUNK], int32_t first_input, bool flushes)
{
    const struct host_tensor *tensor = column[0].tensor;
    if (tensor && tensor == column[CHUNK - 1].tensor && first_input + 2 * CHUNK <= tensor->n_inputs &&
        tensor->dtype == DTYPE_BFLOAT16 && tensor->input_stride == 1) {
        int64_t stride = tensor->output_stride * dtype_bytes(DTYPE_BFLOAT16);
        const char *from = element_at(column[0], first_input);
        for (int i = 0; i < CHUNK; i++) {
            __builtin_prefetch(from + (2 * CHUNK + i) * stride, 0, 2);
            unit[i] = vec_from_bits(flushes ? flush_pairs(ivec_load(from + i * stride)) : ivec_load(from + i * stride));
        }
        vec_transpose(unit);
        return;
    }
    for (int chunk = 0; chunk < 2; chunk++) {
        vec square[CHUNK];
        read_square(square, column, first_input + chunk * CHUNK);
        for (int i = 0; i < CHUNK; i += 2) {
            ivec pairs = ivec_or(vec_to_bfloat16(square[i]), ivec_shift_left(vec_to_bfloat16(square[i + 1]), 16));
            unit[chunk * CHUNK_PAIRS + i / 2] = vec_from_bits(flushes ? flush_pairs(pairs) : pairs);
        }
    }
}

/* `notes` is NULL unless the matrix is packed. */
static void store_chunk(const struct matrix *matrix, int32_t panel, int32_t chunk, vec unit[2][CHUNK],
                        struct buffer *notes)
{
    uint16_t plain[PLAIN_CHUNK_BYTES / 2];
    char *to = notes ? (char *)plain : matrix_unit(matrix, panel, chunk);
    for (int pair = 0; pair < CHUNK_PAIRS; pair++, to += notes ? PLAIN_PAIR_BYTES : matrix->pair_stride)
        for (int half = 0; half < 2; half++)
            ivec_store(to + half * CACHE_LINE, vec_to_bits(unit[half][chunk % 2 * CHUNK_PAIRS + pair]));
    if (notes)
        VARIANT(squeeze)(plain, matrix, panel, chunk, notes);
}

static void narrow_panel(const struct matrix *matrix, struct column column[2][CHUNK], int32_t panel,
                         struct buffer *notes)
{
    vec unit[2][CHUNK];
    for (int32_t chunk = 0; chunk < matrix_chunks(matrix); chunk++) {
        for (int half = 0; chunk % 2 == 0 && half < 2; half++)
            read_units(unit[half], column[half], chunk * CHUNK, matrix->kernel->round_tile != NULL);
        store_chunk(matrix, panel, chunk, unit, notes);
    }
}

static void squeeze_panel(const struct matrix *matrix, struct column column[2][CHUNK], int32_t panel)
{
    struct buffer notes = {0};
    if (!buffer_reserve(&notes, words_of_bases(matrix) * sizeof(uint32_t)))
        return;
    notes.length = words_of_bases(matrix) * sizeof(uint32_t);
    narrow_panel(matrix, column, panel, &notes);
    buffer_append(&notes, &(uint32_t){NO_MORE_EXCEPTIONS}, sizeof(uint32_t));
    if (!notes.failed &&
        notes.length < (size_t)matrix_chunks(matrix) * CHUNK_PAIRS * (PLAIN_PAIR_BYTES - PACKED_PAIR_BYTES))
        matrix->notes[panel] = (uint32_t *)notes.data;
    else
        buffer_free(&notes);
}

static void pack_panel(void *context, int32_t panel, int32_t thread)
{
    (void)thread;
    const struct packing *packing = context;
    const struct matrix *matrix = packing->matrix;
    struct column column[2][CHUNK];
    for (int i = 0; i < PANEL_COLUMNS; i++)
        column[i / CHUNK][i % CHUNK] = find_column(packing->source, panel, i / CHUNK, i % CHUNK);
    if (matrix->strips)
        for (int half = 0; half < 2 && column[half][0].tensor; half++)
            quantize_strip(strip_at(matrix, panel, half), column[half]);
    else if (matrix->notes)
        squeeze_panel(matrix, column, panel);
    else if (matrix->format == FORMAT_BFLOAT16)
        narrow_panel(matrix, column, panel, NULL);
    else
        for (int half = 0; half < 2; half++)
            (matrix->format == FORMAT_INT8 ? quantize_half : widen_half)(matrix, column[half], panel, half);
}

void VARIANT(pack)(struct pool *pool, const struct matrix_source *source, const struct matrix *matrix)
{
    struct packing packing = {source, matrix};
    pool_for(pool, matrix->n_panels, pack_panel, &packing);
}
