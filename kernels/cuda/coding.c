/* A coded matrix is one piece of memory: its `coded_matrix`, any order of its inputs, and then each part's arrays. The
 * host packs stored codes into an image of all that. Floats are rounded by a kernel, which writes the arrays itself. */
#include "kernels/cuda/coding.h"

#include <stdlib.h>

#include "kernels/cuda/convert.h"

enum { ALIGNMENT = 32 };

static bool is_stored_coded(const struct matrix_source *source)
{
    for (int32_t i = 0; i < source->n_parts; i++)
        if (source->part[i].quantized)
            return true;
    return false;
}

/* The CPU keeps no codes of a matrix with such a part. */
static bool is_ragged(const struct matrix_source *source, int32_t index)
{
    return !source->gated && index + 1 < source->n_parts && source->part[index].n_outputs % UNIT_CODES != 0;
}

/* Whether no unit has codes of two groups. Inputs are sorted only where the CPU sorts them, since that orders a sum. */
static bool fits_units(const struct matrix_source *source, int32_t index)
{
    const struct host_tensor *tensor = &source->part[index];
    if (!tensor->quantized)
        return false;
    int32_t group = tensor->quantized->form.group_inputs;
    return (group % UNIT_CODES == 0 || group >= tensor->n_inputs) &&
           !(tensor->quantized->group_of && is_ragged(source, index));
}

/* What --quantization rounds to. As on the CPU, the tables of tokens keep 8 bits. */
static struct quantized_tensor rounded_type(const struct backend_config *config, const struct matrix_source *source)
{
    int32_t n_outputs = 0;
    for (int32_t i = 0; i < (source->gated ? 1 : source->n_parts); i++)
        n_outputs += source->part[i].n_outputs;
    int bits = config->quantization == QUANTIZATION_INT4 && n_outputs != program_vocab_size(config->program) ? 4 : 8;
    struct quantized_form form = {
        .codes = CODES_INTEGER,
        .bits = bits,
        .zero = 1 << (bits - 1),
        .group_inputs = ROUNDED_GROUP,
        .block_groups = 1,
        .scales = SCALES_BFLOAT16,
    };
    return (struct quantized_tensor){.form = form, .tensor_scale = 1};
}

struct layout {
    char *memory; /* NULL only measures */
    size_t used;
};

static void *take(struct layout *layout, bool is_present, int64_t bytes)
{
    char *start = layout->memory && is_present ? layout->memory + layout->used : NULL;
    layout->used += is_present ? round_up(bytes, ALIGNMENT) : 0;
    return start;
}

static uint32_t reciprocal_of_units(int64_t n_inputs)
{
    return (uint32_t)divide_up(INT64_C(1) << 31, divide_up(n_inputs, UNIT_CODES));
}

/* As kernels/cpu/strips.c plans them, since they decide the bits. */
static void plan_runs(struct coded_part *part, const struct quantized_form *form, int32_t n_inputs)
{
    int32_t bits = form->codes == CODES_TABLE || form->bits > 6 ? 8 : MAX(form->bits, 4), middle = 1 << (bits - 1);
    part->has_offsets = form->has_zeros || form->has_mins || part->zero != middle;
    part->has_halves = bits == 6 || (form->group_inputs < n_inputs && form->group_inputs % ROUNDED_GROUP != 0);
    part->centre = bits == 4 && part->has_offsets ? 0 : middle;
}

static struct coded_part lay_out_part(struct layout *layout, const struct quantized_tensor *type, int32_t n_rows,
                                      int32_t n_inputs)
{
    const struct quantized_form *form = &type->form;
    struct coded_part part = {
        .n_rows = n_rows,
        .n_units = (int32_t)divide_up(n_inputs, UNIT_CODES),
        .n_groups = quantized_groups(form, n_inputs),
        .n_blocks = quantized_blocks(form, n_inputs),
        .per_group = reciprocal_of_units(form->group_inputs),
        .per_block = reciprocal_of_units((int64_t)form->group_inputs * form->block_groups),
        .bits = form->bits <= 4   ? 4
                : form->bits <= 6 ? 6
                                  : 8,
        .code_type = form->codes,
        .scale_type = form->scales,
        .zero = form->codes == CODES_TABLE ? TABLE_BIAS : form->zero,
        .tensor_scale = type->tensor_scale,
    };
    plan_runs(&part, form, n_inputs);
    for (int i = 0; i < 16; i++)
        part.table[i / 4] |= (uint32_t)(form->levels[i] + TABLE_BIAS) << i % 4 * 8;
    int64_t n_units = (int64_t)n_rows * part.n_units, n_groups = (int64_t)n_rows * part.n_groups;
    int64_t scales = (int64_t)n_rows * part.n_blocks * scale_bytes(form->scales);
    part.codes = take(layout, true, n_units * (part.bits == 8 ? UNIT_CODES : UNIT_CODES / 2));
    part.tops = take(layout, part.bits == 6, n_units * UNIT_CODES / 4);
    part.scales = take(layout, true, scales);
    part.mins = take(layout, form->has_mins, scales);
    part.factors = take(layout, form->has_factors, n_groups);
    part.min_factors = take(layout, form->has_factors && form->has_mins, n_groups);
    part.zeros = take(layout, form->has_zeros, n_groups);
    return part;
}

