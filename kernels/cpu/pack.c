/* Copies a checkpoint's tensors into panels, a square of 16 outputs and 16 inputs at a time. */
#include "kernels/cpu/ops.h"
#include "kernels/cpu/tile.h"

struct job {
    const struct matrix_source *source;
    const struct matrix *matrix;
};

/* Where one column of a panel comes from. */
struct column {
    const struct host_tensor *tensor; /* NULL for padding */
    int32_t output;
};

static int64_t element_bytes(enum dtype dtype)
{
    return dtype == DTYPE_FLOAT32 ? 4 : 2;
}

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
    return (const char *)tensor->data + index * element_bytes(tensor->dtype);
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
    int64_t stride = (by_output ? tensor->output_stride : tensor->input_stride) * element_bytes(tensor->dtype);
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
            memcpy(elements + i * element_bytes(dtype), element_at(column[lane], first_input + i),
                   element_bytes(dtype));
        square[lane] = widen(dtype, elements);
    }
    vec_transpose(square);
}

static void pack_half(const struct job *job, int32_t panel, int half)
{
    const struct matrix *matrix = job->matrix;
    struct column column[CHUNK];
    for (int lane = 0; lane < CHUNK; lane++)
        column[lane] = find_column(job->source, panel, half, lane);
    bool one_tensor = column[0].tensor && column[0].tensor == column[CHUNK - 1].tensor;

    enum format format = matrix->format;
    for (int32_t input = 0; input < matrix->n_inputs; input += CHUNK) {
        vec square[CHUNK];
        if (one_tensor && input + CHUNK <= matrix->n_inputs)
            load_square(square, column[0], input);
        else
            gather_square(square, column, input);
        char *unit = matrix_unit(matrix, panel, input / CHUNK) + half * unit_bytes(format);
        for (int i = 0; i < CHUNK; i += 2, unit += matrix->stripe_bytes)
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
    struct job job = {source, matrix};
    pool_for(pool, matrix->n_panels, pack_panel, &job);
}