/* Returns the bytes. `memory` may be NULL. */
static size_t lay_out(const struct backend_config *config, const struct matrix_source *source, char *memory,
                      struct coded_matrix *matrix)
{
    struct layout layout = {.memory = memory};
    struct quantized_tensor rounded = rounded_type(config, source);
    int32_t n_inputs = source->part[0].n_inputs;
    *matrix = (struct coded_matrix){.n_parts = source->n_parts};
    bool is_rounded = !is_stored_coded(source), is_scattered = false;
    for (int32_t i = 0; !is_rounded && i < source->n_parts; i++)
        is_scattered |= source->part[i].quantized->group_of != NULL;
    take(&layout, true, sizeof *matrix);
    matrix->input_at = take(&layout, is_scattered, n_inputs * (int64_t)sizeof(int32_t));
    matrix->place_of = take(&layout, is_scattered, n_inputs * (int64_t)sizeof(int32_t));
    for (int32_t i = 0, first = 0; i < source->n_parts; first += source->part[i++].n_outputs) {
        const struct host_tensor *tensor = &source->part[i];
        matrix->part[i] = lay_out_part(&layout, is_rounded ? &rounded : tensor->quantized, tensor->n_outputs, n_inputs);
        matrix->part[i].first_row = first;
    }
    return layout.used;
}

size_t coded_bytes(const struct backend_config *config, const struct matrix_source *source)
{
    bool is_stored = is_stored_coded(source);
    bool is_coded = is_stored || (config->quantization != QUANTIZATION_NONE && !source->is_precise);
    for (int32_t i = 0; is_stored && i < source->n_parts; i++)
        is_coded &= fits_units(source, i);
    return is_coded ? lay_out(config, source, NULL, &(struct coded_matrix){0}) : 0;
}

static enum weight_class class_of(const struct backend_config *config, const struct matrix_source *source,
                                  const struct coded_matrix *matrix)
{
    bool is_stored = is_stored_coded(source), are_nibbles = true;
    if (is_stored && (config->precision == PRECISION_FLOAT32 || source->is_precise))
        return WEIGHTS_DECODED;
    for (int32_t i = 0; i < matrix->n_parts; i++) {
        const struct coded_part *part = &matrix->part[i];
        if (part->code_type == CODES_E4M3 || (is_stored && is_ragged(source, i)))
            return WEIGHTS_DECODED;
        are_nibbles &= part->bits == 4 && !part->has_halves && part->n_units % 2 == 0 && part->first_row % 4 == 0;
    }
    return are_nibbles ? WEIGHTS_NIBBLES : WEIGHTS_INTEGER;
}

/* A stable sort by group. False unless all parts scatter their groups alike, and each group has its share. */
static bool sort_inputs(const struct matrix_source *source, const struct coded_matrix *matrix)
{
    const struct quantized_tensor *first = source->part[0].quantized;
    int32_t n_inputs = source->part[0].n_inputs, size = first->form.group_inputs;
    for (const struct host_tensor *part = source->part; part < source->part + source->n_parts; part++)
        if (!part->quantized->group_of || part->quantized->form.group_inputs != size ||
            memcmp(part->quantized->group_of, first->group_of, n_inputs * sizeof(int32_t)) != 0)
            return false;
    int32_t *n_placed = matrix->input_at; /* for each group, until all places are known */
    for (int32_t i = 0; i < n_inputs; i++) {
        int32_t group = first->group_of[i];
        matrix->place_of[i] = group * size + n_placed[group]++;
        if (n_placed[group] > size || matrix->place_of[i] >= n_inputs)
            return false;
    }
    for (int32_t i = 0; i < n_inputs; i++)
        matrix->input_at[matrix->place_of[i]] = i;
    return true;
}

static void pack_row(const struct coded_part *part, int64_t row, const uint8_t *codes)
{
    int64_t first = row * part->n_units;
    if (part->bits == 8) {
        memcpy(part->codes + 4 * first, codes, (size_t)part->n_units * UNIT_CODES);
        return;
    }
    for (int64_t unit = first; unit < first + part->n_units; unit++, codes += UNIT_CODES) {
        uint32_t quad[4], tops = 0;
        memcpy(quad, codes, sizeof quad);
        for (int64_t j = 0; j < 2; j++)
            part->codes[2 * unit + j] = (quad[2 * j] & 0x0f0f0f0f) | (quad[2 * j + 1] & 0x0f0f0f0f) << 4;
        for (int q = 0; part->tops && q < 4; q++)
            part->tops[unit] = tops |= (quad[q] >> 4 & 0x03030303) << 2 * q;
    }
}

static void copy_rows(uint8_t *to, const void *from, int64_t first, int32_t count, int64_t row_bytes)
{
    if (to)
        memcpy(to + first * row_bytes, from, count * row_bytes);
}

static bool pack_part(const struct host_tensor *tensor, const struct coded_part *part, const int32_t *input_at,
                      struct error *error)
{
    const struct quantized_tensor *quantized = tensor->quantized;
    int32_t n_inputs = tensor->n_inputs;
    size_t unpacked_bytes = unpacked_rows_place(NULL, &quantized->form, n_inputs, NULL);
    char *memory = calloc(unpacked_bytes + (size_t)part->n_units * UNIT_CODES, 1);
    if (!memory)
        return fail_no_memory(error);
    struct unpacked_rows rows;
    unpacked_rows_place(&rows, &quantized->form, n_inputs, memory);
    uint8_t *padded = (uint8_t *)memory + unpacked_bytes;
    int64_t scales = (int64_t)part->n_blocks * scale_bytes(part->scale_type);
    for (int32_t first = 0; first < part->n_rows; first += UNPACKED_ROWS) {
        int32_t count = MIN(part->n_rows - first, UNPACKED_ROWS);
        quantized->unpack(quantized, first, count, &rows);
        for (int64_t row = 0; row < count; row++) {
            const uint8_t *codes = rows.codes + row * n_inputs;
            memcpy(padded, codes, n_inputs);
            for (int32_t i = 0; input_at && i < n_inputs; i++)
                padded[i] = codes[input_at[i]];
            pack_row(part, first + row, padded);
        }
        copy_rows(part->scales, rows.scales, first, count, scales);
        copy_rows(part->mins, rows.mins, first, count, scales);
        copy_rows(part->factors, rows.factors, first, count, part->n_groups);
        copy_rows(part->min_factors, rows.min_factors, first, count, part->n_groups);
        copy_rows(part->zeros, rows.zeros, first, count, part->n_groups);
    }
    free(memory);
    return true;
}

/* Through a float32 copy on the device. */
static bool round_part(struct uploader *uploader, const struct host_tensor *tensor, const struct coded_part *part,
                       struct error *error)
{
    const struct gpu *gpu = uploader->gpu;
    const char *action = "rounding weights";
    struct rounding_args args = {.floats = {.stride = tensor->n_inputs}, .part = *part};
    args.floats.data = gpu_allocate(gpu, rows_bytes(args.floats, tensor->n_outputs), action, error);
    bool ok = args.floats.data && upload_tensor(uploader, tensor, args.floats, error) &&
              cuda_ok(launch_rounding(&args, gpu->stream), action, error);
    cuda_ignore(cudaStreamSynchronize(gpu->stream));
    gpu_release(args.floats.data);
    return ok;
}

bool coded_upload(struct uploader *uploader, const struct backend_config *config, const struct matrix_source *source,
                  struct matrix *matrix, struct error *error)
{
    size_t bytes = coded_bytes(config, source);
    if (bytes == 0)
        return true;
    bool is_stored = is_stored_coded(source);
    size_t image_bytes = is_stored ? bytes : sizeof(struct coded_matrix);
    struct coded_matrix *image = calloc(image_bytes, 1);
    if (!image)
        return fail_no_memory(error);
    lay_out(config, source, is_stored ? (char *)image : NULL, image);
    bool ok = true, is_coded = !image->input_at || sort_inputs(source, image);
    for (int32_t i = 0; ok && is_coded && is_stored && i < source->n_parts; i++)
        ok = pack_part(&source->part[i], &image->part[i], image->input_at, error);
    if (ok && is_coded) {
        ok = slabs_take(&uploader->slabs, bytes, &matrix->piece, error);
        lay_out(config, source, matrix->piece.memory, image);
        matrix->weight = (struct device_weight){
            .coded = matrix->piece.memory,
            .weight_class = class_of(config, source, image),
        };
        ok = ok && upload_bytes(uploader, image, image_bytes, matrix->piece.memory, error);
    }
    for (int32_t i = 0; ok && !is_stored && i < source->n_parts; i++)
        ok = round_part(uploader, &source->part[i], &image->part[i], error);
    free(image);
    return ok;
}
